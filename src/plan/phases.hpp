// A step as phases of independent work, before any worker is chosen.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/program.hpp"
#include "plan/plan.hpp"

namespace longwave {

/// Of an activation, or of a key or value in the cache.
inline constexpr int64_t kValueBytes = 2;

/// Independent units of one kind of work: tiles, or the items that shares divide.
struct Phase {
  TaskKind kind = TaskKind::kGemm;
  const Stage* stage = nullptr;
  int units = 0;
  int64_t bytes_per_unit = 0;  ///< What a unit streams from memory; an estimate for attention.
  int k_splits = 1;            ///< Each unit is done once for each.
  int granule = 1;             ///< Tasks start on multiples of this many units.
  int spare_shares = 0;        ///< With no units, for workers that would otherwise be idle.
  const AttentionSpec* heads =
      nullptr;  ///< Of attention's phases, and of the GEMM that feeds them.
  /// Whether tasks must take all the rows, so that a chosen expert is read once.
  bool routed = false;
  bool follows_exchange = false;  ///< Whether it takes what other ranks have sent.
};

/// For each of the program's tiled operators. It depends on the weights' shapes and the kernel
/// alone, and so do the bits.
std::vector<int> choose_k_splits(const Program& program, const StepShape& shape);

/// Each phase needs the one before it.
std::vector<Phase> phases_of(const Program& program, const StepShape& shape,
                             const std::vector<int>& k_splits);

}  // namespace longwave
