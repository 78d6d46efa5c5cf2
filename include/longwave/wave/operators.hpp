// What reductions and scans combine values with.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "types.hpp"

namespace longwave::wave {

/// Integers wrap around.
struct Sum {
  template <class T>
  static constexpr T kIdentity = 0;

  template <class T>
  LONGWAVE_DEVICE T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      using Unsigned = std::make_unsigned_t<T>;
      return static_cast<T>(static_cast<Unsigned>(a) + static_cast<Unsigned>(b));
    } else {
      return a + b;
    }
  }
};

/// Max and Min skip NaNs. Of NaNs alone they give a NaN or the identity.
struct Max {
  template <class T>
  static constexpr T kIdentity =
      std::is_integral_v<T> ? std::numeric_limits<T>::min() : -std::numeric_limits<T>::infinity();

  template <class T>
  LONGWAVE_DEVICE T operator()(T a, T b) const {
    return wave::max(a, b);
  }
  LONGWAVE_DEVICE float operator()(float a, float b) const { return __builtin_fmaxf(a, b); }
  LONGWAVE_DEVICE double operator()(double a, double b) const { return __builtin_fmax(a, b); }
};

struct Min {
  template <class T>
  static constexpr T kIdentity =
      std::is_integral_v<T> ? std::numeric_limits<T>::max() : std::numeric_limits<T>::infinity();

  template <class T>
  LONGWAVE_DEVICE T operator()(T a, T b) const {
    return wave::min(a, b);
  }
  LONGWAVE_DEVICE float operator()(float a, float b) const { return __builtin_fminf(a, b); }
  LONGWAVE_DEVICE double operator()(double a, double b) const { return __builtin_fmin(a, b); }
};

/// The type that values of T are combined in.
template <class T>
using Widened = std::conditional_t<std::is_same_v<T, F16> || std::is_same_v<T, Bf16>, float, T>;

/// Who must see a thread's stores.
enum class Scope { kWorkgroup, kDevice, kSystem };

namespace detail {

/// Each architecture specialises these.
template <class Arch>
struct Lanes;
template <class Arch>
struct Ordering;

template <class Op>
inline constexpr bool kOrders = std::is_same_v<Op, Max> || std::is_same_v<Op, Min>;

/// Applies `move` to each 32-bit word of `x`, with the same word of `other`.
template <class T, class Move>
LONGWAVE_DEVICE T move_words(T x, T other, Move move) {
  static_assert(sizeof(T) % 4 == 0, "lanes exchange whole 32-bit words");
  struct Words {
    int at[sizeof(T) / 4];
  };
  Words words = bit_cast<Words>(x);
  const Words others = bit_cast<Words>(other);
#pragma unroll
  for (unsigned i = 0; i < sizeof(T) / 4; ++i) words.at[i] = move(words.at[i], others.at[i]);
  return bit_cast<T>(words);
}

/// Runs a Max or Min of floats on integers that sort alike, for which hardware has faster ways.
template <class T, class Op, class OnKeys>
LONGWAVE_DEVICE T by_keys(T x, Op op, OnKeys on_keys) {
  using Key = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  const auto flip = [](Key bits) {
    return bits ^ (bits >> (8 * sizeof(T) - 1) & Min::kIdentity<Key>);
  };
  const T number = op(x, T{Op::template kIdentity<T>});
  return bit_cast<T>(flip(on_keys(flip(bit_cast<Key>(number)))));
}

}  // namespace detail
}  // namespace longwave::wave
