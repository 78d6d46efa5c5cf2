// The vector layer with no library: the compiler's own 16-byte vectors, which every target has.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <numbers>

#include "checkpoint/float16.hpp"
#include "devices/cpu/kernels/kernels.hpp"

namespace longwave::cpu::plain {
namespace {

using Floats [[gnu::vector_size(16)]] = float;
using Words [[gnu::vector_size(16)]] = uint32_t;
using Halves [[gnu::vector_size(16)]] = uint16_t;
using Pairs [[gnu::vector_size(16)]] = uint64_t;

constexpr int kLanes = 4;
constexpr int kRegisters = 16;

Floats splat(float value) { return Floats{value, value, value, value}; }
void store(Floats values, float* to) { std::memcpy(to, &values, sizeof(values)); }
float first_lane(Floats values) { return values[0]; }
Floats mul_add(Floats a, Floats b, Floats c) { return a * b + c; }
Floats at_least(Floats x, Floats floor) { return x < floor ? floor : x; }
Floats low_bits_as_exponent(Floats x) {
  return std::bit_cast<Floats>(std::bit_cast<Words>(x) << 23);
}
float sum_of_lanes(Floats x) { return (x[0] + x[2]) + (x[1] + x[3]); }
float max_of_lanes(Floats x) { return std::max({x[0], x[1], x[2], x[3]}); }

void store_sums(Floats a, Floats b, Floats c, Floats d, float* to) {
  store(Floats{sum_of_lanes(a), sum_of_lanes(b), sum_of_lanes(c), sum_of_lanes(d)}, to);
}

/// Four 16-bit values, each in the upper half of its lane.
Words load_upper_halves(const std::byte* from) {
  uint64_t bits = 0;
  std::memcpy(&bits, from, sizeof(bits));
  const auto halves = std::bit_cast<Halves>(Pairs{bits, 0});
#ifdef __clang__
  return std::bit_cast<Words>(__builtin_shufflevector(Halves{}, halves, 0, 8, 1, 9, 2, 10, 3, 11));
#else
  return std::bit_cast<Words>(
      __builtin_shuffle(Halves{}, halves, Halves{0, 8, 1, 9, 2, 10, 3, 11}));
#endif
}

template <DType kType>
Floats load_as(const std::byte* from) {
  if constexpr (kType == DType::kF32) {
    Floats values;
    std::memcpy(&values, from, sizeof(values));
    return values;
  } else if constexpr (kType == DType::kBf16) {
    return std::bit_cast<Floats>(load_upper_halves(from));
  } else {
    // Multiplying by 2^112 moves the exponent's bias, and normalises subnormals too.
    const Words bits = load_upper_halves(from);
    const Floats magnitude = std::bit_cast<Floats>((bits & 0x7FFF0000U) >> 3) * 0x1p112F;
    const Words not_finite = std::bit_cast<Words>(magnitude >= 0x1p16F) & 0x7F800000U;
    return std::bit_cast<Floats>(std::bit_cast<Words>(magnitude) | not_finite |
                                 (bits & 0x80000000U));
  }
}

using Ints [[gnu::vector_size(16)]] = int32_t;

Ints splat_int(int32_t value) { return Ints{value, value, value, value}; }
Ints load_ints(const std::byte* from) { return std::bit_cast<Ints>(load_as<DType::kF32>(from)); }
Ints load_unsigned_bytes(const std::byte* from) {
  using Bytes [[gnu::vector_size(4)]] = uint8_t;
  Bytes bytes;
  std::memcpy(&bytes, from, sizeof(bytes));
  return __builtin_convertvector(bytes, Ints);
}
Ints shift_left(Ints x, int bits) { return std::bit_cast<Ints>(std::bit_cast<Words>(x) << bits); }
Ints shift_right(Ints x, int bits) { return x >> bits; }
Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
Floats as_floats(Ints x) { return std::bit_cast<Floats>(x); }

Floats load_e4m3_as_f16(const std::byte* from) {
  const Ints bits = shift_left(load_unsigned_bytes(from), 24) >> 4;
  return as_floats(bits & (INT32_MIN | 0x07F00000)) * 0x1p112F;
}

Ints look_up_bytes(const int8_t* table, Ints indices) {
  auto bytes = std::bit_cast<std::array<uint8_t, sizeof(Ints)>>(indices);
  for (uint8_t& byte : bytes) byte = table[byte];
  return std::bit_cast<Ints>(bytes);
}

}  // namespace
}  // namespace longwave::cpu::plain

#define LONGWAVE_TARGET plain
#include "devices/cpu/kernels/kernels-inl.hpp"

namespace longwave::cpu {

Kernels plain_kernels() { return plain::make_kernels("portable"); }

}  // namespace longwave::cpu
