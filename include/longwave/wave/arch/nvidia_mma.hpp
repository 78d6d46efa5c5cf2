// NVIDIA: mma.sync in 16x8x16, and side by side for any multiple of 8 columns.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../fragment.hpp"
#include "hopper_wgmma.hpp"
#include "nvidia.hpp"

namespace longwave::wave {

template <class T, int kN>
struct Mma<Nvidia, T, 16, kN, 16> {
 private:
  static_assert(std::is_same_v<T, F16> || std::is_same_v<T, Bf16>);
  static_assert(kN % 8 == 0);

  /// Of each eight columns, a lane has a pair in one row and the pair eight rows down.
  template <int kWidth>
  struct LayoutAC {
    static constexpr int kRows = 16;
    static constexpr int kColumns = kWidth;
    static LONGWAVE_DEVICE int row(int lane, int i) { return lane / 4 + i / 2 % 2 * 8; }
    static LONGWAVE_DEVICE int column(int lane, int i) { return i / 4 * 8 + lane % 4 * 2 + i % 2; }
  };

  struct LayoutB {
    static constexpr int kRows = 16;
    static constexpr int kColumns = kN;
    static LONGWAVE_DEVICE int row(int lane, int i) { return i / 2 % 2 * 8 + lane % 4 * 2 + i % 2; }
    static LONGWAVE_DEVICE int column(int lane, int i) { return i / 4 * 8 + lane / 4; }
  };

 public:
  using A = Fragment<Nvidia, T, LayoutAC<16>>;
  using B = Fragment<Nvidia, T, LayoutB>;
  using C = Fragment<Nvidia, float, LayoutAC<kN>>;

  static LONGWAVE_DEVICE void multiply(C& c, const A& a, const B& b) {
#define LONGWAVE_MMA(type)                                                                       \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                            \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"            \
               : "+f"(c.at[i]), "+f"(c.at[i + 1]), "+f"(c.at[i + 2]), "+f"(c.at[i + 3])          \
               : "r"(pair(a.at)), "r"(pair(a.at + 2)), "r"(pair(a.at + 4)), "r"(pair(a.at + 6)), \
                 "r"(pair(b.at + i)), "r"(pair(b.at + i + 2)))
#pragma unroll
    for (int i = 0; i < C::kValues; i += 4) {
      if constexpr (std::is_same_v<T, F16>) LONGWAVE_MMA("f16");
      if constexpr (std::is_same_v<T, Bf16>) LONGWAVE_MMA("bf16");
    }
#undef LONGWAVE_MMA
  }

 private:
  static LONGWAVE_DEVICE uint32_t pair(const T* values) {
    return values[0].bits | uint32_t{values[1].bits} << 16;
  }
};

}  // namespace longwave::wave
