// The vector layer over Highway, which compiles this file once for each instruction set.
#include <algorithm>
#include <array>
#include <limits>
#include <numbers>

#include "checkpoint/float16.hpp"
#include "devices/cpu/kernels/kernels.hpp"

// The kernels keep vectors in arrays, which rules out SVE and RVV, and below AVX2 the plain ones
// are as good. Later variants of these three add nothing that the kernels use.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/kernels/highway.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#if HWY_TARGET & (HWY_AVX3 | HWY_AVX2 | HWY_NEON)
HWY_BEFORE_NAMESPACE();
namespace longwave::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Floats = hn::Vec<Tag>;

constexpr int kLanes = hn::MaxLanes(Tag());
constexpr int kRegisters = HWY_TARGET == HWY_AVX2 ? 16 : 32;

HWY_INLINE Floats splat(float value) { return hn::Set(Tag(), value); }
HWY_INLINE void store(Floats values, float* to) { hn::StoreU(values, Tag(), to); }
HWY_INLINE float first_lane(Floats values) { return hn::GetLane(values); }
HWY_INLINE Floats mul_add(Floats a, Floats b, Floats c) { return hn::MulAdd(a, b, c); }
HWY_INLINE Floats at_least(Floats x, Floats floor) {
  return hn::IfThenElse(hn::Lt(x, floor), floor, x);
}
HWY_INLINE Floats low_bits_as_exponent(Floats x) {
  return hn::BitCast(Tag(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Tag>(), x)));
}
HWY_INLINE float sum_of_lanes(Floats x) { return hn::GetLane(hn::SumOfLanes(Tag(), x)); }
HWY_INLINE float max_of_lanes(Floats x) { return hn::GetLane(hn::MaxOfLanes(Tag(), x)); }

template <class Lanes>
HWY_INLINE hn::Vec<Lanes> load_bytes(Lanes lanes, const std::byte* from) {
  const hn::Repartition<uint8_t, Lanes> bytes;
  return hn::BitCast(lanes, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from)));
}

template <DType kType>
HWY_INLINE Floats load_as(const std::byte* from) {
  if constexpr (kType == DType::kF32) {
    return load_bytes(Tag(), from);
  } else {
    using Half = std::conditional_t<kType == DType::kBf16, hwy::bfloat16_t, hwy::float16_t>;
    return hn::PromoteTo(Tag(), load_bytes(hn::Rebind<Half, Tag>(), from));
  }
}

using IntTag = hn::RebindToSigned<Tag>;
using Ints = hn::Vec<IntTag>;

HWY_INLINE Ints splat_int(int32_t value) { return hn::Set(IntTag(), value); }
HWY_INLINE Ints load_ints(const std::byte* from) { return load_bytes(IntTag(), from); }
HWY_INLINE Ints load_unsigned_bytes(const std::byte* from) {
  return hn::PromoteTo(IntTag(), load_bytes(hn::Rebind<uint8_t, Tag>(), from));
}
HWY_INLINE Ints shift_left(Ints x, int bits) { return bits == 0 ? x : hn::ShiftLeftSame(x, bits); }
HWY_INLINE Ints shift_right(Ints x, int bits) {
  return bits == 0 ? x : hn::ShiftRightSame(x, bits);
}
HWY_INLINE Floats to_floats(Ints x) { return hn::ConvertTo(Tag(), x); }
HWY_INLINE Floats as_floats(Ints x) { return hn::BitCast(Tag(), x); }

/// The f16 conversion takes subnormals at full speed, which Intel's multipliers do not.
HWY_INLINE Floats load_e4m3_as_f16(const std::byte* from) {
  const hn::Rebind<int16_t, Tag> halves;
  const auto codes = hn::PromoteTo(halves, load_bytes(hn::Rebind<int8_t, Tag>(), from));
  const auto bits = hn::ShiftLeft<7>(codes) & hn::Set(halves, ~0x4000);
  return hn::PromoteTo(Tag(), hn::BitCast(hn::Rebind<hwy::float16_t, Tag>(), bits));
}

HWY_INLINE Ints look_up_bytes(const int8_t* table, Ints indices) {
  return hn::TableLookupBytes(hn::LoadDup128(hn::Repartition<int8_t, Tag>(), table), indices);
}

HWY_INLINE Floats add_interleaved(Floats a, Floats b) {
  return hn::InterleaveLower(Tag(), a, b) + hn::InterleaveUpper(Tag(), a, b);
}

template <class Lanes>
HWY_INLINE void store_folded(Lanes lanes, hn::Vec<Lanes> values, float* to) {
  if constexpr (hn::MaxLanes(Lanes()) == 4) {
    hn::StoreU(values, lanes, to);
  } else {
    const hn::Half<Lanes> half;
    store_folded(half, hn::LowerHalf(half, values) + hn::UpperHalf(half, values), to);
  }
}

/// Transposes as it adds, which takes less than half the instructions of four separate sums.
HWY_INLINE void store_sums(Floats a, Floats b, Floats c, Floats d, float* to) {
  store_folded(Tag(), add_interleaved(add_interleaved(a, c), add_interleaved(b, d)), to);
}

#if HWY_TARGET == HWY_AVX3
/// The arithmetic of AVX512-BF16: two products a lane, with nothing to widen. It is in assembly
/// because Highway 1.0 does not have it.
struct Bf16Pairs {
  static constexpr size_t kColumns = size_t{2} * kLanes;
  static constexpr size_t kWeightBytes = 2;
  static constexpr size_t kInputBytes = 2;

  static Floats load_weights(const std::byte* from) { return load_bytes(Tag(), from); }
  static Floats load_inputs(const std::byte* from) { return load_bytes(Tag(), from); }
  static Floats accumulate(Floats weights, Floats inputs, Floats sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(weights.raw), "v"(inputs.raw));
    return sum;
  }
};
#endif

}  // namespace
}  // namespace longwave::cpu::HWY_NAMESPACE

#define LONGWAVE_TARGET HWY_NAMESPACE
#include "devices/cpu/kernels/kernels-inl.hpp"
#include "devices/cpu/kernels/packed_gemm-inl.hpp"

namespace longwave::cpu::HWY_NAMESPACE {
namespace {

Kernels target_kernels() {
  Kernels kernels = make_kernels(hwy::TargetName(HWY_TARGET));
  kernels.packed_gemm = multiply_packed;
  kernels.lanes = kLanes;
#if HWY_TARGET == HWY_AVX3
  kernels.target = "AVX-512";
  // Measured on Zen 5, where it issues as often as a multiply-add. Intel's has not been measured.
  if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd")) {
    kernels.target = "AVX-512 with BF16";
    kernels.bf16_gemm = multiply<Bf16Pairs>;
    kernels.packed_gemm = nullptr;  // It would round otherwise.
  }
#endif
  return kernels;
}

}  // namespace
}  // namespace longwave::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace longwave::cpu {

std::vector<Kernels> highway_kernels() {
  struct Target {
    int64_t bit;
    Kernels (*kernels)();  ///< Null if it was not compiled.
  };
  const std::array<Target, 3> targets{{{HWY_AVX3, HWY_CHOOSE_AVX3(target_kernels)},
                                       {HWY_AVX2, HWY_CHOOSE_AVX2(target_kernels)},
                                       {HWY_NEON, HWY_CHOOSE_NEON(target_kernels)}}};
  std::vector<Kernels> supported;
  for (const Target& target : targets) {
    if (target.kernels != nullptr && (hwy::SupportedTargets() & target.bit) != 0) {
      supported.push_back(target.kernels());
    }
  }
  return supported;
}

}  // namespace longwave::cpu
#endif
