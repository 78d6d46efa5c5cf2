// NVIDIA: arithmetic on two bf16 values in one word, subnormal ones too.
#pragma once

#include <cstdint>

#include "longwave/wave/arch/nvidia.hpp"

namespace longwave::wave {

struct NvidiaPairs : Nvidia {
  /// Each rounds to nearest even, once.
  static LONGWAVE_DEVICE uint32_t fma(uint32_t a, uint32_t b, uint32_t c) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
  }
  static LONGWAVE_DEVICE uint32_t product(uint32_t a, uint32_t b) {
#if LONGWAVE_SM90
    asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
#else
    constexpr uint32_t kNegativeZeros = 0x80008000;
    return fma(a, b, kNegativeZeros);
#endif
  }

  /// Multiplies pairs by an fp32 value, as the sum of two bf16 ones. Only the smaller product is
  /// rounded before the result is.
  class Scale {
   public:
    LONGWAVE_DEVICE explicit Scale(float scale) : large_(top_half_twice(scale)) {
      const float rest = scale - bit_cast<float>(bit_cast<uint32_t>(scale) & 0xFFFF0000);
      small_ = pack_bf16(rest, rest);
    }

    [[nodiscard]] LONGWAVE_DEVICE uint32_t times(uint32_t pair) const {
      return fma(pair, large_, product(pair, small_));
    }

   private:
    static LONGWAVE_DEVICE uint32_t top_half_twice(float value) {
      return __byte_perm(bit_cast<uint32_t>(value), 0, 0x3232);
    }

    uint32_t large_;
    uint32_t small_;
  };
};

}  // namespace longwave::wave
