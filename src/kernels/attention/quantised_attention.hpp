// The attention task on a compressed cache. Queries are rotated once, codes are dequantised in
// registers on their way into the matrix instruction, once for all of a group's heads, and the
// result is rotated back.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/attention/attention.hpp"
#include "kernels/attention/attention_inputs.hpp"
#include "kernels/kv/level_table.hpp"
#include "kernels/kv/quantised_append.hpp"
#include "kernels/kv/quantised_cache.hpp"

namespace longwave::kernels {

/// Dequantising costs more than the GEMMs do, so each wave takes its own slabs of keys and of
/// values, with a softmax of its own. The waves meet only at the end, and one's softmax runs under
/// another's dequantising. A query has the same bits in any of kGroups, which share that work.
template <int kHeadDim, bool kHasTable, int kGroups>
class QuantisedAttention {
 public:
  using Scratch = QuantisedScratch<kHeadDim, kGroups>;

  LONGWAVE_DEVICE QuantisedAttention(const AttentionItem& item, Scratch& scratch, bool has_table)
      : item_(item), scratch_(scratch.rounds), results_(scratch.results), has_table_(has_table) {}

  /// The first softmax of a row's first split takes them.
  LONGWAVE_DEVICE void add_sinks(const DeviceAttention& op) {
    if (op.sinks == nullptr || item_.split != 0 || own_softmax() != 0) return;
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      if (own_head() < group(g).queries())
        softmax_[g].start_from(scratch_.sinks[g * kTeams + own_head()]);
    }
  }

  /// Scores this wave's share of positions [begin, end).
  template <kv::Type kType, class Stream>
  LONGWAVE_DEVICE void score(Stream& stream, int begin, int end, bool adds) {
    QueryOperands<kHeadDim> queries[kGroups];
#pragma unroll
    for (int g = 0; g < kGroups; ++g)
      queries[g].load(scratch_.queries + g * kTeams, group(g).queries());
    const auto multiply = [&](int /*place*/, auto row_at) {
      BlockGemm::Accumulator sums[kGroups] = {};
#pragma unroll
      for (int i = 0; i < kHeadDim / kBlockCols; ++i) {
        const BlockGemm::Block keys = BlockGemm::read([&](int row, int chunk) {
          return row_at(row).unscaled(i * kBlockCols / kChunkValues + chunk);
        });
#pragma unroll
        for (int g = 0; g < kGroups; ++g) BlockGemm::multiply(sums[g], keys, queries[g][i]);
      }
      SlabScores scores{};
#pragma unroll
      for (int g = 0; g < kGroups; ++g) {
        int next = 0;
        BlockGemm::for_each(sums[g], [&](int row, int /*head*/, float sum) {
          scores.of[g].at[next++] = sum * wave::to_float(row_at(row).scale());
        });
      }
      return scores;
    };
    const auto keep = [&](int place, const SlabScores& scores) {
#pragma unroll
      for (int g = 0; g < kGroups; ++g) {
        int next = 0;
        BlockGemm::for_each({}, [&](int row, int head, float /*sum*/) {
          float& score = scratch_.scores[own_softmax()][g][head][place + row];
          score = adds ? score + scores.of[g].at[next] : scores.of[g].at[next];
          ++next;
        });
      }
    };
    for_each_strip<kType, 1>(stream, kv::kKeys, begin, end, multiply, keep);
  }

  /// Of the round [begin, end).
  LONGWAVE_DEVICE void weigh(int begin, int end, const DeviceAttention& op) {
    if (own_share_of(end - begin) == 0) return;
    auto& rescales = scratch_.rescales[own_softmax()];
    meet();
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      const AttentionItem item = group(g);
      const int back = item.rows_back(own_head());
      const int count = own_share_of(wave::min(end, item.position + 1 - back) - begin);
      const int unseen = own_share_of(item.unseen(begin, op.window, back));
      rescales[g][own_head()] =
          softmax_[g].weigh(scratch_.scores[own_softmax()][g][own_head()], unseen, count, op);
    }
    meet();
#pragma unroll
    for (int g = 0; g < kGroups; ++g) sums_.scale(g, [&](int head) { return rescales[g][head]; });
  }

  /// Adds the weighted values of this wave's share.
  template <kv::Type kType, class Stream>
  LONGWAVE_DEVICE void gather(Stream& stream, int begin, int end) {
    const auto& scores = scratch_.scores[own_softmax()];
    const int column = BlockGemm::operand_column();
    const auto add = [&](int place, auto row_at) {
      sums_.add(row_at, first_feature() / kChunkValues,
                [&](int g) { return reinterpret_cast<const Bf16*>(scores[g][column]) + place; });
      return SlabScores{};
    };
    for_each_strip<kType, kFeatureParts>(stream, kv::kValues, begin, end, add,
                                         [](int, const SlabScores&) {});
    meet();
  }

  LONGWAVE_DEVICE void write(const Launch& launch, const DeviceAttention& op, bool rotated) {
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      if (g > 0 && group(g).queries() <= 0) break;
      Workgroup::barrier();
      keep_results(g);
      Workgroup::barrier();
      join_results(launch, op, group(g), rotated);
    }
  }

 private:
  /// A lane's.
  struct SlabScores {
    Four of[kGroups];
  };

  static constexpr int kFeatureParts = Scratch::kFeatureParts;
  /// Whether the waves have one softmax.
  static constexpr bool kShared = Scratch::kSoftmaxes == 1;
  static constexpr int kHeadLanes = kShared ? kTeamLanes : Arch::kWaveSize / kTeams;
  /// From one of a wave's slabs of keys to its next.
  static constexpr int kStride = Workgroup::kWaves * kv::kSlabPositions;

  static LONGWAVE_DEVICE int own_softmax() { return kShared ? 0 : Arch::wave(); }
  static LONGWAVE_DEVICE int own_head() { return kShared ? team() : Arch::lane() / kHeadLanes; }
  static LONGWAVE_DEVICE int first_feature() { return Arch::wave() % kFeatureParts * kBlockCols; }
  /// Of the threads that have one softmax.
  static LONGWAVE_DEVICE void meet() { kShared ? Workgroup::barrier() : Arch::sync_lanes(); }

  [[nodiscard]] LONGWAVE_DEVICE AttentionItem group(int g) const {
    return kGroups == 1 ? item_ : item_.group(g);
  }

  LONGWAVE_DEVICE void keep_results(int g) {
    auto& own = results_[Arch::wave() / kFeatureParts];
    sums_.for_each(g, [&](int chunk, int head, const Vec<float, kChunkValues>& sums) {
      auto* fours = reinterpret_cast<Four*>(own[head].values + first_feature()) + 2 * chunk;
#pragma unroll
      for (int i = 0; i < 2; ++i) fours[i] = wave::bit_cast<Vec<Four, 2>>(sums).at[i];
    });
    const auto keep_softmax = [&](auto& result, float sum) {
      result[own_head()].largest = softmax_[g].largest();
      result[own_head()].sum = sum;
    };
    if constexpr (kShared) {
      for (auto& result : results_)
        keep_softmax(result, &result == results_ ? softmax_[g].sum() : 0);
    } else {
      keep_softmax(own, softmax_[g].sum());
    }
  }

  /// In the order of the shares.
  LONGWAVE_DEVICE void join_results(const Launch& launch, const DeviceAttention& op,
                                    const AttentionItem& item, bool rotated) const {
    using Vector = LaneChunk<kHeadDim>;
    if (Arch::wave() * Arch::kWaveSize >= item.queries() * Vector::kLanes) return;
    const int head = Arch::thread() / Vector::kLanes;
    const int first = Vector::chunk() * kv::kChunk;
    float largest = -kInfinity;
#pragma unroll
    for (const auto& of_share : results_)
      largest = __builtin_fmaxf(largest, of_share[head].largest);
    float sum = 0;
    Vector result{};
#pragma unroll
    for (const auto& of_share : results_) {
      const float weight = Arch::exp2(of_share[head].largest - largest);
      const auto* values = reinterpret_cast<const Four*>(of_share[head].values + first);
      sum += weight * of_share[head].sum;
#pragma unroll
      for (int i = 0; i < kv::kChunk; ++i) result.values[i] += weight * values[i / 4].at[i % 4];
    }
#pragma unroll
    for (float& value : result.values) value *= inverse_sum(sum);
    result.unrotate(rotated);
    if (head >= item.queries()) return;
    if (item.splits > 1) {
      if (first == 0) write_partial_weight(launch, op, item, head, largest, sum);
      store(launch.buffers.partials + partial_index(op, item, head) * kHeadDim + first,
            wave::bit_cast<Vec<float, kv::kChunk>>(result));
    } else {
      store(launch.buffers.attended + head_index(op, item, head) * kHeadDim + first,
            result.packed());
    }
  }

  /// How many of a round's first `positions` are its softmax's.
  static LONGWAVE_DEVICE int own_share_of(int positions) {
    if (kShared) return positions;
    const int from_own = wave::max(0, positions - Arch::wave() * kv::kSlabPositions);
    return from_own / kStride * kv::kSlabPositions +
           wave::min(from_own % kStride, kv::kSlabPositions);
  }

  /// Calls `keep(place, visit(place, row_at))` for this wave's slabs among the stream's next tiles,
  /// with their places in its softmax. kTogether waves take each. Only `keep` may store, so that
  /// several visits can be interleaved.
  template <kv::Type kType, int kTogether, class Stream, class Visit, class Keep>
  LONGWAVE_DEVICE void for_each_strip(Stream& stream, int part, int begin, int end, Visit visit,
                                      Keep keep) const {
    constexpr int kInTile = tile_positions(kv::vector_bytes(kType, kHeadDim));
    if constexpr (!kShared && Stream::kMostHeld >= kRoundPositions / kStride &&
                  kInTile == kStride && SlabRow<kType, kHeadDim>::kScaled) {
      if (begin + kRoundPositions <= wave::min(end, item_.cached)) {
        const auto plain = [](const std::byte* slab, int position) {
          return SlabRow<kType, kHeadDim>(slab, position);
        };
        if constexpr (kHasTable && kType == kv::Type::kTurbo4) {
          const auto tabled = [&](const std::byte* slab, int position) {
            return TabledRow(plain(slab, position), level_table(scratch_));
          };
          if (has_table_) return for_whole_round<kType>(stream, begin, tabled, visit, keep);
        }
        return for_whole_round<kType>(stream, begin, plain, visit, keep);
      }
    }
    int strip = begin + Arch::wave() / kTogether * kv::kSlabPositions;
    int place = 0;
    for (int first = begin; first < end; first += kInTile) {
      const Bf16* tile = stream.acquire();
      const int tile_end = wave::min(first + kInTile, end);
#pragma unroll 1
      for (; strip < tile_end; strip += kStride / kTogether, place += kv::kSlabPositions) {
        if (kShared) place = strip - begin;
        const std::byte* slab = slab_in<kType>(tile, strip - first);
        // Positions of this step, and past the row's own, are redirected as in Attention.
        const auto row_at = [&](int row) {
          const int position = wave::min(strip + row, item_.position);
          return SlabRow<kType, kHeadDim>(
              position < item_.cached ? slab : fresh_slab<kType>(part, position), position);
        };
        keep(place, visit(place, row_at));
      }
      stream.release();
    }
  }

  /// With so few waves, nothing hides a slab's waits but other slabs of the same wave.
  template <kv::Type kType, class Stream, class RowOf, class Visit, class Keep>
  LONGWAVE_DEVICE void for_whole_round(Stream& stream, int begin, RowOf row_of, Visit visit,
                                       Keep keep) const {
    constexpr int kTiles = kRoundPositions / kStride;
    const auto tiles = stream.template acquire_several<kTiles>();
    SlabScores results[kTiles];
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const std::byte* slab = slab_in<kType>(tiles.at[i], Arch::wave() * kv::kSlabPositions);
      // Without `begin`, every type's addresses would be worked out once and kept in registers.
      const auto row_at = [&](int row) { return row_of(slab, begin + row); };
      results[i] = visit(i * kv::kSlabPositions, row_at);
    }
#pragma unroll
    for (int i = 0; i < kTiles; ++i) keep(i * kv::kSlabPositions, results[i]);
    stream.release_several(kTiles);
  }

  template <kv::Type kType>
  static LONGWAVE_DEVICE const std::byte* slab_in(const Bf16* tile, uint32_t offset) {
    constexpr int kVectorBytes = kv::vector_bytes(kType, kHeadDim);
    constexpr uint32_t kRun = run_positions(kVectorBytes);
    return reinterpret_cast<const std::byte*>(tile) + offset / kRun * kHalfTileBytes +
           offset % kRun * kVectorBytes;
  }

  /// For bf16, where a slab would start that had the position's fresh row in its place.
  template <kv::Type kType>
  [[nodiscard]] LONGWAVE_DEVICE const std::byte* fresh_slab(int part, int position) const {
    if (kType != kv::Type::kBf16) return scratch_.fresh_slabs[part];
    const int rows = position - item_.cached - (position & (kv::kSlabPositions - 1));
    return reinterpret_cast<const std::byte*>(scratch_.fresh[part][0] + rows * kHeadDim);
  }

  const AttentionItem item_;
  typename Scratch::Rounds& scratch_;
  decltype(Scratch::results)& results_;
  bool has_table_;
  Softmax<kHeadLanes, Scratch::kScores> softmax_[kGroups];
  wave::RowSums<kHeadDim / kFeatureParts, kGroups> sums_;
};

/// Puts one of an item's vectors in scratch. What needs no result of this step is looked up when it
/// is made, ahead of the task's wait.
template <int kHeadDim, int kGroups>
class QuantisedPlacer {
 public:
  LONGWAVE_DEVICE QuantisedPlacer(const KvPool& pool, const AttentionItem& item, const KvPart& part,
                                  const InputRole& role,
                                  QuantisedScratch<kHeadDim, kGroups>& scratch)
      : role_(role),
        type_(role.active && !role.query &&
                      !pool.exact.exact(role.position / kPageTokens, item.position)
                  ? part.type
                  : kv::Type::kBf16),
        terms_(part, role.query, item.kv_head),
        scratch_(scratch.rounds) {}

  LONGWAVE_DEVICE void operator()(const HeadSlice<kHeadDim>& slice) const {
    using Vector = LaneChunk<kHeadDim>;
    const Vector vector = terms_.of(slice.as_lane_chunk());
    if (role_.active) {
      Bf16* row =
          role_.query ? scratch_.queries[role_.index] : scratch_.fresh[role_.part][role_.index];
      *reinterpret_cast<wave::Chunk*>(row + wave::swizzled(role_.query ? 0 : role_.position,
                                                           Vector::chunk())) = vector.packed();
    }
    const bool codes = type_ != kv::Type::kBf16;
    if (wave::ballot<Lanes>(codes).bits == 0) return;
    const QuantisedChunk quantised = vector.encode(type_);
    if (codes) Vector::write(quantised, type_, scratch_.fresh_slabs[role_.part], role_.position);
  }

 private:
  InputRole role_;
  kv::Type type_;  // in which the item reads it
  CacheTerms<kHeadDim> terms_;
  typename QuantisedScratch<kHeadDim, kGroups>::Rounds& scratch_;
};

/// QuantisedTiles names the tiles in the order that this takes them.
template <bool kFull, bool kHasTable, int kHeadDim, int kGroups, class Tasks, class Stream>
LONGWAVE_DEVICE void attend(const Launch& launch, Tasks& tasks, Stream& stream,
                            QuantisedScratch<kHeadDim, kGroups>& scratch) {
  constexpr bool kIsExtended = kExtended<kFull, kHeadDim>;
  append_quantised<kHeadDim>(launch, tasks);
  InputWaits<kIsExtended, Tasks> waits(tasks);
  const Task& task = tasks.task();
  const DeviceAttention& op = launch.model.attentions[task.op];
  const kv::Type key_type = kv_part(op.kv, task.instance, kv::kKeys).type;
  const kv::Type value_type = kv_part(op.kv, task.instance, kv::kValues).type;
  for (int index = task.first; index < launch.step.attention_items[task.op]; index += task.count) {
    const AttentionItem item = attention_item<kGroups>(launch, task.op, index);
    if (index != task.first) Workgroup::barrier();
    const auto prepare = [&](bool of_other_half, int end) {
      const AttentionItem term = item.term(op, of_other_half, end);
      prepare_inputs<kHeadDim, kGroups>(launch, waits, term, [&](const InputRole& role) {
        const QuantisedPlacer<kHeadDim, kGroups> place(
            op.kv, term, kv_part(op.kv, task.instance, role.part), role, scratch);
        if constexpr (kFull) {
          return [&, place, role](const HeadSlice<kHeadDim>& slice) {
            place(slice);
            if (op.sinks == nullptr) return;
            const float sink = centred_sink<kHeadDim>(op, task.instance, role.query ? role.head : 0,
                                                      item.kv_head, slice.as_lane_chunk());
            if (role.active && role.query) scratch.rounds.sinks[role.index] = sink;
          };
        } else {
          return place;
        }
      });
    };
    if constexpr (!kIsExtended) {
      prepare(false, item.end);
      Workgroup::barrier();
    }
    QuantisedAttention<kHeadDim, kHasTable, kGroups> attention(
        per_lane(item), scratch, launch.schedule.pacing.lent_tiles > 0);
    if constexpr (kFull && !kIsExtended) attention.add_sinks(op);
    for (int begin = item.begin; begin < item.end;) {
      const Round round = round_from(begin, item, op.kv.exact);
      const auto score = [&](bool adds) {
        with_type(round.exact ? kv::Type::kBf16 : key_type, [&]<kv::Type kType>() {
          attention.template score<kType>(stream, begin, round.end, adds);
        });
      };
      if constexpr (kIsExtended) {
        score_round(op, begin == item.begin, round.end, item.end, prepare, score);
        if (begin == item.begin) attention.add_sinks(op);
      } else {
        score(false);
      }
      attention.weigh(begin, round.end, op);
      with_type(round.exact ? kv::Type::kBf16 : value_type, [&]<kv::Type kType>() {
        attention.template gather<kType>(stream, begin, round.end);
      });
      begin = round.end;
    }
    attention.write(launch, op, value_type != kv::Type::kBf16);
    if constexpr (kIsExtended) gate_results(launch, op, item);
  }
}

}  // namespace longwave::kernels
