// Which ops must stay in order, through values and through memory.
#pragma once

#include "dialect/Wave.hpp"
#include "schedule/strategy.hpp"

namespace longwave::compiler {

struct Access {
  Value memory;  ///< Distinct arguments and allocations never overlap.
  bool writes;
};

/// Those of the op itself, not of its regions.
SmallVector<Access, 2> accessesOf(Operation* op);

/// How many copies of a tensor a loop goes round.
int buffersOf(Value memory);

/// Whether a shared tensor carries nothing into or out of any iteration, so that each iteration
/// may have a copy of its own.
bool isPrivate(Value memory);

/// Whether `later` must stay after `earlier`, which is in the same block.
bool mustFollow(Operation* later, Operation* earlier);

/// Whether the slices of `source` hold all that those of `user` need.
bool covers(Operation* source, Operation* user);

/// A normalized loop's ops, and the graph whose node i is ops[i].
struct LoopGraph {
  LoopGraph(IterateOp iterate, const schedule::Target& target);

  SmallVector<Operation*> ops;
  schedule::Loop loop;
};

/// Reports that `dependent` was put ahead of `source`, naming both.
LogicalResult reportMisordered(Operation* source, Operation* dependent);

}  // namespace longwave::compiler
