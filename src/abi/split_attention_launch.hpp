// The argument of the kernels that give a large step's rows the step kernel's attention. Plain
// data, for host and device.
#pragma once

#include <cstdint>

#include "abi/launch.hpp"

namespace longwave::kernels {

/// How many groups of kNarrowRows queries an item may have, in so much shared memory.
constexpr int query_groups(int head_dim, int shared_bytes) {
  return most_query_groups(head_dim, Cache::kPlain) / (shared_bytes > 128 * 1024 ? 1 : 2);
}

/// One split of some adjacent rows of a sequence, which are on one page. The rest is of the last.
struct alignas(16) RowSplit {
  int32_t position;
  int16_t row;
  int16_t target;  ///< Its row of the partials, or `row` again if it has one split.
  int16_t slot;
  int16_t joined_rows;  ///< Those before it.
  int16_t split;
  int16_t split_bits;
};

struct alignas(8) MergedRow {
  int32_t row;
  int32_t splits;
};

/// The cache already holds the rows' own keys and values. An item is a RowSplit and a block of
/// heads.
struct SplitAttentionLaunch {
  /// As the step kernel's.
  struct Buffers {
    const Bf16* queries;  ///< [row][attention.projected_stride], after their norm and RoPE.
    Bf16* attended;
    float* partials;
    float* partial_weights;
  };

  DeviceAttention attention;
  Buffers buffers;
  const RowSplit* splits;   ///< The longest first.
  const MergedRow* merged;  ///< [row of the partials]
  int32_t items;
  int32_t merged_rows;
  int32_t instance;
  int32_t head_dim;
  int32_t workers;
};

}  // namespace longwave::kernels
