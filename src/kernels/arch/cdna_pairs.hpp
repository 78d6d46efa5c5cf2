// AMD CDNA: arithmetic on two bf16 values in one word, which it can do only in fp32.
#pragma once

#include <cstdint>

#include "longwave/wave/arch/cdna.hpp"

namespace longwave::wave {

/// The contract is NvidiaPairs'.
struct CdnaPairs : Cdna {
  static LONGWAVE_DEVICE uint32_t fma(uint32_t a, uint32_t b, uint32_t c) {
    return cut(__builtin_fmaf(low(a), low(b), low(c)), __builtin_fmaf(high(a), high(b), high(c)));
  }
  static LONGWAVE_DEVICE uint32_t product(uint32_t a, uint32_t b) {
    return cut(low(a) * low(b), high(a) * high(b));
  }

  class Scale {
   public:
    LONGWAVE_DEVICE explicit Scale(float scale) : scale_(scale) {}

    [[nodiscard]] LONGWAVE_DEVICE uint32_t times(uint32_t pair) const {
      return pack_bf16(low(pair) * scale_, high(pair) * scale_);
    }

   private:
    float scale_;
  };

 private:
  static LONGWAVE_DEVICE float low(uint32_t pair) { return bit_cast<float>(pair << 16); }
  static LONGWAVE_DEVICE float high(uint32_t pair) { return bit_cast<float>(pair & 0xFFFF0000); }
  static LONGWAVE_DEVICE uint32_t cut(float low, float high) {
    return __builtin_amdgcn_perm(bit_cast<uint32_t>(high), bit_cast<uint32_t>(low), 0x07060302);
  }
};

}  // namespace longwave::wave
