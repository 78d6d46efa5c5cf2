// The step kernel's attention and merge as kernels of their own, for a large step's decoding rows.
// Prompts take them too where they must have the same bits.
#pragma once

#include <cstdint>

#include "abi/split_attention_launch.hpp"
#include "kernels/attention/attention.hpp"
#include "kernels/attention/merge.hpp"

namespace longwave::kernels {

LONGWAVE_DEVICE int item_count(const SplitAttentionLaunch& launch, int /*op*/) {
  return launch.items;
}

LONGWAVE_DEVICE const DeviceAttention& attention_op(const SplitAttentionLaunch& launch,
                                                    int /*op*/) {
  return launch.attention;
}

LONGWAVE_DEVICE RowSplit split_of(const SplitAttentionLaunch& launch, int index) {
  return wave::bit_cast<RowSplit>(
      Arch::load_constant(reinterpret_cast<const wave::Chunk*>(launch.splits) +
                          launch.attention.head_blocks.quotient(index)));
}

LONGWAVE_DEVICE AttentionItem attention_item(const SplitAttentionLaunch& launch, int /*op*/,
                                             int index) {
  const DeviceAttention& op = launch.attention;
  const RowSplit split = split_of(launch, index);
  AttentionItem item{.row = split.target,
                     .slot = split.slot,
                     .position = split.position,
                     .cached = split.position + 1,
                     .split = split.split,
                     .splits = 1 << split.split_bits,
                     .joined_rows = split.joined_rows,
                     .group_rows = group_rows(op.group_heads)};
  item.cover(op, index - op.head_blocks.quotient(index) * op.head_blocks.value, split.split_bits);
  return item;
}

template <int kHeadDim>
inline constexpr int kQueryGroups = query_groups(kHeadDim, Workgroup::kSharedBytes);

template <int kHeadDim>
struct SplitScratch : RoundScratch<kQueryGroups<kHeadDim> * kTeams> {
  alignas(16) Bf16 queries[kQueryGroups<kHeadDim> * kTeams][kHeadDim];
};

template <int kHeadDim>
using SplitAttentionMemory = RingMemory<SplitScratch<kHeadDim>>;

template <int kHeadDim>
class SplitTiles {
 public:
  LONGWAVE_DEVICE explicit SplitTiles(const SplitAttentionLaunch& launch) : launch_(launch) {
    tiles_.open({.instance = static_cast<uint16_t>(launch.instance),
                 .first = static_cast<uint16_t>(Arch::workgroup()),
                 .count = static_cast<uint16_t>(launch.workers)});
  }

  LONGWAVE_DEVICE bool next(wave::TileCopy& copy) {
    return tiles_.next(Arch::reread(launch_), copy);
  }

 private:
  const SplitAttentionLaunch& launch_;
  AttentionTiles<kHeadDim> tiles_;
};

/// This thread's part of an item's queries, on their way to scratch.
template <int kHeadDim, int kGroups>
class QueryChunks {
 public:
  LONGWAVE_DEVICE void load(const SplitAttentionLaunch& launch, int index,
                            bool of_other_half = false) {
    const AttentionItem item =
        attention_item(launch, 0, index).term(launch.attention, of_other_half, 0);
    const int last_row = split_of(launch, index).row;
    for_each([&](wave::Chunk& chunk, int query, int feature) {
      const AttentionItem group = item.group(query / kTeams);
      if (query % kTeams >= group.queries()) return;
      const int row = last_row - (item.row - group.row) - group.rows_back(query % kTeams);
      chunk = kernels::load<4>(reinterpret_cast<const uint32_t*>(
          launch.buffers.queries + int64_t{row} * launch.attention.projected_stride +
          group.head_of(query % kTeams) * kHeadDim + feature));
    });
  }

  LONGWAVE_DEVICE void store(Bf16 (*queries)[kHeadDim]) {
    for_each([&](const wave::Chunk& chunk, int query, int feature) {
      *reinterpret_cast<wave::Chunk*>(queries[query] + feature) = chunk;
    });
  }

 private:
  static constexpr int kAll = kGroups * kTeams * kHeadDim / kChunkValues;
  static constexpr int kOwn = ceil_div(kAll, Workgroup::kThreads);

  template <class Visit>
  LONGWAVE_DEVICE void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const int at = (Arch::thread() + i * Workgroup::kThreads) * kChunkValues;
      if (at < kAll * kChunkValues) visit(chunks_[i], at / kHeadDim, at % kHeadDim);
    }
  }

  wave::Chunk chunks_[kOwn] = {};
};

/// Every launched thread calls this.
template <int kHeadDim>
LONGWAVE_DEVICE void split_attention(const SplitAttentionLaunch& argument,
                                     SplitAttentionMemory<kHeadDim>& shared) {
  using Memory = SplitAttentionMemory<kHeadDim>;
  const auto work = [&](auto& stream) __attribute__((always_inline)) {
    QueryChunks<kHeadDim, kQueryGroups<kHeadDim>> queries;
    queries.load(argument, Arch::workgroup());
    for (int index = Arch::workgroup(); index < argument.items; index += argument.workers) {
      const SplitAttentionLaunch& launch = Arch::reread(argument);
      const AttentionItem item = attention_item(launch, 0, index);
      // Every wave passed a barrier after it read the last item's.
      if (!halved<kHeadDim>(launch.attention)) {
        queries.store(shared.scratch.queries);
        if (index + launch.workers < launch.items) queries.load(launch, index + launch.workers);
      }
      const auto prepare = [&](bool of_other_half, int /*end*/) {
        if (!launch.attention.halved) return;
        QueryChunks<kHeadDim, kQueryGroups<kHeadDim>> half;
        half.load(launch, index, of_other_half);
        half.store(shared.scratch.queries);
      };
      const auto attend_as = [&]<int kGroups>() __attribute__((always_inline)) {
        Attention<kHeadDim, SplitScratch<kHeadDim>, kGroups> attention(per_lane(item),
                                                                       shared.scratch);
        attention.add_sinks(launch.attention, launch.instance);
        attention.template run<kHeadDim == kExtendedHeadDim>(stream, item.begin, item.end,
                                                             launch.attention, prepare);
        attention.write(launch, launch.attention);
      };
      if (kQueryGroups<kHeadDim> == 1 || item.joined_rows < item.group_rows) {
        attend_as.template operator()<1>();
      } else {
        attend_as.template operator()<kQueryGroups<kHeadDim>>();
      }
    }
  };
  constexpr wave::Pacing kPacing{.reserve_tiles = 6, .tiles_in_flight = 3, .producers = 2};
  // It waits for nothing but memory.
  constexpr int64_t kDeadlineNs = 10'000'000'000;
  Arch::TileStream<SplitTiles<kHeadDim>, Memory::kRingTiles, false>::run(
      shared.tiles, shared.ring_state, SplitTiles<kHeadDim>(argument), kPacing, kDeadlineNs, work);
}

/// A workgroup takes one KV head of one row of the partials.
LONGWAVE_DEVICE void merge_rows(const SplitAttentionLaunch& launch) {
  const DeviceAttention& op = launch.attention;
  const int group = Arch::workgroup();
  const MergedRow row = Arch::global(launch.merged)[group / op.kv_heads];
  const int size = launch.head_dim;
  const int values = op.group_heads * size;
  Bf16* attended =
      launch.buffers.attended + (int64_t{row.row} * op.kv_heads + group % op.kv_heads) * values;
  for (int i = 2 * Arch::thread(); i < values; i += 2 * Workgroup::kThreads) {
    const int first = (group * op.group_heads + i / size) * op.max_splits;
    store(attended + i,
          merge_splits(launch.buffers.partial_weights + first,
                       launch.buffers.partials + first * size + i % size, size, row.splits));
  }
}

}  // namespace longwave::kernels
