// Matrices with a row for every code of a format, and what each must mean by the format's
// definition.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "checkpoint/stored_matrix.hpp"

namespace longwave::test {

inline constexpr std::array kQuantisedFormats{WeightFormat::kFp8, WeightFormat::kInt8,
                                              WeightFormat::kInt4, WeightFormat::kFp4};

inline double e4m3_value(int code) {
  const int exponent = code >> 3 & 15;
  const double magnitude =
      exponent == 0 ? std::ldexp(code & 7, -9) : std::ldexp(8 + (code & 7), exponent - 10);
  return code >= 128 ? -magnitude : magnitude;
}

inline double e2m1_value(int code) {
  constexpr std::array kMagnitudes{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  return code >= 8 ? -kMagnitudes[code - 8] : kMagnitudes[code];
}

/// Each row is one code throughout. Integers come with several zero points, and FP4 with every
/// scale that NVFP4 has.
class EveryCode {
 public:
  static constexpr float kScale = -0.25F;

  EveryCode(WeightFormat format, int cols) : format_(format), cols_(cols) {
    for (int byte = 0; byte < 256; ++byte) {
      const bool nan = byte % 128 == 127;
      if (format == WeightFormat::kFp8 && !nan) add(byte, 0, e4m3_value(byte));
      if (format == WeightFormat::kInt4) add(byte % 16, byte / 16 - 8, byte % 16 - (byte >> 4));
      for (const int zero : {0, 77, 128, 255}) {
        if (format == WeightFormat::kInt8) add(byte, zero - 128, byte - zero);
      }
      for (int code = 0; format == WeightFormat::kFp4 && !nan && code < 16; ++code)
        add(code, byte, e2m1_value(code) * e4m3_value(byte));
    }
  }

  /// By row, with the scale.
  [[nodiscard]] const std::vector<double>& values() const { return values_; }

  /// It lives as long as this object.
  [[nodiscard]] Tensor tensor() const {
    const auto rows = static_cast<int>(values_.size());
    const StoredCodes codes{Packing::kRows, codes_.data(), std::ssize(codes_) / rows};
    const int groups = cols_ / 16;
    if (format_ == WeightFormat::kFp4) {
      return stored_fp4_matrix("every code", rows, cols_, codes,
                               {StoredScales::Type::kE4m3, {extras_.data(), groups, 1}}, kScale);
    }
    return stored_matrix({"every code", format_, rows, cols_, {}}, codes,
                         {StoredScales::Type::kF32, {reinterpret_cast<const std::byte*>(&kScale)}},
                         {Packing::kSignedRows, {extras_.data(), groups, 1}});
  }

 private:
  /// `extra` is a signed zero point or a fine scale.
  void add(int code, int extra, double level) {
    const bool nibbles = QuantisedBlock{format_}.code_bits() == 4;
    codes_.insert(codes_.end(), nibbles ? cols_ / 2 : cols_,
                  static_cast<std::byte>(nibbles ? code * 17 : code));
    extras_.insert(extras_.end(), cols_ / 16, static_cast<std::byte>(extra));
    values_.push_back(level * kScale);
  }

  WeightFormat format_;
  int cols_;
  std::vector<std::byte> codes_;
  std::vector<std::byte> extras_;
  std::vector<double> values_;
};

}  // namespace longwave::test
