// NVIDIA: barriers, fences and atomics at each scope.
#pragma once

#include <cstdint>

#include "../operators.hpp"
#include "nvidia.hpp"

namespace longwave::wave::detail {

template <>
struct Ordering<Nvidia> {
  static LONGWAVE_DEVICE void barrier() { __syncthreads(); }

// PTX spells a scope in the instruction's name.
#define LONGWAVE_SCOPED(before, after, ...)                                                 \
  if constexpr (kScope == Scope::kWorkgroup) asm volatile(before ".cta" after __VA_ARGS__); \
  if constexpr (kScope == Scope::kDevice) asm volatile(before ".gpu" after __VA_ARGS__);    \
  if constexpr (kScope == Scope::kSystem) asm volatile(before ".sys" after __VA_ARGS__)

  template <Scope kScope>
  static LONGWAVE_DEVICE void release() {
    LONGWAVE_SCOPED("fence.acq_rel", ";", : : : "memory");
  }
  template <Scope kScope>
  static LONGWAVE_DEVICE void acquire() {
    release<kScope>();
  }

  /// The rest are relaxed.
  template <Scope kScope>
  static LONGWAVE_DEVICE void increment(uint32_t* count) {
    LONGWAVE_SCOPED("red.relaxed", ".add.u32 [%0], 1;", : : "l"(count) : "memory");
  }
  template <Scope kScope>
  static LONGWAVE_DEVICE uint32_t load(const uint32_t* count) {
    uint32_t value;
    LONGWAVE_SCOPED("ld.relaxed", ".u32 %0, [%1];", : "=r"(value) : "l"(count) : "memory");
    return value;
  }
  template <Scope kScope>
  static LONGWAVE_DEVICE uint64_t load(const uint64_t* place) {
    uint64_t value;
    LONGWAVE_SCOPED("ld.relaxed", ".u64 %0, [%1];", : "=l"(value) : "l"(place) : "memory");
    return value;
  }
  template <Scope kScope>
  static LONGWAVE_DEVICE void store(uint32_t* place, uint32_t value) {
    LONGWAVE_SCOPED("st.relaxed", ".u32 [%0], %1;", : : "l"(place), "r"(value) : "memory");
  }
  template <Scope kScope>
  static LONGWAVE_DEVICE void store(uint64_t* place, uint64_t value) {
    LONGWAVE_SCOPED("st.relaxed", ".u64 [%0], %1;", : : "l"(place), "l"(value) : "memory");
  }

#undef LONGWAVE_SCOPED
};

}  // namespace longwave::wave::detail
