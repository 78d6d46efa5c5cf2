// The floats of eight and four bits that quantised weights are made of, held as their codes.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace longwave {

/// A sign, an exponent and a mantissa, with subnormals and no infinity.
template <int kExponentBits, int kMantissaBits, uint8_t kLargestCode>
struct SmallFloat {
  static constexpr uint8_t kSign = 1 << (kExponentBits + kMantissaBits);
  static constexpr uint8_t kLargest = kLargestCode;

  static constexpr bool is_nan(uint8_t code) { return (code & (kSign - 1)) > kLargest; }

  /// `code` is no NaN.
  static constexpr float decode(uint8_t code) {
    const int32_t rest = code & (kSign - 1);
    const float magnitude = rest < kLeastNormal ? static_cast<float>(rest) * kStep
                                                : std::bit_cast<float>((rest + kRebias) << kShift);
    return (code & kSign) != 0 ? -magnitude : magnitude;
  }

  /// Rounds a finite value to nearest even, and saturates.
  static constexpr uint8_t encode(float value) {
    // Beside this, a float's last bit is worth what a subnormal's is.
    constexpr float kAnchor = kStep * 0x1p23F;
    const int32_t rest = std::bit_cast<int32_t>(value) & INT32_MAX;
    const int32_t subnormal = std::bit_cast<int32_t>(std::bit_cast<float>(rest) + kAnchor) -
                              std::bit_cast<int32_t>(kAnchor);
    const int32_t normal =
        ((rest + (1 << (kShift - 1)) - 1 + (rest >> kShift & 1)) >> kShift) - kRebias;
    const int32_t code = normal < kLeastNormal ? subnormal : std::min<int32_t>(normal, kLargest);
    const int32_t sign = std::bit_cast<int32_t>(value) >> 31 & kSign;
    return static_cast<uint8_t>(code | sign);
  }

 private:
  static constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  static constexpr int kShift = 23 - kMantissaBits;
  static constexpr int32_t kRebias = (127 - kBias) << kMantissaBits;
  static constexpr int32_t kLeastNormal = 1 << kMantissaBits;
  static constexpr float kStep = 1.0F / (1 << (kBias - 1 + kMantissaBits));
};

using E4m3 = SmallFloat<4, 3, 0x7E>;
using E2m1 = SmallFloat<2, 1, 7>;

}  // namespace longwave
