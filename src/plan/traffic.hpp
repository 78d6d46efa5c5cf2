// What a plan costs in signals and in reads. The signals are counted; the reads are modelled.
#pragma once

#include <cstdint>

#include "graph/program.hpp"
#include "plan/plan.hpp"

namespace longwave {

struct Traffic {
  int64_t tasks = 0;
  /// Adds to a counter of the whole device, each of which follows a write-back of a die's L2.
  int64_t cross_die_signals = 0;
  /// What one signal for each tile of 64 outputs and 16 rows, and for each share, would come to.
  int64_t per_tile_signals = 0;
  int64_t compulsory_bytes = 0;  ///< Every weight and cached key and value once, and states twice.
  int64_t l2_read_bytes = 0;     ///< What the workers ask of their L2s,
  int64_t hbm_read_bytes = 0;    ///< and what those lack.
  double busiest_die = 1;        ///< Its reads from memory, over the mean die's.
  /// The least that a step can cost, in bytes at the memory's full rate: each operator takes its
  /// reads from memory or its busiest worker's reads, whichever are slower.
  int64_t bottleneck_bytes = 0;

  [[nodiscard]] double l2_hit_rate() const {
    return 1 - static_cast<double>(hbm_read_bytes) / static_cast<double>(l2_read_bytes);
  }
};

/// How many experts, shared ones aside, `rows` choose in the mean if each chooses evenly at random.
double expected_experts(const Routing& routing, int rows);

/// For a decode step whose rows each have `cached_tokens` in a 16-bit cache. A die's workers are
/// taken to keep pace, so tasks that start together on the same data fetch it once. Other reuse
/// needs the die's part of the operator to fit in its L2. Rows choose expected_experts(). The
/// writing of recurrent states counts as a second read.
Traffic model_traffic(const Plan& plan, const Program& program, int cached_tokens);

}  // namespace longwave
