// NVIDIA Hopper: a workgroup's GEMM of wide tiles with up to 64 rows of input, on wgmma.
#pragma once

#include "abi/block_format.hpp"
#include "kernels/arch/tma_stream.hpp"
#include "kernels/arch/wgmma_operand.hpp"
#include "longwave/wave/arch/hopper_wgmma.hpp"

namespace longwave::wave {

/// Holds the sums of kUnits weight tiles, each [kWideRows, kWideRows]. Every computing thread must
/// make each call. Each half of the workgroup takes one of a tile's two blocks, which keeps both
/// busy however few the units.
class WgmmaGemm : Hopper {
 public:
  static constexpr int kUnits = 3;
  /// A sum comes in this many terms, for the caller to add.
  static constexpr int kTerms = 2;
  static constexpr int kSharedRows = kWideRows / 2;
  /// [unit][term][input row][weight row], with padding that staggers the banks.
  using SharedSums = float[kUnits][kTerms][kSharedRows][kWideRows + kBankPadding];

  /// Packing changes no bit of a sum.
  LONGWAVE_DEVICE explicit WgmmaGemm(const BlockFormat& blocks) : blocks_(blocks) { pin(); }

  /// Adds weights x input^T, for the first `units` and an input of which only the first `rows`
  /// matter. The weights come from `stream`, and the input's wide tiles from `input`: it has
  /// `acquire(step)`, which gives one, `release()`, `steps()`, and `blocks(step)`, how many of a
  /// tile's blocks are within the matrix.
  template <class Stream, class Input>
  LONGWAVE_DEVICE void multiply(int units, int rows, Stream& stream, const Input& input) {
    // The assembler keeps 16 registers apart for each loop's operand, and has room
    // for three.
    if (blocks_.format == WeightFormat::kPacked) {
      const BlockFormat packed{WeightFormat::kPacked, {}, blocks_.spills};
      rows <= kSharedRows
          ? multiply_blocks<wgmma::PackedReader, kSharedRows>(packed, units, rows, stream, input)
          : multiply_blocks<wgmma::PackedReader, kWideRows>(packed, units, rows, stream, input);
    } else if (blocks_.format == WeightFormat::kBf16) {
      multiply_plain(units, rows, stream, input);
    } else {
      multiply_blocks<wgmma::QuantisedReader, kWideRows>(blocks_, units, rows, stream, input);
    }
    pin();
  }

  /// Stores the sums of the first `units` for input rows [first_row, first_row + kSharedRows).
  LONGWAVE_DEVICE void share(int first_row, int units, SharedSums& shared) const {
    const bool pairs_rows = blocks_.format != WeightFormat::kBf16;
    const int row = strip() * kBlockRows + lane() / 4 * (pairs_rows ? 2 : 1);
    const auto store = [&](int first) {
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        if (unit >= units) break;
#pragma unroll
        for (int i = 0; i < kSharedRows / 4; ++i) {
          const int own = i / 2 * 4 + i % 2;
          float* top = &shared[unit][half_][Sums::column(own)][row];
          const Vec<float, 2> pair{{sums_[unit].at[first + own], sums_[unit].at[first + own + 2]}};
          if (pairs_rows) {
            *reinterpret_cast<Vec<float, 2>*>(top) = pair;
          } else {
            top[0] = pair.at[0];
            top[kBlockRows / 2] = pair.at[1];
          }
        }
      }
    };
    first_row == 0 ? store(0) : store(kSharedRows / 2);
  }

 private:
  using Sums = wgmma::Accumulator<kWideRows>;
  static_assert(TmaWorkgroup::kTileValues == kTerms * kWideRows * kBlockCols);

  static LONGWAVE_DEVICE int strip() { return wave() % wgmma::kWaves; }

  [[nodiscard]] LONGWAVE_DEVICE wgmma::Descriptor own_half(const Bf16* tile, int rows) const {
    return wgmma::Descriptor(tile + half_ * input_rows(rows) * kBlockCols).uniform();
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
      const wgmma::Descriptor tile = own_half(input.acquire(step), rows);
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        if (unit > 0 && unit >= units) break;
        const wgmma::Descriptor weights = own_half(stream.acquire(), kWideRows);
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

  /// A wave has only one other to hide its waits, so it waits for all the units' tiles together,
  /// and reads each unit while it widens the one before.
  template <class Reader, int kRows, class Stream, class Input>
  LONGWAVE_DEVICE void multiply_blocks(const BlockFormat& blocks, int units, int rows,
                                       Stream& stream, const Input& input) {
    const int depth = tile_depth(blocks.format);
    const int bytes = blocks.bytes();
    const Reader reader(blocks, (strip() * depth * kTerms + half_) * bytes);
    uint32_t tiles[kUnits] = {};
#pragma unroll 1
    for (int step = 0; step < input.steps(); ++step) {
      const int place = step & (depth - 1);
      if (place == 0) {
        const HeldTiles<kUnits> held = stream.template acquire_several<kUnits>(units);
#pragma unroll
        for (int unit = 0; unit < kUnits; ++unit) tiles[unit] = shared_address(held.at[unit]);
      }
      // Past the matrix, TMA fills the input with zeros, so the other half's weights will do.
      const uint32_t offset = (place * kTerms - (half_ >= input.blocks(step))) * bytes;
      auto words = reader.fetch(tiles[0] + offset);
      const wgmma::Descriptor tile = own_half(input.acquire(step), rows);
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        if (unit > 0 && unit >= units) break;
        const auto between = [&] {
          if (unit + 1 < kUnits && unit + 1 < units) words = reader.fetch(tiles[unit + 1] + offset);
          wgmma::wait<0>();
        };
        reader.widen(words, between).template start<kRows>(sums_[unit], tile);
        if (unit == 0 && step > 0) input.release();
      }
      if (place + 1 == depth || step + 1 == input.steps()) stream.release_several(units);
    }
    wgmma::wait<0>();
    input.release();
  }

  Sums sums_[kUnits] = {};
  int half_ = uniform(thread() / wgmma::kThreads);
  BlockFormat blocks_;
};

}  // namespace longwave::wave
