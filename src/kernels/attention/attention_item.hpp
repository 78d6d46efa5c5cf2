// Attention's unit of work, and the tiles of the cache that it streams.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "kernels/layout.hpp"

namespace longwave::kernels {

template <int kHeadDim>
LONGWAVE_DEVICE bool halved(const DeviceAttention& op) {
  return kHeadDim == kExtendedHeadDim && op.halved;
}

/// One split of one row's context, for one KV head and up to kTeams of its query heads. Where
/// those leave teams idle, it may serve the rows just before its own too: they read the same keys.
struct AttentionItem {
  int row = 0;
  int slot = 0;
  int position = 0;
  int cached = 0;
  int split = 0;
  int splits = 0;
  int kv_head = 0;
  int first_head = 0;
  int heads = 0;
  int begin = 0;  ///< Positions [begin, end).
  int end = 0;
  int joined_rows = 0;
  int group_rows = 0;  ///< If it has several groups of queries: the rows of each.

  /// Sets the heads and the positions, from the row's position and split.
  LONGWAVE_DEVICE void cover(const DeviceAttention& op, int head_block, int split_bits) {
    kv_head = op.group_blocks.quotient(head_block);
    const int first_in_group = (head_block - kv_head * op.group_blocks.value) * kTeams;
    first_head = kv_head * op.group_heads + first_in_group;
    heads = wave::min(kTeams, op.group_heads - first_in_group);
    begin = SplitRule::first_page(position, op.window, split, split_bits) * kPageTokens;
    end = wave::min(SplitRule::first_page(position, op.window, split + 1, split_bits) * kPageTokens,
                    position + 1);
  }

  /// As an item of its own. One past its rows has no queries.
  [[nodiscard]] LONGWAVE_DEVICE AttentionItem group(int index) const {
    AttentionItem part = *this;
    part.row -= index * group_rows;
    part.position -= index * group_rows;
    part.joined_rows = wave::min(group_rows - 1, joined_rows - index * group_rows);
    return part;
  }

  /// Of a halved head, the part that gives one term of the scores of positions up to `round_end`.
  [[nodiscard]] LONGWAVE_DEVICE AttentionItem term(const DeviceAttention& op, bool of_other_half,
                                                   int round_end) const {
    AttentionItem part = *this;
    part.end = round_end;
    if (!of_other_half) return part;
    part.kv_head ^= 1;
    part.first_head += (part.kv_head - kv_head) * op.group_heads;
    return part;
  }

  /// How many positions from `first` on are behind the window of the query `rows_back` rows back.
  [[nodiscard]] LONGWAVE_DEVICE int unseen(int first, int window, int rows_back) const {
    return wave::max(0, position - rows_back + 1 - window - first);
  }

  /// Its queries: the row's heads, then those of each row further back.
  [[nodiscard]] LONGWAVE_DEVICE int queries() const { return heads * (1 + joined_rows); }
  [[nodiscard]] LONGWAVE_DEVICE int rows_back(int query) const {
    // query / heads, for the one to four heads that leave room, with no division.
    constexpr uint32_t kEighths = 0x23480;
    return wave::min(joined_rows, query * static_cast<int>(kEighths >> 4 * (heads & 7) & 15) >> 3);
  }
  [[nodiscard]] LONGWAVE_DEVICE int head_of(int query) const {
    return first_head + query - rows_back(query) * heads;
  }
};

/// The same item, once only its lanes' own arithmetic needs some of its fields.
LONGWAVE_DEVICE AttentionItem per_lane(AttentionItem item) {
  for (int* field : {&item.row, &item.split, &item.first_head, &item.heads}) {
    *field = Arch::per_lane(*field);
  }
  return item;
}

/// Items are numbered by row, then split, then head. Share i of n takes i, i + n and so on, which
/// spreads a long row over all the workers whatever else is in the batch. With no kGroups, it is
/// good only for naming its tiles.
template <int kGroups = 0>
LONGWAVE_DEVICE AttentionItem attention_item(const Launch& launch, int op_index, int index) {
  const DeviceAttention& op = launch.model.attentions[op_index];
  AttentionItem item;
#pragma unroll 1
  for (int stride = launch.step.search_stride; stride > 0; stride >>= 1) {
    const int later = item.row + stride;
    if (later < launch.step.row_count &&
        index >= static_cast<int>(step_row(launch, later).items[op_index].first))
      item.row = later;
  }
  const StepRow& row = step_row(launch, item.row);
  const int first_item = static_cast<int>(row.items[op_index].first);
  const int split_bits = static_cast<int>(row.items[op_index].split_bits);
  item.slot = row.slot;
  item.position = row.position;
  item.cached = row.position - row.earlier_rows;
  item.splits = 1 << split_bits;
  if constexpr (kGroups > 0) item.joined_rows = Arch::per_lane(row.joined_rows);

  item.split = op.head_blocks.quotient(index - first_item);
  item.cover(op, index - first_item - item.split * op.head_blocks.value, split_bits);
  if constexpr (kGroups > 1) item.group_rows = group_rows(item.heads);
  return item;
}

LONGWAVE_DEVICE int item_count(const Launch& launch, int op) {
  return launch.step.attention_items[op];
}

LONGWAVE_DEVICE const DeviceAttention& attention_op(const Launch& launch, int op) {
  return launch.model.attentions[op];
}

/// The cache of one sequence and KV head, in one layer.
template <int kHeadDim>
class HeadCache {
 public:
  HeadCache() = default;

  LONGWAVE_DEVICE HeadCache(const KvPool& kv, int kv_heads, int instance, int slot, int kv_head)
      : table_(kv.page_tables + slot * kv.table_stride),
        page_values_(kv_heads * 2 * kPartValues),
        base_(kv.values + int64_t{instance} * kv.instance_pages * page_values_ +
              kv_head * 2 * kPartValues) {}

  LONGWAVE_DEVICE HeadCache(const DeviceAttention& op, int instance, const AttentionItem& item)
      : HeadCache(op.kv, op.kv_heads, instance, item.slot, item.kv_head) {}

  [[nodiscard]] LONGWAVE_DEVICE int page_of(int position) const {
    return Arch::load_constant(table_ + position / kPageTokens);
  }

  /// A position's key (part 0) or value (part 1). The parts of the KV heads beside it follow on.
  [[nodiscard]] LONGWAVE_DEVICE Bf16* at(int page, int part, int position) const {
    return base_ + int64_t{page} * page_values_ + part * kPartValues +
           position % kPageTokens * kHeadDim;
  }

 private:
  static constexpr int kPartValues = kPageTokens * kHeadDim;

  const int32_t* table_ = nullptr;
  int page_values_ = 0;
  Bf16* base_ = nullptr;
};

/// Names an attention task's tiles: item by item, round by round, keys and then values. A halved
/// head starts with the other half's keys. They hold only what earlier steps appended, so they can
/// be fetched ahead like weights.
template <int kHeadDim>
class AttentionTiles {
 public:
  LONGWAVE_DEVICE void open(const Task& task) {
    op_ = task.op;
    instance_ = task.instance;
    next_item_ = task.first;
    shares_ = task.count;
    round_ = end_ = 0;
  }

  template <class AnyLaunch>
  LONGWAVE_DEVICE bool next(const AnyLaunch& launch, wave::TileCopy& copy) {
    if (round_ >= end_) {
      if (next_item_ >= item_count(launch, op_)) return false;
      open_item(launch);
    }
    copy.matrix = nullptr;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int first = position_ + half * kHalf;
      const int positions = wave::min(kHalf, wave::min(cached_, end_) - first);
      copy.runs[half] = cache_.at(pages_[half], part_, first);
      copy.run_bytes[half] = wave::max(0, positions) * kHeadDim * static_cast<int>(sizeof(Bf16));
    }

    position_ += 2 * kHalf;
    if (position_ >= wave::min(round_ + kRoundPositions, end_)) {
      if (part_ == 1) round_ += kRoundPositions;
      part_ = kHeadDim != kExtendedHeadDim ? part_ ^ 1 : part_ == 1 ? first_part_ : int{part_ == 0};
      position_ = round_;
    }
    look_up_pages();
    return true;
  }

 private:
  static constexpr int kHalf = kTilePositions<kHeadDim> / 2;
  static_assert(kPageTokens % kHalf == 0 && kRoundPositions % (2 * kHalf) == 0);

  template <class AnyLaunch>
  LONGWAVE_DEVICE void open_item(const AnyLaunch& launch) {
    const AttentionItem item = attention_item(launch, op_, next_item_);
    next_item_ += shares_;
    cache_ = HeadCache<kHeadDim>(attention_op(launch, op_), instance_, item);
    cached_ = item.cached;
    position_ = round_ = item.begin;
    end_ = item.end;
    part_ = first_part_ =
        halved<kHeadDim>(attention_op(launch, op_)) ? 2 - item.kv_head % 2 * 4 : 0;
    look_up_pages();
  }

  /// A tile early, so that the look-up overlaps the wait for a free slot.
  LONGWAVE_DEVICE void look_up_pages() {
    pages_[0] = cache_.page_of(wave::min(position_, end_ - 1));
    pages_[1] = cache_.page_of(wave::min(position_ + kHalf, end_ - 1));
  }

  HeadCache<kHeadDim> cache_;
  int op_ = 0;
  int instance_ = 0;
  int next_item_ = 0;
  int shares_ = 0;
  int cached_ = 0;
  int round_ = 0;
  int end_ = 0;
  int first_part_ = 0;
  int part_ = 0;
  int position_ = 0;
  int pages_[2] = {};
};

}  // namespace longwave::kernels
