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

  LONGWAVE_DEVICE void multiply(int unit, const Bf16* weights, const Bf16* input, int /*blocks*/,
                                int rows) {
    rows = reread(rows);
    const auto chunk_at = [&](int row, int chunk) {
      return weights + (wave() * kBlockRows + row) * kBlockCols + swizzled(row, chunk);
    };
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      if (strip * kBlockRows >= rows) break;
      const int row = strip * kBlockRows + lane() % 16;
      BlockProduct::Operand operand;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        operand.chunks[i] = *reinterpret_cast<const Chunk*>(input + row * kBlockCols +
                                                            swizzled(row, lane() / 16 + 4 * i));
      }
      BlockProduct::multiply(sums_[unit][strip], chunk_at, operand);
    }
  }

  template <class Visit>
  LONGWAVE_DEVICE void for_each(int unit, Visit visit) const {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      BlockProduct::Accumulator sums = sums_[0][strip];
#pragma unroll
      for (int other = 1; other < kUnits; ++other)
        sums = other == unit ? sums_[other][strip] : sums;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        visit(wave() * kBlockRows + lane() / 16 * 4 + i, strip * kBlockRows + lane() % 16, sums[i]);
      }
    }
  }

 private:
  static constexpr int kStrips = kWideRows / kBlockRows;
  static_assert(Workgroup::kTileValues == kWideRows * kBlockCols);

  BlockProduct::Accumulator sums_[kUnits][kStrips] = {};
};

}  // namespace longwave::wave
