// Prefill on a compressed cache. A chunk attends to its own rows as they are, and to earlier ones
// as its first row would in a decode step.
#pragma once

#include <cstdint>

#include "kernels/attention/flash_attention.hpp"
#include "kernels/kv/quantised_cache.hpp"
#include "kernels/prefill/prefill.hpp"

namespace longwave::kernels {

/// Every vector stays in `projected`, in the cache's terms, and keys and values are quantised.
template <int kHeadDim>
LONGWAVE_DEVICE void finish_quantised_qkv(const PrefillLaunch& launch) {
  using Vector = LaneChunk<kHeadDim>;
  for_each_head<kHeadDim>(launch, [&](const HeadSlice<kHeadDim>& slice, const PrefillHead& head) {
    const KvPart part = kv_part(launch.attention.kv, launch.instance, head.part);
    const Vector vector =
        CacheTerms<kHeadDim>(part, head.query, head.kv_head).of(slice.as_lane_chunk());
    const QuantisedChunk quantised = vector.encode(part.type);
    if (const DeviceAttention& op = launch.attention; op.sinks != nullptr) {
      const int own = head.query ? head.vector : 0;
      const float sink = centred_sink<kHeadDim>(op, launch.instance, own, own / op.group_heads,
                                                slice.as_lane_chunk());
      const int row = launch.first_row + Arch::workgroup();
      if (head.active && head.query) store(launch.sinks + row * op.heads + own, sink);
    }
    if (!head.active) return;
    store(head.projected + Vector::chunk() * kv::kChunk, vector.packed());
    if (head.query) return;
    std::byte* slab = HeadSlabs<kHeadDim>(launch.attention.kv, part, false,
                                          launch.attention.kv_heads, head.row.slot, head.kv_head)
                          .at(launch.attention.kv, head.row.position);
    if (part.type == kv::Type::kBf16) {
      write_exact<kHeadDim>(vector.packed(), slab, head.row.position);
    } else {
      Vector::write(quantised, part.type, slab, head.row.position);
    }
  });
}

/// Sums of compressed values come out rotated, as the values are.
template <int kHeadDim>
LONGWAVE_DEVICE void unrotate_attended(const PrefillLaunch& launch) {
  using Vector = LaneChunk<kHeadDim>;
  if (kv_part(launch.attention.kv, launch.instance, kv::kValues).type == kv::Type::kBf16) return;
  const int heads = launch.attention.heads;
  const int64_t row = launch.first_row + Arch::workgroup();
  for (int first = 0; first < heads; first += Workgroup::kThreads / Vector::kLanes) {
    const int head = first + Arch::thread() / Vector::kLanes;
    Bf16* chunk = launch.gated + (row * heads + head) * kHeadDim + Vector::chunk() * kv::kChunk;
    Vector vector{};
    if (head < heads) vector = Vector::of(wave::bit_cast<wave::Chunk>(load<kv::kChunk>(chunk)));
    vector.unrotate(true);
    if (head < heads) store(chunk, vector.packed());
  }
}

/// Keeps the rows that the sequence's next position will read as exact. It must follow attention,
/// which needs the exact pages that this overwrites.
template <int kHeadDim>
LONGWAVE_DEVICE void keep_exact_rows(const PrefillLaunch& launch) {
  using Vector = LaneChunk<kHeadDim>;
  const DeviceAttention& op = launch.attention;
  const int row = launch.first_row + Arch::workgroup();
  const Row entry = Arch::global(launch.rows)[row];
  const kv::ExactRule& rule = launch.attention.kv.exact;
  const int page = entry.position / kPageTokens;
  // The first position that no longer has this page among its recent ones.
  const int too_late = row + (page + rule.recent_pages) * kPageTokens - entry.position;
  const bool passed = too_late <= row || (too_late < launch.row_count &&
                                          Arch::global(launch.rows)[too_late].slot == entry.slot);
  if (page >= rule.first_pages && passed) return;

  const Bf16* keys = launch.fresh.keys + int64_t{row} * launch.fresh.stride;
  for (int vector = Arch::thread() / Vector::kLanes; vector < 2 * op.kv_heads;
       vector += Workgroup::kThreads / Vector::kLanes) {
    const KvPart part = kv_part(launch.attention.kv, launch.instance, vector / op.kv_heads);
    if (part.type == kv::Type::kBf16) continue;
    const HeadSlabs<kHeadDim> slabs(launch.attention.kv, part, true, op.kv_heads, entry.slot,
                                    vector % op.kv_heads);
    write_exact<kHeadDim>(wave::bit_cast<wave::Chunk>(load<kv::kChunk>(
                              keys + vector * kHeadDim + Vector::chunk() * kv::kChunk)),
                          slabs.at(launch.attention.kv, entry.position), entry.position);
  }
}

/// kHeads before attention, and kKeepExact after it.
template <int kHeadDim>
LONGWAVE_DEVICE void finish_quantised_row(const PrefillLaunch& launch) {
  if (launch.job == RowJob::kHeads) return finish_quantised_qkv<kHeadDim>(launch);
  unrotate_attended<kHeadDim>(launch);
  if (launch.fresh.keys != nullptr) keep_exact_rows<kHeadDim>(launch);
}

/// Gives flash attention its keys and values a row at a time, dequantised in registers.
template <int kHeadDim>
class QuantisedRows {
 public:
  LONGWAVE_DEVICE QuantisedRows(const QuantisedFlashLaunch& launch, const FlashTile& tile)
      : launch_(launch),
        kv_head_(tile.keys.head),
        skipped_(tile.skipped_keys),
        slot_(Arch::global(launch.flash.page_table_rows)[tile.sequence]) {
    const int32_t* starts = Arch::global(launch.flash.query_starts) + tile.sequence;
    first_row_ = starts[0];
    first_position_ =
        Arch::global(launch.flash.key_lengths)[tile.sequence] - (starts[1] - starts[0]);
  }

  /// Calls `take(chunk, values)` for each chunk of a key (part 0), a value, or the other half of
  /// the key (part 2).
  template <class Take>
  LONGWAVE_DEVICE void operator()(int any_part, int key, Take take) const {
    const int part = any_part & 1;
    const int kv_head = kv_head_ ^ any_part >> 1;
    const int position = skipped_ + key;
    const FlashLaunch& flash = launch_.flash;
    const kv::ExactRule& rule = launch_.kv.exact;
    const int page = position / kPageTokens;
    const bool in_chunk = position >= first_position_;
    const bool exact = in_chunk ? page < rule.first_pages || rule.recent_pages > 0
                                : rule.exact(page, first_position_);
    const bool own = in_chunk && exact;
    const HeadSlabs<kHeadDim> slabs(launch_.kv, kv_part(launch_.kv, launch_.instance, part), exact,
                                    flash.key.heads, slot_, kv_head);
    // A row of the chunk reads as the first of a bf16 slab, which is not swizzled.
    const auto* slab =
        own ? reinterpret_cast<const std::byte*>(launch_.fresh.keys +
                                                 int64_t{first_row_ + position - first_position_} *
                                                     launch_.fresh.stride +
                                                 (part * flash.key.heads + kv_head) * kHeadDim)
            : slabs.at(launch_.kv, position);
    with_type(slabs.type(), [&]<kv::Type kType>() {
      constexpr int kInFlight = kType == kv::Type::kBf16 || kType == kv::Type::kQ8 ? 4 : 8;
      const SlabRow<kType, kHeadDim> row(Arch::global(slab), own ? 0 : position);
#pragma unroll 1
      for (int first = 0; first < kHeadDim / kv::kChunk; first += kInFlight) {
        wave::Chunk chunks[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) chunks[i] = row(first + i);
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) take(first + i, chunks[i]);
      }
    });
  }

 private:
  const QuantisedFlashLaunch& launch_;
  int kv_head_;
  int skipped_;
  int slot_;
  int first_row_;
  int first_position_;
};

/// Every launched thread calls this.
template <int kHeadDim, class Core>
LONGWAVE_DEVICE void quantised_flash_attention(const QuantisedFlashLaunch& launch,
                                               typename Core::Shared& shared) {
  Core::run_on_rows(
      shared, launch.flash.query, launch.flash.key.heads,
      [&](const FlashTile& tile) { return QuantisedRows<kHeadDim>(launch, tile); },
      FlashTiles<Core::kQueries>(launch.flash),
      [&](auto& core, const FlashTile& tile) { attend_tile<Bf16>(launch.flash, core, tile); });
}

}  // namespace longwave::kernels
