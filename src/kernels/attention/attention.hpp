// The attention task. Keys and values take the weights' side of the matrix instruction and a
// group's query heads take the rows' side, so the cache is read once for the whole group.
#pragma once

#include <cstdint>

#include "kernels/attention/attention_inputs.hpp"
#include "kernels/attention/attention_item.hpp"
#include "kernels/attention/attention_softmax.hpp"
#include "kernels/attention/gates.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

/// Scores a round in a kernel that may have halved heads. `prepare(of_other_half, end)` stores the
/// inputs of an AttentionItem::term(), and `score(adds)` takes its keys. Scratch has room for one
/// half's inputs, so a halved head prepares them again in each round.
template <class Prepare, class Score>
LONGWAVE_DEVICE void score_round(const DeviceAttention& op, bool first, int round_end, int item_end,
                                 Prepare prepare, Score score) {
#pragma unroll 1
  for (int own = op.halved ? 0 : 1; own < 2; ++own) {
    if (op.halved) Workgroup::barrier();
    if (op.halved || first) {
      prepare(own == 0, op.halved ? round_end : item_end);
      Workgroup::barrier();
    }
    score(op.halved && own == 1);
  }
}

/// One item's GEMMs. Within a round the waves split the positions to score them, the
/// heads to weigh them and the features to sum them, so they have nothing to merge at the end.
/// A query has the same bits in any of kGroups, which share each read of the keys and values.
template <int kHeadDim, class Scratch, int kGroups = 1>
class Attention {
 public:
  LONGWAVE_DEVICE Attention(const AttentionItem& item, Scratch& scratch)
      : item_(item), scratch_(scratch) {}

  /// A row's first split takes them.
  LONGWAVE_DEVICE void add_sinks(const DeviceAttention& op, int instance) {
    if (op.sinks == nullptr || item_.split != 0) return;
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      const AttentionItem item = group(g);
      if (team() < item.queries())
        softmax_[g].start_from(Arch::global(op.sinks)[instance * op.heads + item.head_of(team())]);
    }
  }

  /// Of positions [first, last). Unless it `kMayHalve`, the inputs must be stored already.
  template <bool kMayHalve, class Stream, class Prepare>
  LONGWAVE_DEVICE void run(Stream& stream, int first, int last, const DeviceAttention& op,
                           Prepare prepare) {
    for (int begin = first; begin < last; begin += kRoundPositions) {
      const int end = wave::min(begin + kRoundPositions, last);
      if constexpr (kMayHalve) {
        if (begin != first && !op.halved) Workgroup::barrier();
        score_round(op, begin == first, end, last, prepare,
                    [&](bool adds) { score(stream, begin, end, adds); });
      } else {
        Workgroup::barrier();
        score(stream, begin, end, false);
      }
      Workgroup::barrier();
#pragma unroll
      for (int g = 0; g < kGroups; ++g) weigh(g, begin, end, op);
      Workgroup::barrier();
      gather(stream, begin, end);
    }
  }

  template <class AnyLaunch>
  LONGWAVE_DEVICE void write(const AnyLaunch& launch, const DeviceAttention& op) const {
    const auto& buffers = launch.buffers;
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      const AttentionItem item = group(g);
      if (item.splits == 1) {
        write_sums(
            g, [&](int head) { return head_index(op, item, head); },
            [&](uint32_t at, float sum) { store(buffers.attended + at, to_bf16(sum)); });
        continue;
      }
      write_sums(
          g, [&](int head) { return partial_index(op, item, head); },
          [&](uint32_t at, float sum) { store(buffers.partials + at, sum); });
      if (team() < item.queries() && team_lane() == 0)
        write_partial_weight(launch, op, item, team(), softmax_[g].largest(), softmax_[g].sum());
    }
  }

 private:
  /// One matrix instruction takes a strip of positions, or of features.
  static constexpr int kStrip = wave::kBlockRows;
  static constexpr int kKeyBlocks = kHeadDim / kBlockCols;
  static constexpr int kValueStrips = ceil_div(kHeadDim / kStrip, Workgroup::kWaves);

  static LONGWAVE_DEVICE int first_feature(int strip) {
    return (strip * Workgroup::kWaves + Arch::wave()) * kStrip;
  }

  [[nodiscard]] LONGWAVE_DEVICE AttentionItem group(int g) const {
    return kGroups == 1 ? item_ : item_.group(g);
  }

  /// Scores positions [begin, end) into scratch.scores.
  template <class Stream>
  LONGWAVE_DEVICE void score(Stream& stream, int begin, int end, bool adds) {
    // A wave has registers for the queries of two groups.
    constexpr int kOwn = kGroups < 2 ? kGroups : 2;
    constexpr int kCrewWaves = Workgroup::kWaves * kOwn / kGroups;
    const int first_group = kOwn == kGroups ? 0 : Arch::wave() / kCrewWaves * kOwn;
    QueryOperands<kHeadDim> queries[kOwn];
#pragma unroll
    for (int g = 0; g < kOwn; ++g) {
      queries[g].load(scratch_.queries + (first_group + g) * kTeams,
                      group(first_group + g).queries());
    }
    int strip = begin + (Arch::wave() - first_group / kOwn * kCrewWaves) * kStrip;
    for (int first = begin; first < end; first += kTilePositions<kHeadDim>) {
      const Bf16* tile = stream.acquire();
      const int tile_end = wave::min(first + kTilePositions<kHeadDim>, end);
      for (; strip < tile_end; strip += kCrewWaves * kStrip) {
        BlockGemm::Accumulator scores[kOwn] = {};
#pragma unroll
        for (int i = 0; i < kKeyBlocks; ++i) {
          const BlockGemm::Block keys = BlockGemm::read([&](int row, int chunk) {
            return chunk_at(tile, first, 0, strip + row, i * kBlockCols / kChunkValues + chunk);
          });
#pragma unroll
          for (int g = 0; g < kOwn; ++g) BlockGemm::multiply(scores[g], keys, queries[g][i]);
        }
#pragma unroll
        for (int g = 0; g < kOwn; ++g) {
          BlockGemm::for_each(scores[g], [&](int row, int head, float value) {
            float& score = scratch_.scores[(first_group + g) * kTeams + head][strip - begin + row];
            score = adds ? score + value : value;
          });
        }
      }
      stream.release();
    }
  }

  /// Each query has a team.
  LONGWAVE_DEVICE void weigh(int g, int begin, int end, const DeviceAttention& op) {
    const AttentionItem item = group(g);
    if (Arch::wave() * Arch::kWaveSize >= item.queries() * kTeamLanes) return;
    const int back = item.rows_back(team());
    const int count =
        (kGroups > 1 && op.sees_ahead ? end : wave::min(end, item.position + 1 - back)) - begin;
    const int unseen = item.unseen(begin, op.window, back);
    const int query = g * kTeams + team();
    // A small model's splits are short, and this is on its critical path.
    constexpr int kHalf = kRoundPositions / 2;
    const float rescale =
        end - begin <= kHalf
            ? softmax_[g].template weigh<kHalf>(scratch_.scores[query], unseen, count, op)
            : softmax_[g].weigh(scratch_.scores[query], unseen, count, op);
    if (team_lane() == 0) {
      scratch_.rescales[query] = rescale;
      scratch_.inverse_sums[query] = inverse_sum(softmax_[g].sum());
    }
  }

  /// Adds the weighted values of positions [begin, end).
  template <class Stream>
  LONGWAVE_DEVICE void gather(Stream& stream, int begin, int end) {
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
#pragma unroll
      for (auto& sums : sums_[g])
        BlockGemm::scale(sums, [&](int head) { return scratch_.rescales[g * kTeams + head]; });
    }
    const auto* weights =
        reinterpret_cast<const Bf16*>(scratch_.scores[BlockGemm::operand_column()]);
    for (int first = begin; first < end; first += kTilePositions<kHeadDim>) {
      const Bf16* tile = stream.acquire();
      if (first + kTilePositions<kHeadDim> <= wave::min(item_.cached, end)) {
        add_values(weights + (first - begin), kTilePositions<kHeadDim>, [&](int row, int chunk) {
          return tile + row * kHeadDim + wave::swizzled(row, chunk);
        });
      } else {
        add_values(weights + (first - begin), end - first, [&](int row, int chunk) {
          return chunk_at(tile, first, 1, first + row, chunk);
        });
      }
      stream.release();
    }
  }

  /// A position is in the tile that starts at `first` if it is cached, and in scratch if it is of
  /// this step; the arithmetic is the same either way, and so are the bits. A position past the
  /// row's own has no weight, but must read as finite, so it reads as the row's own.
  [[nodiscard]] LONGWAVE_DEVICE const Bf16* chunk_at(const Bf16* tile, int first, int part,
                                                     int position, int chunk) const {
    position = wave::min(position, item_.position);
    const Bf16* vector = tile + (position - first) * kHeadDim;
    if constexpr (requires { scratch_.fresh; }) {
      if (position >= item_.cached) vector = scratch_.fresh[part][position - item_.cached];
    }
    return vector + wave::swizzled(position, chunk);
  }

  template <class VectorOf, class Store>
  LONGWAVE_DEVICE void write_sums(int g, VectorOf vector_of, Store store_sum) const {
#pragma unroll
    for (int i = 0; i < kValueStrips; ++i) {
      if (first_feature(i) >= kHeadDim) break;
      BlockGemm::for_each_transposed(sums_[g][i], [&](int row, int head, float sum) {
        // Ahead of the test, so that a head's rows share them and the store takes no branch.
        const int at = vector_of(head) * kHeadDim + first_feature(i) + row;
        const float value = sum * scratch_.inverse_sums[g * kTeams + head];
        if (head < group(g).queries()) store_sum(at, value);
      });
    }
  }

  /// Of one tile, whose first `count` positions have weights. `weights` are the first group's.
  template <class ValueAt>
  LONGWAVE_DEVICE void add_values(const Bf16* weights, int count, ValueAt value_at) {
    constexpr int kGroupWeights = kTeams * sizeof(scratch_.scores[0]) / sizeof(Bf16);
#pragma unroll
    for (int i = 0; i < kValueStrips; ++i) {
      if (first_feature(i) >= kHeadDim) break;
#pragma unroll
      for (int strip = 0; strip < kTilePositions<kHeadDim>; strip += kStrip) {
        if (strip >= count) break;
        const auto values = BlockGemm::read_transposed([&](int row, int chunk) {
          return value_at(strip + row, first_feature(i) / kChunkValues + chunk);
        });
#pragma unroll
        for (int g = 0; g < kGroups; ++g) {
          BlockGemm::multiply_transposed(sums_[g][i], strip / kStrip % 2, values,
                                         weights + g * kGroupWeights + strip);
        }
      }
    }
  }

  const AttentionItem item_;
  Scratch& scratch_;
  Softmax<kTeamLanes, kRoundPositions> softmax_[kGroups];
  BlockGemm::Accumulator sums_[kGroups][kValueStrips] = {};
};

/// AttentionTiles names the tiles in the order that this takes them.
template <bool kFull, int kHeadDim, int kGroups, class Tasks, class Stream>
LONGWAVE_DEVICE void attend(const Launch& launch, Tasks& tasks, Stream& stream,
                            AttentionScratch<kHeadDim, kGroups>& scratch) {
  constexpr bool kIsExtended = kExtended<kFull, kHeadDim>;
  InputWaits<kIsExtended, Tasks> waits(tasks);
  const Task& task = tasks.task();
  using Op = DeviceAttention;
  // A full kernel has no registers to spare.
  const Op& op =
      held < kHoldsConstants && !kFull > (launch.model.attentions[task.op], &Op::score_scale,
                                          &Op::soft_cap, &Op::window, &Op::heads, &Op::max_splits);
  int items = launch.step.attention_items[task.op];
  read_now(items);
  for (int index = task.first; index < items; index += task.count) {
    const AttentionItem item = attention_item<kGroups>(launch, task.op, index);
    if (index != task.first) Workgroup::barrier();
    const auto prepare = [&](bool of_other_half, int end) {
      const AttentionItem term = item.term(op, of_other_half, end);
      const HeadCache<kHeadDim> cache(op, task.instance, item);
      const int page = cache.page_of(item.position);
      const bool last_of_row = end > item.position &&
                               term.first_head == item.kv_head * op.group_heads &&
                               !(kIsExtended && op.borrows) && !(kGroups > 1 && op.sees_ahead);
      prepare_inputs<kHeadDim, kGroups>(launch, waits, term, [&](const InputRole& role) {
        const bool appends =
            last_of_row && !role.query && role.position >= item.position - item.joined_rows;
        return [&, role, appends](const HeadSlice<kHeadDim>& slice) {
          if (!role.active) return;
          slice.write(
              role.query ? scratch.queries[role.index] : scratch.fresh[role.part][role.index],
              role.query ? 0 : role.position);
          if (appends)
            slice.write(Arch::global(cache.at(page, role.part, role.position)), role.position);
        };
      });
    };
    if constexpr (!kIsExtended) prepare(false, item.end);
    Attention<kHeadDim, AttentionScratch<kHeadDim, kGroups>, kGroups> attention(per_lane(item),
                                                                                scratch);
    if constexpr (kFull) attention.add_sinks(op, task.instance);
    attention.template run<kIsExtended>(stream, item.begin, item.end, op, prepare);
    attention.write(launch, op);
    if constexpr (kIsExtended) gate_results(launch, op, item);
  }
}

}  // namespace longwave::kernels
