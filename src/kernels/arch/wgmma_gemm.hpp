// NVIDIA Hopper: a workgroup's GEMM of wide tiles with up to 64 rows of input, on wgmma.
#pragma once

#include "kernels/arch/wide_halves.hpp"
#include "longwave/wave/arch/hopper_wgmma.hpp"

namespace longwave::wave {

/// Holds the sums of kUnits weight tiles, each [kWideRows, kWideRows]. Every computing thread must
/// make each call.
class WgmmaGemm : public WideHalves<3> {
 public:
  /// Packing changes no bit of a sum.
  LONGWAVE_DEVICE explicit WgmmaGemm(const BlockFormat& blocks) : blocks_(blocks) { pin(); }

  /// Adds weights x input^T, for the first `units` and an input of which only the first `rows`
  /// matter. The weights come from `stream`, and the input's wide tiles from `input`: it has
  /// `acquire(step)`, which gives one, `release()`, `steps()`, and `blocks(step)`, how many of a
  /// tile's blocks are within the matrix.
  template <class Stream, class Input>
  LONGWAVE_DEVICE void multiply(int units, int rows, Stream& stream, const Input& input) {
    // The assembler keeps 16 registers apart for each loop that gives wgmma an operand in them, and
    // has room for three.
    if (blocks_.format == WeightFormat::kPacked) {
      rows <= kSharedRows ? multiply_packed<kSharedRows>(units, rows, stream, input)
                          : multiply_packed<kWideRows>(units, rows, stream, input);
    } else if (blocks_.format == WeightFormat::kBf16) {
      multiply_plain(units, rows, stream, input);
    } else {
      multiply_quantised(units, rows, stream, input);
    }
    pin();
  }

  /// Stores the sums of the first `units` for input rows [first_row, first_row + kSharedRows).
  LONGWAVE_DEVICE void share(int first_row, int units, SharedSums& shared) const {
    const bool pairs_rows = blocks_.format != WeightFormat::kBf16;
    const auto store = [&](int first) { store_sums(sums_, first, units, pairs_rows, shared); };
    first_row == 0 ? store(0) : store(kSharedRows / 2);
  }

 private:
  using Sums = wgmma::Accumulator<kWideRows>;

  [[nodiscard]] LONGWAVE_DEVICE wgmma::Descriptor operand_of(const Bf16* tile, int rows) const {
    return wgmma::Descriptor(own_half(tile, rows)).uniform();
  }

  LONGWAVE_DEVICE void pin() {
#pragma unroll
    for (Sums& sums : sums_) wgmma::pin(sums);
  }

  /// The instruction reads both operands from shared memory.
  template <class Stream, class Input>
  LONGWAVE_DEVICE void multiply_plain(int units, int rows, Stream& stream, const Input& input) {
#pragma unroll 1
    for (int step = 0; step < input.steps(); ++step) {
      const wgmma::Descriptor tile = operand_of(input.acquire(step), rows);
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        if (unit > 0 && unit >= units) break;
        const wgmma::Descriptor weights = operand_of(stream.acquire(), kWideRows);
        wgmma::fence();
#pragma unroll
        for (int col = 0; col < kBlockCols; col += wgmma::kDepth)
          wgmma::multiply(Bf16{}, sums_[unit], weights.advanced(col), tile.advanced(col), true);
        wgmma::commit();
        wgmma::wait<0>();
        stream.release();
      }
      input.release();
    }
  }

  template <int kRows, class Stream, class Input>
  LONGWAVE_DEVICE void multiply_packed(int units, int rows, Stream& stream, const Input& input) {
    constexpr int kBytes = sizeof(PackedBlock);
    const PackedReader reader(blocks_, first_block(1) * kBytes);
#pragma unroll 1
    for (int step = 0; step < input.steps(); ++step) {
      const wgmma::Descriptor tile = operand_of(input.acquire(step), rows);
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        if (unit > 0 && unit >= units) break;
        const int offset = block_in_tile(input, step, 1) * kBytes;
        reader
            .widen(reader.fetch(shared_address(stream.acquire()) + offset),
                   [] { wgmma::wait<0>(); })
            .template start<kRows>(sums_[unit], tile);
        stream.release();
        if (unit == 0 && step > 0) input.release();
      }
    }
    wgmma::wait<0>();
    input.release();
  }

  template <class Stream, class Input>
  LONGWAVE_DEVICE void multiply_quantised(int units, int rows, Stream& stream, const Input& input) {
    for_each_deep_step(
        blocks_, units, stream, input, [&](int step, const auto& reader, auto fetch) {
          auto words = fetch(0);
          const wgmma::Descriptor tile = operand_of(input.acquire(step), rows);
#pragma unroll
          for (int unit = 0; unit < kUnits; ++unit) {
            if (unit > 0 && unit >= units) break;
            const auto between = [&] {
              if (unit + 1 < kUnits && unit + 1 < units) words = fetch(unit + 1);
              wgmma::wait<0>();
            };
            reader.widen(words, between).template start<kWideRows>(sums_[unit], tile);
            if (unit == 0 && step > 0) input.release();
          }
        });
    wgmma::wait<0>();
    input.release();
  }

  Sums sums_[kUnits] = {};
  BlockFormat blocks_;
};

}  // namespace longwave::wave
