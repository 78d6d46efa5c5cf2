// NVIDIA Hopper: a workgroup's product of wide tiles with up to 64 rows of input, on wgmma.
#pragma once

#include "../tile.hpp"
#include "hopper_operand.hpp"
#include "hopper_stream.hpp"
#include "hopper_wgmma.hpp"

namespace longwave::wave {

/// Holds the sums of kUnits weight tiles, each [kWideRows, kWideRows]. Every computing thread must
/// make each call. Each half of the workgroup takes one of a tile's two blocks, which keeps both
/// busy however few the units.
class Hopper::WideProduct {
 public:
  static constexpr int kUnits = 3;
  /// A sum comes in this many terms, for the caller to add.
  static constexpr int kTerms = 2;

  /// Whether the weights are packed changes no bit of a sum.
  LONGWAVE_DEVICE WideProduct(bool packed, const Spill* spills)
      : reader_(packed, spills,
                packed ? (strip() * kTerms + half_) * sizeof(PackedBlock)
                       : (half_ * kWideRows + strip() * kBlockRows) * kBlockCols * sizeof(Bf16)) {
#pragma unroll
    for (Sums& sums : sums_) wgmma::pin(sums);
  }

  /// Adds weights x input^T over the first `blocks` of two wide tiles. When it returns it is done
  /// with the weights, and with any earlier input. `unit` must be a constant. Only the first `rows`
  /// of the input matter.
  LONGWAVE_DEVICE void multiply(int unit, const Bf16* weights, const Bf16* input, int blocks,
                                int rows) {
    if (half_ >= blocks) return wgmma::wait<0>();
    reader_.read(shared_address(weights), [] { wgmma::wait<0>(); })
        .start(sums_[unit], wgmma::Descriptor(input + half_ * input_rows(rows) * kBlockCols));
  }

  /// Follows the last multiply(), and is done with its input.
  LONGWAVE_DEVICE void finish() {
    wgmma::wait<0>();
#pragma unroll
    for (Sums& sums : sums_) wgmma::pin(sums);
  }

  /// Calls `visit(term, weight_row, input_row, sum)` for this thread's part of the first unit that
  /// has not been taken yet.
  template <class Visit>
  LONGWAVE_DEVICE void take_unit(Visit visit) {
#pragma unroll
    for (int i = 0; i < kWideRows / 2; ++i) {
      visit(half_, strip() * kBlockRows + reader_.row(i), Sums::column(i), sums_[0].at[i]);
    }
#pragma unroll
    for (int unit = 1; unit < kUnits; ++unit) sums_[unit - 1] = sums_[unit];
  }

 private:
  using Sums = wgmma::Accumulator<kWideRows>;
  static_assert(Workgroup::kTileValues == kTerms * kWideRows * kBlockCols);

  static LONGWAVE_DEVICE int strip() { return wave() % wgmma::kWaves; }

  Sums sums_[kUnits] = {};
  // Read from one lane, which tells the compiler that a wave does not diverge on it.
  int half_ = __shfl_sync(~0U, thread() / wgmma::kThreads, 0);
  wgmma::BlockReader reader_;
};

}  // namespace longwave::wave
