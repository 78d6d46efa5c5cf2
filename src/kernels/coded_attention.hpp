// The attention task on a compressed cache. Queries are rotated once, codes are widened in
// registers on their way into the matrix instruction, once for all of a group's heads, and the
// result is rotated back.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/attention.hpp"
#include "kernels/attention_inputs.hpp"
#include "kernels/coded_cache.hpp"

namespace longwave::kernels {

/// Widening costs more than the products do, so the waves split the positions of the values too,
/// and add up their sums at the end.
template <int kHeadDim>
class CodedAttention {
 public:
  LONGWAVE_DEVICE CodedAttention(const AttentionItem& item, CodedScratch<kHeadDim>& scratch)
      : item_(item), scratch_(scratch) {}

  /// Scores positions [begin, end) into scratch.scores.
  template <kv::Type kType, class Stream>
  LONGWAVE_DEVICE void score(Stream& stream, int begin, int end,
                             const QueryOperands<kHeadDim>& queries) {
    for_each_strip<kType>(stream, kv::kKeys, begin, end, [&](int strip, auto row_at) {
      BlockProduct::Accumulator scores{};
#pragma unroll
      for (int i = 0; i < kHeadDim / kBlockCols; ++i) {
        const auto key_at = [&](int row, int chunk) {
          return row_at(row)(i * kBlockCols / kChunkValues + chunk);
        };
        BlockProduct::multiply(scores, key_at, queries.blocks[i]);
      }
      BlockProduct::for_each(scores, [&](int row, int head, float value) {
        scratch_.scores[head][strip - begin + row] = value;
      });
    });
  }

  LONGWAVE_DEVICE void rescale() {
    sums_.for_each([&](int /*feature*/, int head, float& sum) { sum *= scratch_.rescales[head]; });
  }

  /// Adds the weighted values of positions [begin, end).
  template <kv::Type kType, class Stream>
  LONGWAVE_DEVICE void gather(Stream& stream, int begin, int end) {
    const auto* weights =
        reinterpret_cast<const Bf16*>(scratch_.scores[BlockProduct::operand_column()]);
    for_each_strip<kType>(stream, kv::kValues, begin, end, [&](int strip, auto row_at) {
      sums_.add(row_at, weights + (strip - begin));
    });
  }

  /// The waves take turns to add their sums into the scores' place, two at a time.
  LONGWAVE_DEVICE void write(const Launch& launch, bool rotated) {
    auto& totals = reinterpret_cast<float (&)[2][kTeams][kHeadDim + 1]>(scratch_.scores);
    static_assert(sizeof(totals) <= sizeof(scratch_.scores));
#pragma unroll 1
    for (int turn = 0; turn < Workgroup::kWaves / 2; ++turn) {
      Workgroup::barrier();
      if (Arch::wave() / 2 != turn) continue;
      sums_.for_each([&](int feature, int head, float& sum) {
        float& total = totals[Arch::wave() % 2][head][feature];
        total = turn == 0 ? sum : total + sum;
      });
    }
    Workgroup::barrier();

    using Vector = LaneChunk<kHeadDim>;
    if (Arch::wave() * Arch::kWaveSize >= item_.heads * Vector::kLanes) return;
    const int head = Arch::thread() / Vector::kLanes;
    const int first = Vector::chunk() * kv::kChunk;
    Vector result;
#pragma unroll
    for (int i = 0; i < kv::kChunk; ++i) {
      result.values[i] =
          (totals[0][head][first + i] + totals[1][head][first + i]) * scratch_.inverse_sums[head];
    }
    result.unrotate(rotated);
    if (head >= item_.heads) return;
    if (item_.splits > 1) {
      store(launch.buffers.partials + partial_index(launch, item_, head) * kHeadDim + first,
            wave::bit_cast<Vec<float, kv::kChunk>>(result));
    } else {
      store(launch.buffers.attended + head_index(launch, item_, head) * kHeadDim + first,
            result.packed());
    }
  }

 private:
  /// Calls `visit(first_position, row_at)` for this wave's slabs among the stream's next tiles.
  /// Positions of this step, and past the row's own, are redirected as in Attention.
  template <kv::Type kType, class Stream, class Visit>
  LONGWAVE_DEVICE void for_each_strip(Stream& stream, int part, int begin, int end,
                                      Visit visit) const {
    constexpr int kVectorBytes = kv::vector_bytes(kType, kHeadDim);
    constexpr uint32_t kRun = run_positions(kVectorBytes);
    int strip = begin + Arch::wave() * kv::kSlabPositions;
    for (int first = begin; first < end; first += 2 * kRun) {
      const auto* tile = reinterpret_cast<const std::byte*>(stream.acquire());
      const int tile_end = wave::min<int>(first + 2 * kRun, end);
#pragma unroll 1
      for (; strip < tile_end; strip += Workgroup::kWaves * kv::kSlabPositions) {
        const uint32_t offset = strip - first;
        const std::byte* slab =
            tile + offset / kRun * kHalfTileBytes + offset % kRun * kVectorBytes;
        visit(strip, [&](int row) {
          const int position = wave::min(strip + row, item_.position);
          return SlabRow<kType, kHeadDim>(
              position < item_.cached ? slab : fresh_slab<kType>(part, position), position);
        });
      }
      stream.release();
    }
  }

  /// For bf16, where a slab would start that had the position's fresh row in its place.
  template <kv::Type kType>
  [[nodiscard]] LONGWAVE_DEVICE const std::byte* fresh_slab(int part, int position) const {
    if (kType != kv::Type::kBf16) return scratch_.fresh_slabs[part];
    const int rows = position - item_.cached - (position & (kv::kSlabPositions - 1));
    return reinterpret_cast<const std::byte*>(scratch_.fresh[part][0] + rows * kHeadDim);
  }

  const AttentionItem& item_;
  CodedScratch<kHeadDim>& scratch_;
  wave::RowSums<kHeadDim> sums_;
};

/// Puts one of an item's vectors in scratch, and appends it if that falls to the item.
template <int kHeadDim>
LONGWAVE_DEVICE void place_coded(const Launch& launch, const AttentionItem& item,
                                 const KvPart& part, const wave::Chunk& values,
                                 const InputRole& role, CodedScratch<kHeadDim>& scratch) {
  using Vector = LaneChunk<kHeadDim>;
  const Vector vector = to_cache_terms<kHeadDim>(values, part, role.query, item.kv_head);
  const wave::Chunk exact = vector.packed();
  const CodedChunk coded = vector.encode(part.type);
  if (!role.active) return;
  Bf16* row = role.query ? scratch.queries[role.index] : scratch.fresh[role.part][role.index];
  *reinterpret_cast<wave::Chunk*>(
      row + wave::swizzled(role.query ? 0 : role.position, Vector::chunk())) = exact;
  if (role.query) return;

  const auto slab = [&](bool as_bf16) {
    return HeadSlabs<kHeadDim>(launch.kv, part, as_bf16, launch.model.kv_heads, item.slot,
                               item.kv_head)
        .at(launch.kv, role.position);
  };
  const bool compressed = part.type != kv::Type::kBf16;
  if (compressed) Vector::write(coded, part.type, scratch.fresh_slabs[role.part], role.position);
  if (!role.appends) return;
  if (compressed) Vector::write(coded, part.type, slab(false), role.position);
  if (!compressed || launch.kv.exact.exact(role.position / kPageTokens, role.position)) {
    write_exact<kHeadDim>(exact, slab(true), role.position);
  }
}

/// CodedTiles names the tiles in the order that this takes them.
template <int kHeadDim, class Tasks, class Stream>
LONGWAVE_DEVICE void attend(const Launch& launch, Tasks& tasks, Stream& stream,
                            CodedScratch<kHeadDim>& scratch) {
  const Task& task = tasks.task();
  const kv::Type key_type = kv_part(launch.kv, task.layer, kv::kKeys).type;
  const kv::Type value_type = kv_part(launch.kv, task.layer, kv::kValues).type;
  for (int index = task.first; index < launch.step.attention_items; index += task.count) {
    const AttentionItem item = attention_item(launch, index);
    if (index != task.first) Workgroup::barrier();
    prepare_inputs<kHeadDim>(launch, tasks, item, [&](const InputRole& role) {
      return [&, role,
              part = kv_part(launch.kv, task.layer, role.part)](const HeadSlice<kHeadDim>& slice) {
        place_coded(launch, item, part, slice.as_lane_chunk(), role, scratch);
      };
    });
    CodedAttention<kHeadDim> attention(item, scratch);
    Softmax<kHeadDim> softmax(item, scratch);
    for (int begin = item.begin; begin < item.end;) {
      const Round round = round_from(begin, item, launch.kv.exact);
      Workgroup::barrier();
      const QueryOperands<kHeadDim> queries(item, scratch);
      with_type(round.exact ? kv::Type::kBf16 : key_type, [&]<kv::Type kType>() {
        attention.template score<kType>(stream, begin, round.end, queries);
      });
      Workgroup::barrier();
      softmax.weigh(round.end - begin, launch.model.score_scale);
      Workgroup::barrier();
      attention.rescale();
      with_type(round.exact ? kv::Type::kBf16 : value_type, [&]<kv::Type kType>() {
        attention.template gather<kType>(stream, begin, round.end);
      });
      begin = round.end;
    }
    softmax.write_partial_weight(launch);
    attention.write(launch, value_type != kv::Type::kBf16);
  }
}

}  // namespace longwave::kernels
