// AMD CDNA: products of square tiles in a wave's registers, on MFMA.
#pragma once

#include <cstdint>

#include "longwave/wave/arch/cdna.hpp"

namespace longwave::wave {

/// The contract is MmaSyncTiles'. The instruction leaves its sums transposed, so it gets b first.
struct MfmaTiles {
  static constexpr int kSide = 16;
  static constexpr int kValues = 4;
  using Operand = Vec<uint32_t, kValues / 2>;

  static LONGWAVE_DEVICE int row(int /*i*/) { return Cdna::lane() % kSide; }
  static LONGWAVE_DEVICE int column(int i) { return Cdna::lane() / kSide * kValues + i; }

  static LONGWAVE_DEVICE void multiply(float (&c)[kValues], const Operand& a, const Operand& b) {
    using Floats = float __attribute__((ext_vector_type(kValues)));
    using Shorts = short __attribute__((ext_vector_type(kValues)));
    const Floats sums = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(
        bit_cast<Shorts>(b), bit_cast<Shorts>(a), Floats{c[0], c[1], c[2], c[3]}, 0, 0, 0);
#pragma unroll
    for (int i = 0; i < kValues; ++i) c[i] = sums[i];
  }
};

}  // namespace longwave::wave
