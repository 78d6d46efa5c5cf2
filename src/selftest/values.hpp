// The host's side of the value types, and how a check fails.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <sstream>
#include <stdexcept>

#include "selftest/job.hpp"

namespace longwave::selftest {

/// Stored is what a kernel reads, and Wide what it computes in. encode() may cut bits off.
template <class T, ValueType kId>
struct Plain {
  using Stored = T;
  using Wide = T;
  static constexpr int kVariant = static_cast<int>(kId);
  static constexpr double kRounding = 0;
  static Stored encode(Wide x) { return x; }
  static Wide decode(Stored x) { return x; }
};

struct Brain {
  using Stored = uint16_t;
  using Wide = float;
  static constexpr int kVariant = static_cast<int>(ValueType::kBf16);
  static constexpr double kRounding = 0x1p-8;
  static Stored encode(float x) { return std::bit_cast<uint32_t>(x) >> 16; }
  static float decode(Stored x) { return std::bit_cast<float>(uint32_t{x} << 16); }
};

/// A half's bits, moved into a float's places, are the value times 2^-112.
struct Half {
  using Stored = uint16_t;
  using Wide = float;
  static constexpr int kVariant = static_cast<int>(ValueType::kF16);
  static constexpr double kRounding = 0x1p-11;
  static Stored encode(float x) {
    const auto bits = std::bit_cast<uint32_t>(x * 0x1p-112F);
    return (bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff);
  }
  static float decode(Stored x) {
    const uint32_t beyond_finite = (x & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
    return std::bit_cast<float>((x & 0x8000U) << 16 | (x & 0x7fffU) << 13 | beyond_finite) *
           0x1p112F;
  }
};

using Single = Plain<float, ValueType::kF32>;

inline constexpr const char* kTypeNames[] = {"f32", "f64", "i32", "i64", "f16", "bf16"};

template <class T, class... Words>
[[noreturn]] void fail(T got, T expected, const Words&... where) {
  std::ostringstream message;
  message.precision(17);
  (message << ... << where) << ": got " << +got << ", expected " << +expected;
  throw std::runtime_error(message.str());
}

template <class T, class... Words>
void expect(T got, std::type_identity_t<T> expected, const Words&... where) {
  if (got != expected && !(std::isnan(got) && std::isnan(expected))) fail(got, expected, where...);
}

}  // namespace longwave::selftest
