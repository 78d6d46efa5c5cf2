// NVIDIA, from sm_80 on: a workgroup's GEMM of wide tiles with up to 64 rows of input, on mma.sync.
#pragma once

#include "kernels/arch/wide_halves.hpp"

namespace longwave::wave {

/// The contract is WgmmaGemm's.
class MmaSyncWideGemm : public WideHalves<2> {
 public:
  LONGWAVE_DEVICE explicit MmaSyncWideGemm(const BlockFormat& blocks) : blocks_(blocks) {}

  template <class Stream, class Input>
  LONGWAVE_DEVICE void multiply(int units, int rows, Stream& stream, const Input& input) {
    const InputReader input_reader(reread_lane());
    // With one step in a tile, whose slot is free as soon as its words are in registers.
    const auto take_steps = [&](const auto& reader, int block_bytes) {
#pragma unroll 1
      for (int step = 0; step < input.steps(); ++step) {
        BlockOperand weights[kUnits] = {};
#pragma unroll
        for (int unit = 0; unit < kUnits; ++unit) {
          if (unit > 0 && unit >= units) break;
          const auto words = reader.fetch(shared_address(stream.acquire()) +
                                          block_in_tile(input, step, 1) * block_bytes);
          stream.release();
          weights[unit] = reader.widen(words, [] {});
        }
        input_reader.multiply(sums_, weights, own_half(input.acquire(step), rows), units, rows,
                              [](int) {});
        input.release();
      }
    };
    // Its reader leaves registers for only one unit's weights.
    const auto take_deep_step = [&](int step, const auto& reader, auto fetch) {
      const Bf16* block = own_half(input.acquire(step), rows);
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        if (unit > 0 && unit >= units) break;
        const BlockOperand weights[1] = {reader.widen(fetch(unit), [] {})};
        input_reader.multiply(sums_ + unit, weights, block, 1, rows, [](int) {});
      }
      input.release();
    };
    if (blocks_.format == WeightFormat::kPacked) {
      constexpr int kBytes = sizeof(PackedBlock);
      take_steps(PackedReader(blocks_, first_block(1) * kBytes), kBytes);
    } else if (blocks_.format == WeightFormat::kBf16) {
      take_steps(Bf16Reader(blocks_, plain_block()), 0);
    } else {
      for_each_deep_step(blocks_, units, stream, input, take_deep_step);
    }
  }

  LONGWAVE_DEVICE void share(int first_row, int units, SharedSums& shared) const {
    const auto store = [&](int first) {
      store_sums(sums_, first, units, /*pairs_rows=*/true, shared);
    };
    first_row == 0 ? store(0) : store(kSharedRows / 2);
  }

 private:
  StripSums<kWideRows> sums_[kUnits] = {};
  BlockFormat blocks_;
};

}  // namespace longwave::wave
