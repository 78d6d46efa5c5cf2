// AMD CDNA: MFMA in 16x16x16 and 32x32x8, and twice as deep, which gfx950 does in one instruction.
#pragma once

#include <type_traits>

#include "../fragment.hpp"
#include "cdna.hpp"

namespace longwave::wave {

template <class T, int kSize, int kK>
struct Mma<Cdna, T, kSize, kSize, kK> {
 private:
  static constexpr int kGroups = Cdna::kWaveSize / kSize;
  static constexpr int kDepth = kK / kGroups;  // of one lane
  static constexpr bool kHalf = std::is_same_v<T, F16>;
  static_assert(kHalf || std::is_same_v<T, Bf16>);
  static_assert((kSize == 16 || kSize == 32) && (kK == 4 * kGroups || kK == 8 * kGroups),
                "the shapes are 16x16x16, 16x16x32, 32x32x8 and 32x32x16");

  struct LayoutA {
    static constexpr int kRows = kSize;
    static constexpr int kColumns = kK;
    static LONGWAVE_DEVICE int row(int lane, int /*i*/) { return lane % kSize; }
    static LONGWAVE_DEVICE int column(int lane, int i) { return lane / kSize * kDepth + i; }
  };

  struct LayoutB {
    static constexpr int kRows = kK;
    static constexpr int kColumns = kSize;
    static LONGWAVE_DEVICE int row(int lane, int i) { return LayoutA::column(lane, i); }
    static LONGWAVE_DEVICE int column(int lane, int i) { return LayoutA::row(lane, i); }
  };

  struct LayoutC {
    static constexpr int kRows = kSize;
    static constexpr int kColumns = kSize;
    static LONGWAVE_DEVICE int row(int lane, int i) {
      return 4 * (i / 4 * kGroups + lane / kSize) + i % 4;
    }
    static LONGWAVE_DEVICE int column(int lane, int /*i*/) { return lane % kSize; }
  };

 public:
  using A = Fragment<Cdna, T, LayoutA>;
  using B = Fragment<Cdna, T, LayoutB>;
  using C = Fragment<Cdna, float, LayoutC>;

  static LONGWAVE_DEVICE void multiply(C& c, const A& a, const B& b) {
#ifdef __gfx950__
    constexpr int kStep = kDepth;
#else
    constexpr int kStep = 4;
#endif
    using Short = std::conditional_t<kStep == 4, short, __bf16>;
    using Part = std::conditional_t<kHalf, _Float16, Short> __attribute__((ext_vector_type(kStep)));
    using Sums = float __attribute__((ext_vector_type(C::kValues)));
    using Parts = Vec<Part, kDepth / kStep>;
    Sums sums = bit_cast<Sums>(c);
#pragma unroll
    for (int i = 0; i < kDepth / kStep; ++i) {
      sums = mfma<kStep>(bit_cast<Parts>(a).at[i], bit_cast<Parts>(b).at[i], sums);
    }
    c = bit_cast<C>(sums);
  }

 private:
  template <int kStep, class Part, class Sums>
  static LONGWAVE_DEVICE Sums mfma(Part a, Part b, Sums c) {
#define LONGWAVE_MFMA(size, step, half, name)                    \
  if constexpr (kSize == size && kStep == step && kHalf == half) \
  return __builtin_amdgcn_mfma_f32_##name(a, b, c, 0, 0, 0)
    LONGWAVE_MFMA(16, 4, true, 16x16x16f16);
    LONGWAVE_MFMA(16, 4, false, 16x16x16bf16_1k);
    LONGWAVE_MFMA(32, 4, true, 32x32x8f16);
    LONGWAVE_MFMA(32, 4, false, 32x32x8bf16_1k);
#ifdef __gfx950__
    LONGWAVE_MFMA(16, 8, true, 16x16x32_f16);
    LONGWAVE_MFMA(16, 8, false, 16x16x32_bf16);
    LONGWAVE_MFMA(32, 8, true, 32x32x16_f16);
    LONGWAVE_MFMA(32, 8, false, 32x32x16_bf16);
#endif
#undef LONGWAVE_MFMA
  }
};

}  // namespace longwave::wave
