// Lists the work of split attention, for the rows of a large step that take it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "abi/split_attention_launch.hpp"

namespace longwave::gpu {

class RowSplits {
 public:
  /// What one launch takes of the lists.
  struct Batch {
    int first_split = 0;
    int splits = 0;
    int first_merged = 0;
    int merged_rows = 0;
  };

  struct Limits {
    int pages_per_split;
    int query_groups;
    int64_t partial_floats;  ///< Of one launch.
  };

  /// What a row of several splits takes of those.
  static int64_t floats_of_row(const kernels::DeviceAttention& op, int head_dim) {
    return int64_t{op.heads} * op.max_splits * (head_dim + 1);
  }

  void list(std::span<const Row> rows, const kernels::DeviceAttention& op, int head_dim,
            const Limits& limits);

  std::vector<kernels::RowSplit> splits;
  std::vector<kernels::MergedRow> merged;
  std::vector<Batch> batches;
  int partial_rows = 0;  ///< The most of a batch.

 private:
  void close_batch(int window);
};

}  // namespace longwave::gpu
