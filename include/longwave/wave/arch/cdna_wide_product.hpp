// AMD CDNA: a workgroup's product of wide tiles with up to 64 rows of input, on MFMA.
#pragma once

#include "../tile.hpp"
#include "cdna_product.hpp"
#include "cdna_stream.hpp"

namespace longwave::wave {

/// The contract is Hopper::WideProduct's. Each wave takes 16 weight rows of every unit.
class Cdna::WideProduct {
 public:
  static constexpr int kUnits = 4;
  static constexpr int kTerms = 1;

  LONGWAVE_DEVICE WideProduct(bool packed, const Spill* spills)
      : spills_(spills), packed_(packed ? 1 : 0) {}

  LONGWAVE_DEVICE void multiply(int unit, const Bf16* weights, const Bf16* input, int /*blocks*/,
                                int rows) {
    rows = reread(rows);
    const BlockProduct::Operand a =
        reread(packed_) != 0
            ? BlockProduct::widen(Workgroup::packed_block(weights, wave()), spills_)
            : operand_of(weights, wave());
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      if (strip * kBlockRows >= rows) break;
      const BlockProduct::Operand b = operand_of(input, strip);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        BlockProduct::multiply_chunks(sums_[unit][strip], a.chunks[i], b.chunks[i]);
      }
    }
  }

  LONGWAVE_DEVICE void finish() const {}

  template <class Visit>
  LONGWAVE_DEVICE void take_unit(Visit visit) {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      const BlockProduct::Accumulator sums = sums_[0][strip];
#pragma unroll
      for (int unit = 1; unit < kUnits; ++unit) sums_[unit - 1][strip] = sums_[unit][strip];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        visit(0, wave() * kBlockRows + lane() / 16 * 4 + i, strip * kBlockRows + lane() % 16,
              sums[i]);
      }
    }
  }

 private:
  static constexpr int kStrips = kWideRows / kBlockRows;
  static_assert(Workgroup::kTileValues == kWideRows * kBlockCols);

  static LONGWAVE_DEVICE BlockProduct::Operand operand_of(const Bf16* tile, int strip) {
    const int row = strip * kBlockRows + lane() % 16;
    const Bf16* values = tile + row * kBlockCols;
    return {{chunk_of(values + swizzled(row, lane() / 16)),
             chunk_of(values + swizzled(row, lane() / 16 + 4))}};
  }

  BlockProduct::Accumulator sums_[kUnits][kStrips] = {};
  const Spill* spills_;
  int packed_;
};

}  // namespace longwave::wave
