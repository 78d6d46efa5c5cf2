// NVIDIA: how a workgroup divides a wide GEMM. Each half takes one of a step's two blocks, which
// keeps both busy however few the units, and each of its waves takes a strip.
#pragma once

#include "abi/block_format.hpp"
#include "kernels/arch/block_operand.hpp"
#include "kernels/arch/producer_workgroup.hpp"

namespace longwave::wave {

template <int kHeldUnits>
class WideHalves : protected Nvidia {
 public:
  static constexpr int kUnits = kHeldUnits;
  /// A sum comes in this many terms, for the caller to add.
  static constexpr int kTerms = 2;
  static constexpr int kSharedRows = kWideRows / 2;
  /// [unit][term][input row][weight row], with padding that staggers the banks.
  using SharedSums = float[kUnits][kTerms][kSharedRows][kWideRows + kBankPadding];

 protected:
  static_assert(ProducerWorkgroup::kTileValues == kTerms * kWideRows * kBlockCols);

  static LONGWAVE_DEVICE int strip() { return wave() % wgmma::kWaves; }

  /// This half's block of a plain tile of so many rows.
  [[nodiscard]] LONGWAVE_DEVICE const Bf16* own_half(const Bf16* tile, int rows) const {
    return tile + half_ * input_rows(rows) * kBlockCols;
  }

  /// This wave's, in bytes, in a plain tile of weights.
  [[nodiscard]] LONGWAVE_DEVICE int plain_block() const {
    return (half_ * kWideRows + strip() * kBlockRows) * kBlockCols * sizeof(Bf16);
  }

  /// This wave's first block in a tile of blocks.
  [[nodiscard]] LONGWAVE_DEVICE int first_block(int depth) const {
    return strip() * depth * kTerms + half_;
  }

  /// How far a step's block is from that. Past the matrix, the input is filled with zeros, so the
  /// other half's weights will do.
  template <class Input>
  [[nodiscard]] LONGWAVE_DEVICE int block_in_tile(const Input& input, int step, int depth) const {
    return (step & (depth - 1)) * kTerms - (half_ >= input.blocks(step) ? 1 : 0);
  }

  /// A deep tile lasts several steps, so the units' tiles are held together. Calls
  /// `take_step(step, reader, fetch)`, where `fetch(unit)` reads a unit's block.
  template <class Stream, class Input, class TakeStep>
  LONGWAVE_DEVICE void for_each_deep_step(const BlockFormat& blocks, int units, Stream& stream,
                                          const Input& input, TakeStep take_step) const {
    const int depth = tile_depth(blocks.format);
    const int bytes = blocks.bytes();
    const QuantisedReader reader(blocks, first_block(depth) * bytes);
#pragma unroll 1
    for (int step = 0; step < input.steps();) {
      const HeldTiles<kUnits> held = stream.template acquire_several<kUnits>(units);
      uint32_t tiles[kUnits];
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) tiles[unit] = shared_address(held.at[unit]);
#pragma unroll 1
      for (const int end = wave::min(step + depth, input.steps()); step < end; ++step) {
        const int offset = block_in_tile(input, step, depth) * bytes;
        take_step(step, reader, [&](int unit) { return reader.fetch(tiles[unit] + offset); });
      }
      stream.release_several(units);
    }
  }

  /// Stores kSharedRows of the first `units`, from a lane's value `first`.
  template <class Sums>
  LONGWAVE_DEVICE void store_sums(const Sums (&sums)[kUnits], int first, int units, bool pairs_rows,
                                  SharedSums& shared) const {
    const int row = strip() * kBlockRows + lane() / 4 * (pairs_rows ? 2 : 1);
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      if (unit >= units) break;
#pragma unroll
      for (int i = 0; i < kSharedRows / 4; ++i) {
        const int own = i / 2 * 4 + i % 2;
        float* top = &shared[unit][half_][Sums::column(own)][row];
        const Vec<float, 2> pair{{sums[unit].at[first + own], sums[unit].at[first + own + 2]}};
        if (pairs_rows) {
          *reinterpret_cast<Vec<float, 2>*>(top) = pair;
        } else {
          top[0] = pair.at[0];
          top[kBlockRows / 2] = pair.at[1];
        }
      }
    }
  }

 private:
  int half_ = uniform(thread() / wgmma::kThreads);
};

}  // namespace longwave::wave
