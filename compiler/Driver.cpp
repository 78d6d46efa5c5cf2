#include "Driver.hpp"

#include <llvm/Support/CommandLine.h>
#include <llvm/Support/InitLLVM.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/SourceMgr.h>
#include <mlir/IR/Verifier.h>
#include <mlir/Parser/Parser.h>
#include <mlir/Pass/PassManager.h>
#include <mlir/Pass/PassRegistry.h>
#include <mlir/Support/FileUtilities.h>

#include "Passes.hpp"
#include "lowering/Lowering.hpp"
#include "transforms/Transforms.hpp"

namespace longwave::compiler {
namespace {

namespace cl = llvm::cl;

struct Request {
  cl::opt<std::string> input{cl::Positional, cl::Required, cl::desc("K.mlir")};
  cl::opt<std::string> output{"o", cl::Required, cl::desc("The file to write")};
  cl::opt<std::string> target{"target", cl::Required, cl::desc("A card, an ISA or cpu")};
  cl::opt<std::string> schedule{"schedule", cl::desc("One of the six")};
  cl::opt<std::string> transform{"transform", cl::desc("A file with a @wave_schedule sequence")};
  cl::list<std::string> settings{"set", cl::desc("SYMBOL=VALUE")};
};

OwningOpRef<ModuleOp> parseFile(MLIRContext& context, StringRef path) {
  std::string trouble;
  std::unique_ptr<llvm::MemoryBuffer> text = openInputFile(path, &trouble);
  if (!text) {
    emitError(UnknownLoc::get(&context)) << trouble;
    return {};
  }
  // MLIR's lexer takes no byte order mark.
  if (StringRef rest = text->getBuffer(); rest.consume_front("\xEF\xBB\xBF"))
    text = llvm::MemoryBuffer::getMemBufferCopy(rest, text->getBufferIdentifier());
  llvm::SourceMgr source;
  source.AddNewSourceBuffer(std::move(text), SMLoc());
  return parseSourceFile<ModuleOp>(source, &context);
}

bool mentions(Operation* function, StringRef symbol) {
  bool found = false;
  AttrTypeWalker walker;
  walker.addWalk([&](StringAttr name) { found |= name == symbol; });
  walker.walk(function->getAttr(kConstraints));
  function->walk([&](Operation* op) {
    for (const Type type : op->getOperandTypes()) walker.walk(type);
  });
  return found;
}

LogicalResult applySetting(ModuleOp module, StringRef setting) {
  const auto [symbol, text] = setting.split('=');
  const Location nowhere = UnknownLoc::get(module.getContext());
  int value = 0;
  if (text.getAsInteger(10, value) || value < 1) {
    return emitError(nowhere) << "'" << setting << "' is not SYMBOL=N, with N from 1 to "
                              << INT_MAX;
  }
  SmallVector<Operation*> kernels = kernelsIn(module);
  llvm::erase_if(kernels, [&](Operation* function) { return !mentions(function, symbol); });
  if (kernels.empty()) return emitError(nowhere) << "no kernel has the symbol @" << symbol;
  for (Operation* function : kernels) setValue(function, symbol, value);
  return success();
}

/// Runs @wave_schedule, from the module itself or from `path`, and then removes all but kernels.
LogicalResult runSequence(ModuleOp module, StringRef path) {
  if (!path.empty()) {
    OwningOpRef<ModuleOp> library = parseFile(*module.getContext(), path);
    if (!library) return failure();
    // The interpreter takes the first that it finds.
    module.getBody()->push_front(library.release());
  }
  bool present = !path.empty();
  module.walk([&](Operation* op) {
    present |= op->getName().getStringRef() == "transform.named_sequence";
  });
  PassManager passes(module.getContext());
  if (present &&
      (failed(parsePassPipeline("transform-interpreter{entry-point=wave_schedule}", passes)) ||
       failed(passes.run(module)))) {
    return failure();
  }
  for (Operation* function : kernelsIn(module)) {
    function->moveBefore(module.getBody(), module.getBody()->end());
  }
  for (Operation& op : llvm::make_early_inc_range(*module.getBody())) {
    if (kernelOf(&op) == nullptr) op.erase();
  }
  return success();
}

llvm::json::Object toJson(const Launch& launch) {
  llvm::json::Array grid;
  for (const Launch::Axis& axis : launch.grid) {
    grid.push_back(axis.dim.empty() ? llvm::json::Value(nullptr)
                                    : llvm::json::Object{{"dim", axis.dim}, {"tile", axis.tile}});
  }
  return llvm::json::Object{
      {"kernel", launch.name},
      {"sizes", llvm::json::Array(launch.sizes)},
      {"grid", std::move(grid)},
      {"threads", launch.threads},
      {"shared_bytes", launch.sharedBytes},
      {"dynamic_shared_bytes", launch.sharedIsDynamic ? launch.sharedBytes : 0}};
}

std::optional<llvm::json::Object> finishKernel(Operation* function,
                                               std::optional<schedule::Strategy> strategy) {
  normalize(function);
  if (failed(scheduleLoops(function, strategy))) return std::nullopt;
  const std::string drawing = drawSchedules(function);
  llvm::json::Object symbols;
  if (const auto known = function->getAttrOfType<HyperparametersAttr>(kHyperparameters)) {
    for (const NamedAttribute each : known.getValues()) {
      symbols[each.getName().str()] = cast<IntegerAttr>(each.getValue()).getInt();
    }
  }
  if (failed(pipelineLoops(function)) || failed(insertBarriers(function)) ||
      failed(verify(function))) {
    return std::nullopt;
  }
  const std::optional<Launch> launch = lowerKernel(function);
  if (!launch) return std::nullopt;
  llvm::json::Object report = toJson(*launch);
  report["symbols"] = std::move(symbols);
  report["drawing"] = drawing;
  return report;
}

LogicalResult compile(MLIRContext& context, const Request& request) {
  std::optional<schedule::Strategy> strategy;
  if (failed(parseStrategy(UnknownLoc::get(&context), request.schedule, strategy)))
    return failure();
  OwningOpRef<ModuleOp> module = parseFile(context, request.input);
  if (!module) return failure();
  if (kernelsIn(*module).empty()) {
    return emitError(module->getLoc()) << "there is no kernel: a func.func with " << kConstraints;
  }
  for (const std::string& setting : request.settings) {
    if (failed(applySetting(*module, setting))) return failure();
  }
  for (Operation* function : kernelsIn(*module)) {
    normalize(function);
    if (failed(selectTiles(function, request.target, strategy)) || failed(promoteReads(function))) {
      return failure();
    }
  }
  if (failed(runSequence(*module, request.transform))) return failure();

  std::vector<llvm::json::Value> reports;
  for (Operation* function : kernelsIn(*module)) {
    std::optional<llvm::json::Object> report = finishKernel(function, strategy);
    if (!report) return failure();
    reports.emplace_back(std::move(*report));
  }
  if (failed(writeBinary(*module, request.target, request.output))) return failure();
  for (const llvm::json::Value& report : reports) llvm::outs() << report << "\n";
  return success();
}

/// "file:line:column: what", with any notes on the same line.
void printDiagnostic(const Diagnostic& diagnostic) {
  const auto place = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>();
  if (place) llvm::errs() << place.getFilename().getValue() << ":";
  if (place && place.getLine() > 0)
    llvm::errs() << place.getLine() << ":" << place.getColumn() << ":";
  llvm::errs() << (place ? " " : "") << diagnostic;
  for (const Diagnostic& note : diagnostic.getNotes()) {
    llvm::errs() << "; ";
    printDiagnostic(note);
  }
}

}  // namespace

int compileMain(int argc, char** argv) {
  const llvm::InitLLVM llvm(argc, argv);
  Request request;
  cl::ParseCommandLineOptions(argc, argv, "Compiles wave kernels\n");
  DialectRegistry registry;
  registerEverything(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  for (const char* dialect : {"wave", "llvm", "scf"}) context.getOrLoadDialect(dialect);
  context.getDiagEngine().registerHandler([](const Diagnostic& diagnostic) {
    printDiagnostic(diagnostic);
    llvm::errs() << "\n";
  });
  return succeeded(compile(context, request)) ? 0 : 2;
}

}  // namespace longwave::compiler
