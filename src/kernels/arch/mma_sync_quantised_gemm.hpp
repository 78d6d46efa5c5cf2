// NVIDIA: a workgroup's GEMM of quantised wide tiles with up to 32 rows of input, on mma.sync. Its
// sums are at hand to be scaled, as wgmma's are not. That takes half the instructions that scaling
// the weights does, and rounds none of them.
#pragma once

#include "kernels/arch/mma_sync_gemm.hpp"
#include "kernels/arch/wide_halves.hpp"

namespace longwave::wave {

/// The contract is WgmmaGemm's.
template <int kUnits>
class MmaSyncQuantisedGemm : public WideHalves<kUnits> {
 public:
  static constexpr int kMostRows = InputReader::kRows;

  LONGWAVE_DEVICE explicit MmaSyncQuantisedGemm(const BlockFormat& blocks)
      : layout_{blocks.format, blocks.span} {}

  template <class Stream, class Input>
  LONGWAVE_DEVICE void multiply(int units, int rows, Stream& stream, const Input& input) {
    const InputReader reader(Nvidia::reread_lane());
    with_quantised_format(layout_.format, [&](auto format) {
      const auto take_step = [&](int step, const auto& /*reader*/, auto fetch) {
        Words next = fetch(0);
        const Bf16* own = this->own_half(input.acquire(step), rows);
        const InputReader::Half block[2] = {reader.fetch(own, 0, 0), reader.fetch(own, 0, 1)};
#pragma unroll
        for (int unit = 0; unit < kUnits; ++unit) {
          if (unit > 0 && unit >= units) break;
          const Words weights = next;
          if (unit + 1 < kUnits) next = fetch(unit + 1);
          add<format>(sums_[unit], weights, block);
          if (unit == 0) input.release();
        }
      };
      this->for_each_deep_step({format, layout_.span}, units, stream, input, take_step);
    });
  }

  LONGWAVE_DEVICE void share(int /*first_row*/, int units,
                             typename WideHalves<kUnits>::SharedSums& shared) const {
    this->store_sums(sums_, 0, units, /*pairs_rows=*/true, shared);
  }

 private:
  using Sums = StripSums<kMostRows>;
  using Words = QuantisedReader::Words;
  static constexpr int kGroups = InputReader::kGroups;

  template <WeightFormat kFormat>
  static LONGWAVE_DEVICE void add(Sums& sums, const Words& weights,
                                  const InputReader::Half (&block)[2]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float unscaled[kGroups][4] = {};
#pragma unroll
      for (int word = 0; word < 4; word += 2) {
        Chunk levels;
#pragma unroll
        for (int i = 0; i < 4; ++i)
          levels.at[i] = weights.level<kFormat>(i % 2, half, word + i / 2);
#pragma unroll
        for (int group = 0; group < kGroups; ++group) {
          const Chunk& input = block[half].at[group];
          MmaSyncGemm::mma(unscaled[group], levels, input.at[word], input.at[word + 1]);
        }
      }
#pragma unroll
      for (int i = 0; i < 4 * kGroups; ++i) {
        const float scale = scale_of(kFormat, weights.scales[half].at[i / 2 % 2]);
        sums.at[i] = __builtin_fmaf(unscaled[i / 4][i % 4], scale, sums.at[i]);
      }
    }
  }

  Sums sums_[kUnits] = {};
  QuantisedBlock layout_;
};

}  // namespace longwave::wave
