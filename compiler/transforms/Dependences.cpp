#include "transforms/Dependences.hpp"

namespace longwave::compiler {
namespace {

schedule::OpKind kindOf(Operation* op) {
  using enum schedule::OpKind;
  if (auto read = dyn_cast<ReadOp>(op)) {
    return read.getMemory().getType().isGlobal() ? kGlobalRead : kSharedRead;
  }
  if (auto write = dyn_cast<WriteOp>(op)) {
    return write.getMemory().getType().isGlobal() ? kGlobalWrite : kSharedWrite;
  }
  if (isa<CopyOp>(op)) return kGlobalRead;
  if (isa<MmaOp>(op)) return kMatrix;
  if (isa<SumOp, MaxElementOp>(op)) return kReduction;
  return isSync(op) || isa<JoinOp, BroadcastOp, RegisterOp>(op) ? kFree : kVector;
}

/// Calls `visit` with the two ops' accesses to each tensor that at least one of them writes.
template <class Visit>
void forEachClash(Operation* first, Operation* second, const Visit& visit) {
  for (const Access& a : accessesOf(first)) {
    for (const Access& b : accessesOf(second)) {
      if (a.memory == b.memory && (a.writes || b.writes)) visit(a, b);
    }
  }
}

bool writes(Operation* op, Value memory) {
  return llvm::any_of(accessesOf(op),
                      [&](const Access& each) { return each.memory == memory && each.writes; });
}

}  // namespace

SmallVector<Access, 2> accessesOf(Operation* op) {
  if (auto read = dyn_cast<ReadOp>(op)) return {{read.getMemory(), false}};
  if (auto write = dyn_cast<WriteOp>(op)) return {{write.getMemory(), true}};
  if (auto copy = dyn_cast<CopyOp>(op))
    return {{copy.getSource(), false}, {copy.getTarget(), true}};
  SmallVector<Access, 2> accesses;
  if (isa<MmaOp>(op)) {
    for (const Value operand : op->getOperands()) {
      if (typeOf(operand).isShared()) accesses.push_back({operand, false});
    }
  }
  return accesses;
}

int buffersOf(Value memory) {
  auto allocation = memory.getDefiningOp<AllocateOp>();
  return allocation ? static_cast<int>(allocation.getBuffers()) : 1;
}

bool isPrivate(Value memory) {
  if (!typeOf(memory).isShared()) return false;
  return llvm::all_of(memory.getUsers(), [&](Operation* user) {
    // A pipeline's loop speaks for its copies.
    if (isa<PipelineOp>(user->getParentOp())) return true;
    if (!isa<IterateOp>(user->getParentOp())) return false;
    Operation& first = *llvm::find_if(*user->getBlock(), [&](Operation& op) {
      return llvm::is_contained(op.getOperands(), memory);
    });
    return writes(&first, memory);
  });
}

bool mustFollow(Operation* later, Operation* earlier) {
  bool must = false;
  later->walk([&](Operation* user) {
    for (const Value operand : user->getOperands()) must |= operand.getDefiningOp() == earlier;
    earlier->walk([&](Operation* other) {
      forEachClash(other, user, [&](const Access& access, const Access&) {
        const int apart =
            getInt(user, kIteration).value_or(0) - getInt(other, kIteration).value_or(0);
        must |= user != later || other != earlier || apart % buffersOf(access.memory) == 0;
      });
    });
  });
  return must;
}

bool covers(Operation* source, Operation* user) {
  return llvm::all_of(slicesOf(source), [&](SliceAttr has) {
    return llvm::any_of(slicesOf(user), [&](SliceAttr needs) {
      return needs.getDim() == has.getDim() && needs.getCount() % has.getCount() == 0 &&
             needs.getIndex() / (needs.getCount() / has.getCount()) == has.getIndex();
    });
  });
}

LoopGraph::LoopGraph(IterateOp iterate, const schedule::Target& target) : loop(target.issue) {
  Block& body = iterate.getBody().front();
  DenseMap<Operation*, int> nodes;
  SmallVector<int> accessors;
  for (Operation& op : body.without_terminator()) {
    ops.push_back(&op);
    nodes[&op] = loop.add(describe(&op), kindOf(&op));
    if (!accessesOf(&op).empty()) accessors.push_back(nodes[&op]);
  }

  for (Operation* op : ops) {
    for (Value operand : op->getOperands()) {
      if (operand.getParentBlock() != &body) continue;
      const auto carried = dyn_cast<BlockArgument>(operand);
      if (carried) operand = body.getTerminator()->getOperand(carried.getArgNumber());
      loop.feed(nodes[operand.getDefiningOp()], nodes[op], carried ? 1 : 0);
    }
  }

  for (const int from : accessors) {
    for (const int to : accessors) {
      forEachClash(ops[from], ops[to], [&](const Access& first, const Access& second) {
        // Iterations do not meet in a tensor of which each has its own tile, or its own copy.
        const WaveTensorType type = typeOf(first.memory);
        const bool apart =
            type.isGlobal() ? type.has(iterate.getDimAttr().getAttr()) : isPrivate(first.memory);
        const int distance = from < to ? 0 : 1;
        if (distance == 1 && apart) return;
        second.writes ? loop.order(from, to, distance) : loop.feed(from, to, distance);
      });
    }
  }
}

LogicalResult reportMisordered(Operation* source, Operation* dependent) {
  InFlightDiagnostic error = emitError(dependent->getLoc());
  error << "the schedule runs '" << describe(dependent) << "' before '" << describe(source)
        << "', on which it depends";
  error.attachNote(source->getLoc()) << "'" << describe(source) << "' is here";
  return error;
}

}  // namespace longwave::compiler
