// AMD CDNA: barriers, fences and atomics at each scope.
#pragma once

#include <cstdint>

#include "../operators.hpp"
#include "cdna.hpp"

namespace longwave::wave::detail {

template <>
struct Ordering<Cdna> {
  static LONGWAVE_DEVICE void barrier() {
    release<Scope::kWorkgroup>();
    __builtin_amdgcn_s_barrier();
    acquire<Scope::kWorkgroup>();
  }

  template <Scope kScope>
  static LONGWAVE_DEVICE void release() {
    if constexpr (kScope == Scope::kWorkgroup) {
      __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    } else {
      if constexpr (kScope == Scope::kDevice) __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
      if constexpr (kScope == Scope::kSystem) __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
      // Clang 22 can drop the fence's own wait, and a flag would overtake the L2's write-back.
      Cdna::finish_stores();
    }
  }

  template <Scope kScope>
  static LONGWAVE_DEVICE void acquire() {
    if constexpr (kScope == Scope::kWorkgroup)
      __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
    if constexpr (kScope == Scope::kDevice) __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
    if constexpr (kScope == Scope::kSystem) __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "");
  }

  /// These three are relaxed. A Word has 32 or 64 bits.
  template <Scope kScope>
  static LONGWAVE_DEVICE void increment(uint32_t* count) {
    __hip_atomic_fetch_add(count, 1U, __ATOMIC_RELAXED, kHipScope<kScope>);
  }
  template <Scope kScope, class Word>
  static LONGWAVE_DEVICE Word load(const Word* place) {
    return __hip_atomic_load(place, __ATOMIC_RELAXED, kHipScope<kScope>);
  }
  template <Scope kScope, class Word>
  static LONGWAVE_DEVICE void store(Word* place, Word value) {
    __hip_atomic_store(place, value, __ATOMIC_RELAXED, kHipScope<kScope>);
  }

 private:
  template <Scope kScope>
  static constexpr int kHipScope = kScope == Scope::kWorkgroup ? __HIP_MEMORY_SCOPE_WORKGROUP
                                   : kScope == Scope::kDevice  ? __HIP_MEMORY_SCOPE_AGENT
                                                               : __HIP_MEMORY_SCOPE_SYSTEM;
};

}  // namespace longwave::wave::detail
