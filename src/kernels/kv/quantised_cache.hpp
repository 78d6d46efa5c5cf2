// Where a compressed cache keeps things, and the tiles of it that attention streams.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/attention/attention_item.hpp"
#include "kernels/kv/kv_codec.hpp"

namespace longwave::kernels {

LONGWAVE_DEVICE KvPart kv_part(const KvPool& kv, int instance, int part) {
  return Arch::load_constant(kv.parts + 2 * instance + part);
}

/// The keys, or the values, of one sequence and KV head in one layer: as their type codes them, or
/// as bf16 in the pages that are exact.
template <int kHeadDim>
class HeadSlabs {
 public:
  HeadSlabs() = default;

  LONGWAVE_DEVICE HeadSlabs(const KvPool& kv, const KvPart& part, bool exact, int kv_heads,
                            int slot, int kv_head)
      : type_(exact ? kv::Type::kBf16 : part.type),
        in_ring_(type_ != part.type),
        vector_bytes_(kv::vector_bytes(type_, kHeadDim)),
        page_bytes_(kv_heads * kPageTokens * vector_bytes_),
        first_entry_(slot * (in_ring_ ? kv.exact.slot_pages() : kv.table_stride)),
        base_((in_ring_ ? part.exact : part.pages) + kv_head * kPageTokens * vector_bytes_) {}

  [[nodiscard]] LONGWAVE_DEVICE kv::Type type() const { return type_; }
  [[nodiscard]] LONGWAVE_DEVICE int vector_bytes() const { return vector_bytes_; }

  /// The slab that holds a position.
  [[nodiscard]] LONGWAVE_DEVICE std::byte* at(const KvPool& kv, uint32_t position) const {
    const int index = static_cast<int>(position / kPageTokens);
    const int64_t page = in_ring_ ? first_entry_ + kv.exact.place(index)
                                  : Arch::load_constant(kv.page_tables + first_entry_ + index);
    const int first = static_cast<int>(position % kPageTokens) & -kv::kSlabPositions;
    return Arch::global(base_ + page * page_bytes_ + first * vector_bytes_);
  }

  [[nodiscard]] LONGWAVE_DEVICE bool in_ring() const { return in_ring_; }

  /// The start of one of the sequence's pages, if they are not in the ring.
  [[nodiscard]] LONGWAVE_DEVICE std::byte* page(const KvPool& kv, uint32_t index) const {
    const auto page =
        static_cast<uint32_t>(Arch::load_constant(kv.page_tables + first_entry_ + index));
    return Arch::global(base_ + uint64_t{page} * static_cast<uint32_t>(page_bytes_));
  }

 private:
  kv::Type type_ = kv::Type::kBf16;
  bool in_ring_ = false;
  int vector_bytes_ = 0;
  int page_bytes_ = 0;
  int first_entry_ = 0;
  std::byte* base_ = nullptr;
};

/// Takes a head's vector from the model's terms to the cache's; a query goes as the keys do, but is
/// not centred.
template <int kHeadDim>
class CacheTerms {
 public:
  LONGWAVE_DEVICE CacheTerms(const KvPart& part, bool query, int kv_head)
      : rotates_(part.type != kv::Type::kBf16) {
    if (query || part.means == nullptr) return;
    mean_ = load<kv::kChunk>(part.means + kv_head * kHeadDim + Vector::chunk() * kv::kChunk);
  }

  /// Every lane of the wave must call.
  [[nodiscard]] LONGWAVE_DEVICE LaneChunk<kHeadDim> of(const wave::Chunk& values) const {
    auto vector = Vector::of(values);
#pragma unroll
    for (int i = 0; i < kv::kChunk; ++i) vector.values[i] -= mean_.at[i];
    vector.rotate(rotates_);
    return vector;
  }

 private:
  using Vector = LaneChunk<kHeadDim>;

  bool rotates_;
  Vec<float, kv::kChunk> mean_{};
};

/// A head's sink, less what the query's scores lose by the centring of the keys. Every lane of the
/// wave must call.
template <int kHeadDim>
LONGWAVE_DEVICE float centred_sink(const DeviceAttention& op, int instance, int head, int kv_head,
                                   const wave::Chunk& query) {
  using Vector = LaneChunk<kHeadDim>;
  const float* means = kv_part(op.kv, instance, kv::kKeys).means;
  float lost = 0;
  if (means != nullptr) {
    const auto mean = load<kv::kChunk>(means + kv_head * kHeadDim + Vector::chunk() * kv::kChunk);
    const Vector values = Vector::of(query);
#pragma unroll
    for (int i = 0; i < kv::kChunk; ++i) lost += values.values[i] * mean.at[i];
  }
  return Arch::global(op.sinks)[instance * op.heads + head] -
         op.score_scale * wave::reduce<Lanes, Vector::kLanes>(lost, wave::Sum{});
}

/// Writes this lane's chunk of a bf16 position into its slab.
template <int kHeadDim>
LONGWAVE_DEVICE void write_exact(const wave::Chunk& values, std::byte* slab, int position) {
  const int index = position % kv::kSlabPositions;
  store(reinterpret_cast<Bf16*>(slab) + index * kHeadDim +
            wave::swizzled(index, LaneChunk<kHeadDim>::chunk()),
        values);
}

/// Positions that attention takes together, and that are all exact or all not.
struct Round {
  int end;
  bool exact;
};

LONGWAVE_DEVICE Round round_from(int begin, const AttentionItem& item, const kv::ExactRule& rule) {
  const int page = begin / kPageTokens;
  const bool exact = rule.exact(page, item.position);
  int end = wave::min(begin + kRoundPositions, item.end);
  if (page < rule.first_recent(item.position)) {
    end =
        wave::min(end, (exact ? rule.first_pages : rule.first_recent(item.position)) * kPageTokens);
  }
  return {end, exact};
}

inline constexpr int kHalfTileBytes = sizeof(Workgroup::Tile) / 2;

/// The positions of one run of bytes: as much of a page as fits half a tile, and at least a slab.
constexpr int run_positions(int vector_bytes) {
  const int bytes = kPageTokens * vector_bytes;
  return kPageTokens / (bytes <= kHalfTileBytes ? 1 : bytes <= 2 * kHalfTileBytes ? 2 : 4);
}

/// Whether a slab is too long for that, and a tile holds only one.
constexpr bool fills_tile(int vector_bytes) {
  return kv::kSlabPositions * vector_bytes > kHalfTileBytes;
}

constexpr int tile_positions(int vector_bytes) {
  return fills_tile(vector_bytes) ? kv::kSlabPositions : 2 * run_positions(vector_bytes);
}

/// AttentionTiles for a compressed cache.
template <int kHeadDim>
class QuantisedTiles {
 public:
  LONGWAVE_DEVICE void open(const Task& task) {
    op_ = task.op;
    instance_ = task.instance;
    next_item_ = task.first;
    shares_ = task.count;
    begin_ = item_.end = position_ = end_ = 0;
    part_ = 1;
  }

  LONGWAVE_DEVICE bool next(const Launch& launch, wave::TileCopy& copy) {
    if (begin_ >= item_.end) {
      if (next_item_ >= launch.step.attention_items[op_]) return false;
      item_ = attention_item(launch, op_, next_item_);
      next_item_ += shares_;
      begin_ = item_.begin;
    }
    if (position_ >= end_) open_part(launch, part_ == 1 ? first_part(launch) : part_ + 1);
    copy.matrix = nullptr;
    const KvPool& pool = launch.model.attentions[op_].kv;
    // Such tiles are used up in a few hundred cycles, and one thread must keep ahead of that.
    if (run_ == kPageTokens && !slabs_.in_ring() && position_ + 2 * run_ <= copied_end_) {
      name_two_pages(pool, copy);
      position_ += 2 * run_;
    } else if (fills_tile(kv::vector_bytes(kv::Type::kBf16, kHeadDim)) &&
               fills_tile(slabs_.vector_bytes())) {
      name_one_slab(pool, copy);
      position_ += run_;
    } else {
      name_two_runs(pool, copy);
      position_ += 2 * run_;
    }
    if (position_ >= end_ && part_ == 1) begin_ = end_;
    return true;
  }

 private:
  /// -1 stands for the other half's keys.
  [[nodiscard]] LONGWAVE_DEVICE int first_part(const Launch& launch) const {
    return halved<kHeadDim>(launch.model.attentions[op_]) ? -1 : 0;
  }

  LONGWAVE_DEVICE void name_two_pages(const KvPool& kv, wave::TileCopy& copy) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      copy.runs[half] = slabs_.page(kv, static_cast<uint32_t>(position_) / kPageTokens + half);
      copy.run_bytes[half] = kPageTokens * slabs_.vector_bytes();
    }
  }

  LONGWAVE_DEVICE void name_two_runs(const KvPool& kv, wave::TileCopy& copy) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int first = position_ + half * run_;
      copy.runs[half] = slabs_.at(kv, wave::min(first, end_ - 1));
      copy.run_bytes[half] =
          wave::max(0, wave::min(run_, copied_end_ - first)) * slabs_.vector_bytes();
    }
  }

  LONGWAVE_DEVICE void name_one_slab(const KvPool& kv, wave::TileCopy& copy) const {
    const std::byte* slab = slabs_.at(kv, position_);
    const int bytes =
        wave::max(0, wave::min(run_, copied_end_ - position_)) * slabs_.vector_bytes();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      copy.runs[half] = slab + half * kHalfTileBytes;
      copy.run_bytes[half] =
          wave::max(0, wave::min(int{kHalfTileBytes}, bytes - half * kHalfTileBytes));
    }
  }

  LONGWAVE_DEVICE void open_part(const Launch& launch, int part) {
    const DeviceAttention& op = launch.model.attentions[op_];
    const Round round = round_from(begin_, item_, op.kv.exact);
    const int other = kHeadDim == kExtendedHeadDim && part < 0 ? 1 : 0;
    slabs_ = HeadSlabs<kHeadDim>(op.kv, kv_part(op.kv, instance_, part + other), round.exact,
                                 op.kv_heads, item_.slot, item_.kv_head ^ other);
    part_ = part;
    position_ = begin_;
    end_ = round.end;
    run_ = run_positions(slabs_.vector_bytes());
    copied_end_ = wave::min(item_.cached, end_);
    // A quantised slab interleaves its positions, so it comes whole. Those not yet cached go
    // unread.
    if (slabs_.type() != kv::Type::kBf16)
      copied_end_ = (copied_end_ + kv::kSlabPositions - 1) & -kv::kSlabPositions;
  }

  AttentionItem item_;
  HeadSlabs<kHeadDim> slabs_;
  int op_ = 0;
  int instance_ = 0;
  int next_item_ = 0;
  int shares_ = 0;
  int begin_ = 0;  // of the round, as is the end
  int end_ = 0;
  int copied_end_ = 0;
  int part_ = 0;
  int run_ = 0;
  int position_ = 0;
};

}  // namespace longwave::kernels
