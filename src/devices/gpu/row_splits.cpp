#include "devices/gpu/row_splits.hpp"

#include <algorithm>
#include <bit>
#include <cassert>
#include <tuple>

namespace longwave::gpu {

// Workers take items in turn, so with the longest first they end together. Neighbours read the
// same keys where they can.
void RowSplits::close_batch(int window) {
  Batch batch;
  if (!batches.empty()) {
    batch.first_split = batches.back().first_split + batches.back().splits;
    batch.first_merged = batches.back().first_merged + batches.back().merged_rows;
  }
  batch.splits = static_cast<int>(splits.size()) - batch.first_split;
  batch.merged_rows = static_cast<int>(merged.size()) - batch.first_merged;
  if (batch.splits == 0) return;
  batches.push_back(batch);
  std::ranges::sort(std::span(splits).subspan(batch.first_split), {}, [&](const auto& each) {
    const int pages = SplitRule::pages(each.position) - first_seen_page(each.position, window);
    return std::tuple(-(pages >> each.split_bits), each.slot, each.split, each.row);
  });
}

void RowSplits::list(std::span<const Row> rows, const kernels::DeviceAttention& op, int head_dim,
                     const Limits& limits) {
  splits.clear();
  merged.clear();
  batches.clear();
  partial_rows = static_cast<int>(
      std::min<int64_t>(INT16_MAX, limits.partial_floats / floats_of_row(op, head_dim)));
  // Joined rows mask each other's keys.
  const int most_joined =
      op.sees_ahead ? 1 : limits.query_groups * kernels::group_rows(op.group_heads);
  assert(partial_rows >= most_joined);
  int held = 0;
  for (int first = 0, end = 1; first < std::ssize(rows); first = end++) {
    // Rows on one page have the same splits, so joining them changes no bit.
    while (end < std::ssize(rows) && end - first < most_joined &&
           rows[end].slot == rows[first].slot && rows[end].position % kPageTokens != 0) {
      ++end;
    }
    Row last = rows[end - 1];
    for (int later = end; op.sees_ahead && later < std::ssize(rows); ++later) {
      if (rows[later].slot == last.slot) last.position = rows[later].position;
    }
    const int count =
        SplitRule{limits.pages_per_split, op.max_splits}.splits(last.position, op.window);
    if (count > 1) {
      if (held + end - first > partial_rows) {
        close_batch(op.window);
        held = 0;
      }
      for (int row = first; row < end; ++row, ++held) merged.push_back({row, count});
    }
    for (int split = 0; split < count; ++split) {
      splits.push_back(
          {.position = last.position,
           .row = static_cast<int16_t>(end - 1),
           .target = static_cast<int16_t>(count > 1 ? held - 1 : end - 1),
           .slot = static_cast<int16_t>(last.slot),
           .joined_rows = static_cast<int16_t>(end - 1 - first),
           .split = static_cast<int16_t>(split),
           .split_bits = static_cast<int16_t>(std::countr_zero(static_cast<unsigned>(count)))});
    }
  }
  close_batch(op.window);
}

}  // namespace longwave::gpu
