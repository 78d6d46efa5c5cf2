// NVIDIA: reductions and scans. One redux instruction replaces five shuffles wherever the
// values can be put as 32-bit integers.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../operators.hpp"
#include "nvidia.hpp"

namespace longwave::wave::detail {

template <>
struct Lanes<Nvidia> {
  using Mask = uint32_t;

  static LONGWAVE_DEVICE Mask ballot(bool vote) { return __ballot_sync(kAll, vote); }
  static LONGWAVE_DEVICE int count(Mask mask) { return __popc(mask); }

  template <int kLanes>
  static LONGWAVE_DEVICE int shuffle(int word, int source) {
    return __shfl_sync(kAll, word, source, kLanes);
  }

  static LONGWAVE_DEVICE float widen(F16 x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
  }
  static LONGWAVE_DEVICE F16 to_f16(float x) {
    F16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(x));
    return half;
  }

  template <int kLanes, class T, class Op>
  static LONGWAVE_DEVICE T reduce(T x, Op op) {
    constexpr bool kWhole = kLanes == Nvidia::kWaveSize;
    if constexpr (kWhole && std::is_floating_point_v<T> && kOrders<Op>) {
      return by_keys(x, op, [&](auto key) { return redux(key, op); });
    } else if constexpr (kWhole && std::is_integral_v<T> &&
                         (kOrders<Op> || std::is_same_v<Op, Sum>)) {
      return redux(x, op);
    } else {
#pragma unroll
      for (int step = 1; step < kLanes; step *= 2) {
        x = op(x, move_words(x, x, [&](int word, int) { return Nvidia::shuffle_xor(word, step); }));
      }
      return x;
    }
  }

  template <int kLanes, class T, class Op>
  static LONGWAVE_DEVICE T reduce_to_last(T x, Op op) {
    return reduce<kLanes>(x, op);
  }

  template <int kLanes, class T, class Op>
  static LONGWAVE_DEVICE T inclusive_scan(T x, Op op) {
#pragma unroll
    for (int step = 1; step < kLanes; step *= 2) {
      if constexpr (std::is_integral_v<T> && sizeof(T) == 4 && std::is_same_v<Op, Sum>) {
        // The compiler would spend a select on this, not predicate the add.
        asm volatile(
            "{ .reg .pred p; .reg .b32 before; shfl.sync.up.b32 before|p, %0, %1, %2, -1;"
            "  @p add.s32 %0, before, %0; }"
            : "+r"(x)
            : "r"(step), "n"((Nvidia::kWaveSize - kLanes) << 8));
      } else {
        int has_source = 0;
        const T before = shuffle_up<kLanes>(x, step, has_source);
        // A lane with no source gets its own value back, which changes no maximum.
        if (kOrders<Op> || has_source != 0) x = op(before, x);
      }
    }
    return x;
  }

  /// Each lane gets the value of the one before; the first of a group gets `first`.
  template <int kLanes, class T>
  static LONGWAVE_DEVICE T shift_up(T x, T first) {
    int has_source = 0;
    const T moved = shuffle_up<kLanes>(x, 1, has_source);
    return has_source != 0 ? moved : first;
  }

 private:
  static constexpr unsigned kAll = ~0U;

  template <int kLanes, class T>
  static LONGWAVE_DEVICE T shuffle_up(T x, int step, int& has_source) {
    return move_words(x, x, [&](int word, int) {
      asm volatile("{ .reg .pred p; shfl.sync.up.b32 %0|p, %0, %2, %3, -1; selp.s32 %1, 1, 0, p; }"
                   : "+r"(word), "=r"(has_source)
                   : "r"(step), "n"((Nvidia::kWaveSize - kLanes) << 8));
      return word;
    });
  }

  template <class T, class Op>
  static LONGWAVE_DEVICE T redux(T x, Op op) {
    if constexpr (sizeof(T) == 8 && kOrders<Op>) {
      // The best high word, then the best low word among the lanes that have it.
      using High = std::conditional_t<std::is_signed_v<T>, int32_t, uint32_t>;
      const auto own = static_cast<High>(x >> 32);
      const High high = redux(own, op);
      const uint32_t out_of_it = Op::template kIdentity<uint32_t>;
      const uint32_t low = redux(own == high ? static_cast<uint32_t>(x) : out_of_it, op);
      return static_cast<T>(static_cast<uint64_t>(high) << 32 | low);
    } else if constexpr (sizeof(T) == 8) {
      // Two pieces of 16 bits have room for their carries; the top word needs none.
      const auto bits = static_cast<uint64_t>(x);
      const auto sum = [&](uint64_t piece) -> uint64_t {
        return redux(static_cast<uint32_t>(piece), op);
      };
      return static_cast<T>(sum(bits & 0xffff) + (sum(bits >> 16 & 0xffff) << 16) +
                            (sum(bits >> 32) << 32));
    } else if constexpr (std::is_same_v<Op, Max>) {
      return __reduce_max_sync(kAll, x);
    } else if constexpr (std::is_same_v<Op, Min>) {
      return __reduce_min_sync(kAll, x);
    } else {
      return __reduce_add_sync(kAll, x);
    }
  }
};

}  // namespace longwave::wave::detail
