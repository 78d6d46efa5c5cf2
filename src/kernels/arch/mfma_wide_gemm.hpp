// AMD CDNA: a workgroup's GEMM of wide tiles with up to 64 rows of input, on MFMA.
#pragma once

#include "abi/block_format.hpp"
#include "kernels/arch/lds_stream.hpp"
#include "kernels/arch/mfma_gemm.hpp"

namespace longwave::wave {

/// The contract is WgmmaGemm's. Each wave takes 16 weight rows of every unit.
class MfmaWideGemm : Cdna {
 public:
  static constexpr int kUnits = 4;
  static constexpr int kTerms = 1;
  static constexpr int kSharedRows = kBlockRows;
  using SharedSums = float[kUnits][kTerms][kSharedRows][kWideRows + kBankPadding];

  LONGWAVE_DEVICE explicit MfmaWideGemm(const BlockFormat& blocks)
      : spills_(blocks.spills),
        form_(static_cast<int>(blocks.format) | static_cast<int>(blocks.span) << 8) {}

  /// Scalar branches cost less here than a loop for each format and number of rows would.
  template <class Stream, class Input>
  LONGWAVE_DEVICE void multiply(int units, int rows, Stream& stream, const Input& input) {
#pragma unroll 1
    for (int step = 0; step < input.steps(); ++step) {
      const Bf16* tile = input.acquire(step);
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        if (unit > 0 && unit >= reread(units)) break;
        const MfmaGemm::Block a = weights_of(stream.acquire(unit));
        const int used_rows = reread(rows);
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip) {
          if (strip * kBlockRows >= used_rows) break;
          MfmaGemm::multiply(sums_[unit][strip], a,
                             bit_cast<MfmaGemm::Operand>(strip_of(tile, strip)));
        }
        stream.release();
      }
      input.release();
    }
  }

  LONGWAVE_DEVICE void share(int first_row, int /*units*/, SharedSums& shared) const {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      if (strip * kBlockRows != reread(first_row)) continue;
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        *reinterpret_cast<MfmaGemm::Accumulator*>(
            &shared[unit][0][lane() % 16][wave() * kBlockRows + lane() / 16 * 4]) =
            sums_[unit][strip];
      }
    }
  }

 private:
  static constexpr int kStrips = kWideRows / kBlockRows;
  static_assert(LdsWorkgroup::kTileValues == kWideRows * kBlockCols);

  static LONGWAVE_DEVICE MfmaGemm::Block strip_of(const Bf16* tile, int strip) {
    return MfmaGemm::read([&](int row, int chunk) {
      return tile + (strip * kBlockRows + row) * kBlockCols + swizzled(row, chunk);
    });
  }

  [[nodiscard]] LONGWAVE_DEVICE MfmaGemm::Block weights_of(const Bf16* tile) const {
    const int form = reread(form_);
    const auto format = static_cast<WeightFormat>(form & 0xFF);
    if (format == WeightFormat::kBf16) return strip_of(tile, wave());
    const std::byte* block = LdsWorkgroup::block_of(tile, wave(), 0);
    if (format == WeightFormat::kPacked)
      return MfmaGemm::read_packed(*reinterpret_cast<const PackedBlock*>(block))
          .widen<Cdna>(spills_);
    const QuantisedBlock layout{format, static_cast<ScaleSpan>(form >> 8)};
    return MfmaGemm::read_quantised(block, layout, lane()).widen(format);
  }

  MfmaGemm::Accumulator sums_[kUnits][kStrips] = {};
  const Spill* spills_;
  int form_;  // the format and the span, in one scalar register
};

}  // namespace longwave::wave
