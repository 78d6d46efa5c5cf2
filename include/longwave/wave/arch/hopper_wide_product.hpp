// NVIDIA Hopper: a workgroup's product of wide tiles with up to 64 rows of input, on wgmma.
#pragma once

#include "../tile.hpp"
#include "hopper_stream.hpp"
#include "hopper_wgmma.hpp"

namespace longwave::wave {

/// Holds the sums of kUnits weight tiles, each [kWideRows, kWideRows]. Every computing thread must
/// make each call. The workgroup's halves take alternate units, so they share no sums.
class Hopper::WideProduct {
 public:
  static constexpr int kUnits = 4;

  /// Adds weights x input^T over the first `blocks` of two wide tiles, and is done with both when
  /// it returns. `unit` must be a constant. Only the first `rows` of the input matter.
  LONGWAVE_DEVICE void multiply(int unit, const Bf16* weights, const Bf16* input, int blocks,
                                int rows) {
    if (!owns(unit)) return;
    auto& sums = sums_[unit / 2];
    const wgmma::Descriptor a(weights);
    const wgmma::Descriptor b(input);
    const auto multiply_blocks = [&](int count) {
      wgmma::pin(sums);
      wgmma::fence();
#pragma unroll
      for (int col = 0; col < count * kBlockCols; col += wgmma::kDepth) {
        const auto at = [&](int height) {
          return col / kBlockCols * height * kBlockCols + col % kBlockCols;
        };
        wgmma::multiply(Bf16{}, sums, a.advanced(at(kWideRows)), b.advanced(at(input_rows(rows))),
                        true);
      }
      wgmma::commit();
      wgmma::wait<0>();
      wgmma::pin(sums);
    };
    blocks == 1 ? multiply_blocks(1) : multiply_blocks(2);
  }

  /// Calls `visit(weight_row, input_row, sum)` for this thread's part of a unit.
  template <class Visit>
  LONGWAVE_DEVICE void for_each(int unit, Visit visit) const {
    if (!owns(unit)) return;
#pragma unroll
    for (int i = 0; i < kWideRows / 2; ++i) {
      visit(Sums::row(i), Sums::column(i), unit < 2 ? sums_[0].at[i] : sums_[1].at[i]);
    }
  }

 private:
  using Sums = wgmma::Accumulator<kWideRows>;
  static_assert(Workgroup::kTileValues == 2 * kWideRows * kBlockCols);

  [[nodiscard]] LONGWAVE_DEVICE bool owns(int unit) const { return unit % 2 == half_; }

  Sums sums_[kUnits / 2] = {};
  // Read from one lane, which tells the compiler that a wave does not diverge on it.
  int half_ = __shfl_sync(~0U, thread() / wgmma::kThreads, 0);
};

}  // namespace longwave::wave
