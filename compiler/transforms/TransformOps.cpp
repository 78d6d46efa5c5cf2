// The ops of a schedule. TransformOps.td describes them.
#include <llvm/ADT/SetVector.h>
#include <mlir/Dialect/Transform/Interfaces/TransformInterfaces.h>
#include <mlir/IR/Verifier.h>

#include "transforms/Dependences.hpp"
#include "transforms/Transforms.hpp"

namespace longwave::compiler {
namespace {

using transform::TransformResults;
using transform::TransformRewriter;
using transform::TransformState;
using Outcome = DiagnosedSilenceableFailure;
using Ops = SmallVector<Operation*>;

void listEffects(Operation* op, bool changesPayload,
                 SmallVectorImpl<MemoryEffects::EffectInstance>& effects) {
  transform::onlyReadsHandle(op->getOpOperands(), effects);
  transform::producesHandle(op->getOpResults(), effects);
  changesPayload ? transform::modifiesPayload(effects) : transform::onlyReadsPayload(effects);
}

/// For a step that has reported its own failure.
Outcome outcomeOf(LogicalResult result) {
  return succeeded(result) ? Outcome::success() : Outcome::definiteFailure();
}

Ops payloadOf(const TransformState& state, ValueRange handles) {
  Ops ops;
  for (const Value handle : handles) llvm::append_range(ops, state.getPayloadOps(handle));
  return ops;
}

/// Also normalizes their kernels, as every edit needs.
Ops payloadToEdit(const TransformState& state, ValueRange handles) {
  Ops ops = payloadOf(state, handles);
  llvm::SetVector<Operation*> kernels;
  for (Operation* op : ops) kernels.insert(kernelOf(op));
  kernels.remove(nullptr);
  for (Operation* kernel : kernels) normalize(kernel);
  return ops;
}

/// The loop of the op's first handle, or null after an error.
IterateOp loopOf(Operation* op, const TransformState& state) {
  const Ops ops = payloadToEdit(state, op->getOperand(0));
  if (ops.size() == 1 && isa<IterateOp>(ops[0]) && kernelOf(ops[0]) != nullptr) {
    return cast<IterateOp>(ops[0]);
  }
  op->emitOpError("needs a handle to one wave.iterate of a kernel");
  return {};
}

/// The loop's body, or a stage of its pipeline. Null after an error.
Block* blockOf(IterateOp loop, std::optional<StringRef> stage) {
  if (!loop) return nullptr;
  if (!stage) return &loop.getBody().front();
  PipelineOp pipeline = expand(loop);
  if (!pipeline) return nullptr;
  return &pipeline->getRegion(*stage == "prologue" ? 0 : *stage == "kernel" ? 1 : 2).front();
}

/// A pipelined loop stands for its pipeline.
Operation* wholeOf(Operation* op) {
  return isa<IterateOp>(op) && isa<PipelineOp>(op->getParentOp()) ? op->getParentOp() : op;
}

/// The op before which an insertion goes, from the first handle of `op`. Null after an error.
Operation* anchorOf(Operation* op, const TransformState& state, StringRef position,
                    std::optional<StringRef> stage) {
  if (position == "start" || position == "end") {
    Block* block = blockOf(loopOf(op, state), stage);
    return block == nullptr ? nullptr : position == "start" ? &block->front() : &block->back();
  }
  const Ops targets = payloadToEdit(state, op->getOperand(0));
  Operation* target = targets.empty() ? nullptr : position == "after" ? targets.back() : targets[0];
  if (target == nullptr || kernelOf(target->getParentOp()) == nullptr ||
      target->hasTrait<OpTrait::IsTerminator>()) {
    op->emitOpError("needs an op of a kernel as its target");
    return nullptr;
  }
  return position == "after" ? wholeOf(target)->getNextNode() : wholeOf(target);
}

Outcome insert(Operation* op, const TransformState& state, StringRef position,
               std::optional<StringRef> stage) {
  Operation* anchor = anchorOf(op, state, position, stage);
  if (anchor == nullptr) return Outcome::definiteFailure();
  return outcomeOf(moveBefore(payloadToEdit(state, op->getOperand(1)), anchor));
}

bool hasTag(Operation* op, StringAttr tag) {
  const Attribute own = op->getAttr(kTag);
  const auto several = dyn_cast_if_present<ArrayAttr>(own);
  return several ? llvm::is_contained(several, tag) : own == tag;
}

bool hasType(Operation* op, std::optional<StringRef> type) {
  return !type || op->getName().getStringRef() == *type;
}

}  // namespace
}  // namespace longwave::compiler

#define GET_OP_CLASSES
#include "TransformOps.h.inc"
#define GET_OP_CLASSES
#include "TransformOps.cpp.inc"

namespace longwave::compiler {

void WaveDialect::registerTransformOps() {
  addOperations<
#define GET_OP_LIST
#include "TransformOps.cpp.inc"  // NOLINT(readability-duplicate-include)
      >();
}

Outcome GetByTagOp::apply(TransformRewriter&, TransformResults& results, TransformState& state) {
  Ops matched;
  for (Operation* root : state.getPayloadOps(getRoot())) {
    root->walk<WalkOrder::PreOrder>([&](Operation* op) {
      // A sequence may lie in its own payload, and this op has a tag too.
      if (isa<transform::TransformOpInterface>(op)) return WalkResult::skip();
      if (hasTag(op, getTagAttr()) && hasType(op, getOpType()) &&
          (!getIteration() || getInt(op, kUnrolled) == getIterationAttr().getInt())) {
        matched.push_back(op);
      }
      return WalkResult::advance();
    });
  }
  results.set(cast<OpResult>(getMatched()), matched);
  if (!matched.empty()) return Outcome::success();
  Outcome error = emitSilenceableError();
  error << "no " << getOpType().value_or("op") << " has the tag '" << getTag() << "'";
  if (getIteration()) error << " in unrolled iteration " << getIterationAttr().getInt();
  return error;
}

Outcome FilterByAddressSpaceOp::apply(TransformRewriter&, TransformResults& results,
                                      TransformState& state) {
  Ops matched;
  Ops unmatched;
  for (Operation* op : state.getPayloadOps(getOps())) {
    const bool matches = llvm::any_of(accessesOf(op), [&](const Access& access) {
      return static_cast<uint64_t>(typeOf(access.memory).getSpace()) == getAddressSpace();
    });
    (matches ? matched : unmatched).push_back(op);
  }
  results.set(cast<OpResult>(getMatched()), matched);
  results.set(cast<OpResult>(getUnmatched()), unmatched);
  return Outcome::success();
}

LogicalResult InterleaveOp::verify() {
  const size_t groups = getGroups().size();
  const ArrayAttr after = getStartAfterGroupsAttr();
  if (getIntervals().size() != groups || (after && after.size() != groups) ||
      getStartOffsets().value_or(getIntervals()).size() != groups) {
    return emitOpError("needs one entry for each group in each of its lists");
  }
  if (llvm::any_of(getIntervals(), [](int64_t interval) { return interval < 1; })) {
    return emitOpError("needs positive intervals");
  }
  for (size_t group = 0; after && group < groups; ++group) {
    for (const APInt& other : cast<ArrayAttr>(after[group]).getAsValueRange<IntegerAttr>()) {
      if (other.uge(group)) return emitOpError("can start a group only after earlier ones");
    }
  }
  return success();
}

Outcome InterleaveOp::apply(TransformRewriter&, TransformResults& results, TransformState& state) {
  const Ops base = payloadOf(state, getBase());
  const auto end = static_cast<int64_t>(base.size());
  SmallVector<Ops> ahead(end + 1);  // Of each base op.
  SmallVector<int64_t> runsOut;
  for (const auto [group, handle] : llvm::enumerate(getGroups())) {
    int64_t at = 0;
    if (const ArrayAttr after = getStartAfterGroupsAttr()) {
      for (const APInt& other : cast<ArrayAttr>(after[group]).getAsValueRange<IntegerAttr>()) {
        at = std::max(at, runsOut[other.getZExtValue()]);
      }
    }
    if (const auto offsets = getStartOffsets())
      at += std::clamp<int64_t>((*offsets)[group], 0, end);
    runsOut.push_back(at);
    for (Operation* op : state.getPayloadOps(handle)) {
      ahead[std::min(at, end)].push_back(op);
      runsOut.back() = at + 1;
      at += std::min(getIntervals()[group], end);
    }
  }
  Ops ordered;
  for (const auto [at, ops] : llvm::enumerate(ahead)) {
    llvm::append_range(ordered, ops);
    if (at < base.size()) ordered.push_back(base[at]);
  }
  results.set(cast<OpResult>(getOrdered()), ordered);
  return Outcome::success();
}

Outcome FilterByStageOp::apply(TransformRewriter&, TransformResults& results,
                               TransformState& state) {
  llvm::SetVector<Operation*> matched;
  for (Operation* op : payloadToEdit(state, getOps())) {
    auto pipeline = dyn_cast_if_present<PipelineOp>(op->getParentOp());
    const IterateOp loop = pipeline ? pipeline.getLoop() : op->getParentOfType<IterateOp>();
    if (!getStage() && hasType(op, getOpType())) matched.insert(op);
    if (!getStage() || !loop || kernelOf(loop) == nullptr) continue;
    Block* block = blockOf(loop, getStage());
    if (block == nullptr) return Outcome::definiteFailure();
    const std::optional<int> origin = getInt(op, kOrigin);
    for (Operation& copy : *block) {
      const bool isCopy = &copy == op || (origin && getInt(&copy, kOrigin) == origin);
      if (isCopy && hasType(&copy, getOpType())) matched.insert(&copy);
    }
  }
  results.set(cast<OpResult>(getMatched()), matched);
  return Outcome::success();
}

LogicalResult PartitionByDimOp::verify() {
  if (getNumResults() > 0 && getNumPartitions().value_or(getNumResults()) == getNumResults()) {
    return success();
  }
  return emitOpError("needs one result for each partition");
}

Outcome PartitionByDimOp::apply(TransformRewriter& rewriter, TransformResults& results,
                                TransformState& state) {
  const auto symbol = dyn_cast<FlatSymbolRefAttr>(getDim());
  const StringAttr dim = symbol ? symbol.getAttr() : cast<StringAttr>(getDim());
  SmallVector<Ops> groups(getNumResults());
  for (Operation* op : payloadToEdit(state, getOps())) {
    const Ops parts = partition(rewriter, op, dim, groups.size());
    if (parts.empty()) return Outcome::definiteFailure();
    for (const auto [group, part] : llvm::zip_equal(groups, parts)) group.push_back(part);
  }
  for (const auto [result, group] : llvm::zip_equal(getResults(), groups)) {
    results.set(result, group);
  }
  return Outcome::success();
}

Outcome UnrollOp::apply(TransformRewriter&, TransformResults&, TransformState& state) {
  const IterateOp loop = loopOf(*this, state);
  return outcomeOf(loop ? unroll(loop, getFactor()) : failure());
}

LogicalResult SetPipelineStageOp::verify() {
  if (getCluster() < getInitiationInterval()) return success();
  return emitOpError() << "has no cluster " << getCluster() << " in an interval of "
                       << getInitiationInterval();
}

Outcome SetPipelineStageOp::apply(TransformRewriter&, TransformResults&, TransformState& state) {
  const IterateOp loop = loopOf(*this, state);
  if (!loop) return Outcome::definiteFailure();
  const uint64_t cycle = getStage() * getInitiationInterval() + getCluster();
  return outcomeOf(pin(loop, payloadOf(state, getOps()), cycle, getInitiationInterval()));
}

Outcome StaggerOp::apply(TransformRewriter& rewriter, TransformResults&, TransformState& state) {
  const IterateOp loop = loopOf(*this, state);
  const auto kernel = loop ? Kernel::analyze(kernelOf(loop)) : std::nullopt;
  if (!kernel) return Outcome::definiteFailure();
  if (kernel->waves() < 2) return emitDefiniteFailure("staggering needs two waves or more");
  const IntegerAttr middle = rewriter.getI64IntegerAttr(kernel->waves() / 2);
  rewriter.setInsertionPoint(wholeOf(loop));
  BarrierOp::create(rewriter, getLoc(), middle, nullptr);
  rewriter.setInsertionPointAfter(wholeOf(loop));
  BarrierOp::create(rewriter, getLoc(), nullptr, middle);
  return Outcome::success();
}

Outcome ClusterOp::apply(TransformRewriter&, TransformResults& results, TransformState& state) {
  const Ops ops = payloadToEdit(state, getMembers());
  results.set(cast<OpResult>(getCluster()), ops);
  return outcomeOf(cluster(ops));
}

Outcome ReorderOp::apply(TransformRewriter&, TransformResults&, TransformState& state) {
  const Block* block = blockOf(loopOf(*this, state), getStage());
  if (block == nullptr) return Outcome::definiteFailure();
  const Ops ops = payloadOf(state, getClusters());
  for (Operation* op : ops) {
    if (op->getBlock() == block) continue;
    return emitDefiniteFailure() << "'" << describe(op) << "' is not in the " << getStage()
                                 << "; filter by stage first";
  }
  return outcomeOf(cluster(ops));
}

Outcome InsertBeforeOp::apply(TransformRewriter&, TransformResults&, TransformState& state) {
  return insert(*this, state, "before", std::nullopt);
}

Outcome InsertAfterOp::apply(TransformRewriter&, TransformResults&, TransformState& state) {
  return insert(*this, state, "after", std::nullopt);
}

Outcome InsertAtStartOp::apply(TransformRewriter&, TransformResults&, TransformState& state) {
  return insert(*this, state, "start", getStage());
}

Outcome InsertAtEndOp::apply(TransformRewriter&, TransformResults&, TransformState& state) {
  return insert(*this, state, "end", getStage());
}

Outcome InsertBarrierOp::apply(TransformRewriter& rewriter, TransformResults& results,
                               TransformState& state) {
  Operation* anchor = anchorOf(*this, state, getPosition(), getStage());
  if (anchor == nullptr) return Outcome::definiteFailure();
  OperationState barrier(getLoc(), ("wave." + getBarrier()).str());
  if (const DictionaryAttr given = getWithAttr()) {
    for (const NamedAttribute attribute : given) {
      if (llvm::is_contained(barrier.name.getAttributeNames(), attribute.getName())) continue;
      return emitDefiniteFailure() << getBarrier() << " takes no " << attribute.getName();
    }
    barrier.addAttributes(given.getValue());
  }
  if (getPosition() == "after") barrier.addAttribute(kTrails, rewriter.getUnitAttr());
  rewriter.setInsertionPoint(anchor);
  Operation* inserted = rewriter.create(barrier);
  if (getInserted()) results.set(cast<OpResult>(getInserted()), {inserted});
  return outcomeOf(mlir::verify(inserted));
}

}  // namespace longwave::compiler
