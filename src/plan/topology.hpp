// Where workers run, and which of them share a cache.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace longwave {

/// A worker is a workgroup on a GPU and a thread on a CPU. Workers are numbered die by die. A die's
/// stores reach the other dies only when its cache is written back, so a chip whose hardware keeps
/// its caches coherent, as Hopper's does, is one die.
struct Topology {
  std::vector<int> die_workers;  ///< None is 0, and there are at most kMaxDies.
  int64_t l2_bytes = 0;          ///< Of one die.
  int pass_wide_tiles = 4;       ///< Whose sums a worker of the wide kernel holds at once.
  int narrow_rows = 8;           ///< Past which a step takes the wide kernel.

  static Topology even(int dies, int workers_per_die, int64_t l2_bytes = 0) {
    return {std::vector<int>(dies, workers_per_die), l2_bytes};
  }

  [[nodiscard]] int dies() const { return static_cast<int>(die_workers.size()); }
  [[nodiscard]] int workers() const { return first_worker(dies()); }
  [[nodiscard]] int first_worker(int die) const;
  [[nodiscard]] int die_of(int worker) const;
};

/// A whole card, as in "mi300x" or "gfx942". Throws std::invalid_argument for any other name.
Topology named_topology(std::string_view target);

}  // namespace longwave
