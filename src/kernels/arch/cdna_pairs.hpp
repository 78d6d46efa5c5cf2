// AMD CDNA: arithmetic on two bf16 values in one word, which it can do only in fp32.
#pragma once

#include <cstdint>

#include "longwave/wave/arch/cdna.hpp"

namespace longwave::wave {

/// The contract is HopperPairs'.
struct CdnaPairs : Cdna {
  static LONGWAVE_DEVICE uint32_t splice(uint32_t word, uint32_t mask, uint32_t rest) {
    return (word & mask) | rest;
  }

  static LONGWAVE_DEVICE uint32_t sum(uint32_t a, uint32_t b) {
    return cut(low(a) + low(b), high(a) + high(b));
  }
  static LONGWAVE_DEVICE uint32_t product(uint32_t a, uint32_t b) {
    return cut(low(a) * low(b), high(a) * high(b));
  }

  static LONGWAVE_DEVICE uint32_t bytes_less(uint32_t word, int half, uint32_t byte) {
    const auto difference = [&](int index) {
      return static_cast<float>(word >> 8 * index & 0xFF) - static_cast<float>(byte);
    };
    return cut(difference(2 * half), difference(2 * half + 1));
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
