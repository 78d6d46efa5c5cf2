#include "dialect/Kernel.hpp"

#include <stdexcept>

namespace longwave::compiler {
namespace {

constexpr int kLargestTile = 1024;

class Analysis {
 public:
  explicit Analysis(Operation* function) : function(function) { kernel.function = function; }

  std::optional<Kernel> run() {
    for (const Value argument : bodyOf(function).getArguments()) meet(argument);
    function->walk([&](Operation* op) {
      for (const Value result : op->getResults()) meet(result);
    });
    if (failed(readTiles()) || failed(readAssumptions()) || failed(fillTiles()) ||
        failed(readWaves()) || failed(checkLoops())) {
      return std::nullopt;
    }
    return kernel;
  }

 private:
  Dim& dim(StringAttr name) {
    const auto [entry, isNew] = kernel.dims.try_emplace(name);
    if (isNew) {
      entry->second.size = valueOf(function, FlatSymbolRefAttr::get(name));
      entry->second.multiple = entry->second.size.value_or(1);
    }
    return entry->second;
  }

  void meet(Value value) {
    if (const auto type = dyn_cast<WaveTensorType>(value.getType())) {
      for (const StringAttr name : type.getDims()) dim(name);
    }
  }

  InFlightDiagnostic error() { return emitError(function->getLoc()); }

  template <class Constraint>
  LogicalResult readSize(Constraint constraint, int& size) {
    if (size != 0) return error() << constraint.getDim() << " is tiled twice";
    size = valueOf(function, constraint.getTileSize()).value_or(0);
    if (size != 0) return success();
    return error() << constraint.getTileSize() << " has no value; set it, or select tiles first";
  }

  LogicalResult readTiles() {
    unsigned takenAxes = 0;
    for (const auto constraint : constraintsOf<WorkgroupConstraintAttr>(function)) {
      const unsigned axis = constraint.getWorkgroupDim();
      if (axis > 2 || (takenAxes >> axis & 1) != 0) {
        return error() << constraint.getDim() << " needs a workgroup_dim of its own, 0, 1 or 2";
      }
      takenAxes |= 1U << axis;
      Dim& tiled = dim(constraint.getDim().getAttr());
      tiled.axis = axis;
      if (failed(readSize(constraint, tiled.tile))) return failure();
    }
    for (const auto constraint : constraintsOf<TilingConstraintAttr>(function)) {
      const StringAttr split = constraint.getSplit() ? constraint.getSplit().getAttr() : nullptr;
      if (split && (!dim(split).axis || dim(split).tile != 1)) {
        return error() << constraint.getSplit() << " needs a workgroup constraint with a tile of 1";
      }
      Dim& tiled = dim(constraint.getDim().getAttr());
      tiled.looped = true;
      tiled.split = split;
      if (failed(readSize(constraint, tiled.tile))) return failure();
    }
    return success();
  }

  LogicalResult readAssumptions() {
    for (const auto assumption : constraintsOf<AssumptionAttr>(function)) {
      Dim& assumed = dim(assumption.getDim().getAttr());
      const auto multiple = static_cast<int>(assumption.getMultiple());
      if (multiple < 1 || assumed.size.value_or(multiple) % multiple != 0) {
        return error() << assumption.getDim() << " is not a multiple of " << multiple;
      }
      if (!assumed.size) assumed.multiple = multiple;
    }
    return success();
  }

  /// A dimension with no constraint is one tile.
  LogicalResult fillTiles() {
    for (auto& [name, each] : kernel.dims) {
      if (each.tile == 0) each.tile = each.size.value_or(0);
      if (each.tile == 0 || each.tile > kLargestTile) {
        return error() << "@" << name.getValue() << " needs a tile, or a size, of at most "
                       << kLargestTile;
      }
    }
    return success();
  }

  LogicalResult readWaves() {
    for (const auto constraint : constraintsOf<WaveConstraintAttr>(function)) {
      int share = 0;
      if (failed(readSize(constraint, share))) return failure();
      Dim& shared = dim(constraint.getDim().getAttr());
      if (shared.tile == 0 || shared.tile % share != 0) {
        return error() << "a wave's " << share << " of " << constraint.getDim()
                       << " does not divide the workgroup's " << shared.tile;
      }
      shared.waves = shared.tile / share;
    }
    return success();
  }

  LogicalResult checkLoops() {
    const WalkResult result = function->walk([&](IterateOp loop) -> WalkResult {
      if (dim(loop.getDimAttr().getAttr()).looped) return WalkResult::advance();
      return loop.emitOpError() << "needs a tiling constraint on " << loop.getDimAttr();
    });
    return failure(result.wasInterrupted());
  }

  Operation* function;
  Kernel kernel;
};

bool isKernel(Operation* op) {
  return op->hasAttr(kConstraints) && op->getName().getStringRef() == "func.func" &&
         op->getRegion(0).hasOneBlock();
}

void normalizeLoop(IterateOp loop) {
  Block& body = loop.getBody().front();
  const unsigned carried = loop.getInits().size();
  for (const auto [index, capture] : llvm::enumerate(loop.getCaptures())) {
    body.getArgument(carried + index).replaceAllUsesWith(capture);
  }
  body.eraseArguments(carried, loop.getCaptures().size());
  loop.getCapturesMutable().clear();

  Operation* outermost = bodyOf(kernelOf(loop)).findAncestorOpInBlock(*loop);
  for (Operation& op : llvm::make_early_inc_range(body)) {
    if (isa<AllocateOp>(op) || isScalarArithmetic(&op)) op.moveBefore(outermost);
  }

  OpBuilder builder(body.getTerminator());
  DenseSet<Value> yielded;
  for (OpOperand& operand : body.getTerminator()->getOpOperands()) {
    Value value = operand.get();
    if (isa<OpResult>(value) && value.getParentBlock() == &body && yielded.insert(value).second) {
      continue;
    }
    operand.set(JoinOp::create(builder, loop.getLoc(), value.getType(), value, nullptr));
  }
}

}  // namespace

std::optional<Kernel> Kernel::analyze(Operation* function) { return Analysis(function).run(); }

int Kernel::waves() const {
  int waves = 1;
  for (const auto& [name, dim] : dims) waves = std::min(waves * dim.waves, kLargestTile);
  return waves;
}

SmallVector<Operation*> kernelsIn(Operation* root) {
  SmallVector<Operation*> kernels;
  root->walk([&](Operation* op) {
    if (isKernel(op)) kernels.push_back(op);
  });
  return kernels;
}

Operation* kernelOf(Operation* op) {
  while (op != nullptr && !isKernel(op)) op = op->getParentOp();
  return op;
}

std::optional<int> valueOf(Operation* function, Attribute size) {
  if (const auto symbol = dyn_cast<FlatSymbolRefAttr>(size)) {
    const auto known = function->getAttrOfType<HyperparametersAttr>(kHyperparameters);
    size = known ? known.getValues().get(symbol.getAttr()) : nullptr;
  }
  return size ? std::optional<int>(cast<IntegerAttr>(size).getInt()) : std::nullopt;
}

void setValue(Operation* function, StringRef symbol, std::optional<int> value) {
  const auto known = function->getAttrOfType<HyperparametersAttr>(kHyperparameters);
  NamedAttrList values(known ? known.getValues() : nullptr);
  values.erase(symbol);
  if (value) values.set(symbol, Builder(function).getI64IntegerAttr(*value));
  MLIRContext* context = function->getContext();
  function->setAttr(kHyperparameters,
                    HyperparametersAttr::get(context, values.getDictionary(context)));
}

const schedule::Target* targetNamed(Operation* op, StringRef name) {
  try {
    const schedule::Target& target = schedule::find_target(name == "cpu" ? "gfx942" : name);
    if (target.is_hopper() || !target.is_nvidia()) return &target;
    emitError(op->getLoc()) << "the compiler has no lowering for " << name
                            << "; of NVIDIA's cards it takes only sm_90";
    return nullptr;
  } catch (const std::invalid_argument& error) {
    emitError(op->getLoc()) << error.what() << ", cpu";
    return nullptr;
  }
}

const schedule::Target* targetOf(Operation* function) {
  const auto name = function->getAttrOfType<StringAttr>(kTarget);
  return targetNamed(function, name ? name.getValue() : "cpu");
}

schedule::Element elementOf(WaveTensorType type) {
  using enum schedule::Element;
  const Type element = type.getElementType();
  if (type.isInteger()) return kI8;
  return element.isF32() ? kF32 : element.isF16() ? kF16 : element.isBF16() ? kBf16 : kFp8;
}

void normalize(Operation* function) {
  for (const IterateOp loop : opsIn<IterateOp>(function)) normalizeLoop(loop);
}

}  // namespace longwave::compiler
