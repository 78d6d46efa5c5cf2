// Plain C++ that both compilers build. Clang picks AMD's instructions for it by its own reading of
// the ISA, so agreement with the host checks the emulator against that reading.
#pragma once

#include <cstdint>

#ifdef __HIP__
#define LONGWAVE_BOTH __attribute__((device, always_inline)) inline
#else
#define LONGWAVE_BOTH inline
#endif

namespace longwave::emu {

inline constexpr int kMaxResults = 320;

struct Results {
  uint64_t* next;

  template <class... T>
  LONGWAVE_BOTH void add(T... values) {
    ((*next++ = bits(values)), ...);
  }

  template <class T>
  static LONGWAVE_BOTH uint64_t bits(T value) {
    uint64_t word = 0;
    if (value == value) __builtin_memcpy(&word, &value, sizeof(T));  // NOLINT: NaNs count as one
    return word;
  }
};

template <class T, class Unsigned>
LONGWAVE_BOTH void integers(Results& out, T a, T b, T c) {
  constexpr unsigned kBits = 8 * sizeof(T);
  const auto x = static_cast<Unsigned>(a);
  const auto y = static_cast<Unsigned>(b);
  const unsigned shift = y % kBits;
  const T divisor = b == 0 || b == static_cast<T>(-1) ? 3 : b;
  const T least = a < b ? a : b;
  out.add(T(x + y), T(x - y), T(uint64_t{x} * y + c), T(a / divisor), T(a % divisor), T(a / 7),
          T(x << shift), T(a >> shift), T(x << shift | x >> (kBits - shift) % kBits),
          T((a & b) | (~a & c)), T(a ^ b ^ c), T(least < c ? least : c), T(a > b ? a : b),
          T(x > y ? x - y : 0), T(a >> 3 & 15), a <= b, static_cast<float>(a),
          static_cast<double>(a), __builtin_popcountll(x), __builtin_clzll(x | 1),
          __builtin_ctzll(x | 128));
}

template <class T>
LONGWAVE_BOTH void reals(Results& out, T a, T b, T c) {
  out.add(T(a + b), T(a - b), T(a * b), T(a / b), T(-a * 2), a < b ? a : c, a >= b, a != c,
          static_cast<float>(a), a > -1000 && a < 1000 ? static_cast<int>(a) : 0);
}

LONGWAVE_BOTH void evaluate(Results out, uint64_t a, uint64_t b, uint64_t c) {
  integers<int8_t, uint8_t>(out, a, b, c);
  integers<uint8_t, uint8_t>(out, a >> 8, b >> 16, c);
  integers<int16_t, uint16_t>(out, a, b >> 16, c);
  integers<uint16_t, uint16_t>(out, a >> 16, b, c);
  integers<int32_t, uint32_t>(out, a, b, c);
  integers<uint32_t, uint32_t>(out, a, b, c);
  integers<int64_t, uint64_t>(out, a, b, c);
  integers<uint64_t, uint64_t>(out, a, b, c);
  const auto half = [](uint64_t x) {
    return __builtin_bit_cast(_Float16, static_cast<uint16_t>(x));
  };
  const auto single = [](uint64_t x) {
    return __builtin_bit_cast(float, static_cast<uint32_t>(x));
  };
  const auto twice = [](uint64_t x) { return __builtin_bit_cast(double, x); };
  reals(out, half(a), half(b >> 16), half(c));
  reals(out, single(a), single(b), single(c));
  reals(out, twice(a), twice(b), twice(c));
  out.add(__builtin_fmaf(single(a), single(b), -single(c)),
          __builtin_fma(twice(a), twice(b), twice(c)),
          __builtin_fmaf(half(a), half(b >> 16), single(c)), __builtin_floorf(single(a)),
          __builtin_rintf(single(a)), __builtin_trunc(twice(a)), __builtin_sqrtf(single(a)),
          __builtin_isfinite(single(a)) != 0, static_cast<_Float16>(single(a)),
          __builtin_bswap64(a), static_cast<uint64_t>(__uint128_t{a} * b >> 64));
  // An index known only at run time puts the array in scratch memory.
  uint32_t table[80];
  for (uint32_t i = 0; i < 80; ++i) table[i] = i * static_cast<uint32_t>(a);
  table[b % 80] = 1;
  out.add(table[c % 80]);
}

}  // namespace longwave::emu
