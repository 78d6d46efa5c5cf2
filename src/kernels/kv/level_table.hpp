// Dequantises turbo4 by a table in shared memory, a pair of values at a time. That has SlabRow's
// bits, and leaves the integer unit a fifth of the work.
#pragma once

#include <cstdint>

#include "kernels/kv/kv_codec.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

/// Whether a kernel has one, in the steps whose pacing lends it tiles.
template <int kHeadDim, Batch kBatch, bool kQuantised, class Chip = Arch>
inline constexpr bool kTabulates =
    requires { typename Chip::WordTable; } && table_tiles(kHeadDim, kBatch, kQuantised) > 0;

/// It is in the ring's last tiles, which scratch follows.
template <class AnyScratch, class Chip = Arch>
LONGWAVE_DEVICE auto& level_table(AnyScratch& scratch) {
  using Table = typename Chip::WordTable;
  static_assert(sizeof(Table) == table_tiles(64, Batch::kNarrow, true) * sizeof(Workgroup::Tile));
  return reinterpret_cast<Table*>(&scratch)[-1];
}

/// A byte's entry has the levels of its two nibbles. Every computing thread calls this, and a
/// barrier must follow.
template <class Table>
LONGWAVE_DEVICE void tabulate_levels(Table& table) {
  for (int entry = Arch::wave(); entry < Table::kEntries; entry += Workgroup::kWaves) {
    const uint32_t codes = entry % 16 | entry / 16 << 16;
    table.set(entry, SlabRow<kv::Type::kTurbo4, 64>::dequantise({{codes}}).at[0]);
  }
}

/// The contract is SlabRow's.
template <class Row, class Table>
class TabledRow {
 public:
  static constexpr bool kScaled = true;

  LONGWAVE_DEVICE TabledRow(const Row& row, const Table& table) : row_(row), table_(table) {}

  [[nodiscard]] LONGWAVE_DEVICE Bf16 scale() const { return row_.scale(); }

  [[nodiscard]] LONGWAVE_DEVICE wave::Chunk unscaled(int chunk) const {
    // Pair j is nibbles j and j + 4.
    const uint32_t codes = row_.words(chunk).at[0];
    const uint32_t even = interleave(codes, codes >> 12);
    const uint32_t odd = interleave(codes << 12, codes);
    return {{table_.at(even, 0), table_.at(odd, 2), table_.at(even, 1), table_.at(odd, 3)}};
  }

  [[nodiscard]] LONGWAVE_DEVICE Vec<wave::Chunk, 2> beside(const TabledRow& other,
                                                           int chunk) const {
    const uint32_t own = row_.words(chunk).at[0];
    const uint32_t others = other.row_.words(chunk).at[0];
    const uint32_t bytes[2] = {interleave(own, others << 4), interleave(own >> 4, others)};
    Vec<wave::Chunk, 2> pairs;
#pragma unroll
    for (int nibble = 0; nibble < 8; ++nibble)
      pairs.at[nibble / 4].at[nibble % 4] = table_.at(bytes[nibble % 2], nibble / 2);
    return pairs;
  }

 private:
  /// Each byte's low nibble from one, and its high nibble from the other.
  static LONGWAVE_DEVICE uint32_t interleave(uint32_t low, uint32_t high) {
    return Table::select_bits(0x0F0F0F0F, low, high);
  }

  Row row_;
  const Table& table_;
};

}  // namespace longwave::kernels
