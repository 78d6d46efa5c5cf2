// AMD CDNA (gfx90a, gfx942, gfx950): lanes, counters and arithmetic. Needs clang, but no ROCm.
#pragma once

#include <cstdint>

#include "../types.hpp"

namespace longwave::wave {

struct Cdna {
  static constexpr int kWaveSize = 64;
  static constexpr bool kHasScalarCache = true;

  /// A persistent kernel should define LONGWAVE_PERSISTENT. Otherwise the compiler works out every
  /// comparison of this before the kernel's outer loop, and each holds two scalar registers.
  static LONGWAVE_DEVICE int thread() {
    int index = static_cast<int>(__builtin_amdgcn_workitem_id_x());
#ifdef LONGWAVE_PERSISTENT
    asm volatile("" : "+v"(index));
    __builtin_assume(index >= 0 && index < 1024);
#endif
    return index;
  }
  static LONGWAVE_DEVICE int lane() { return thread() % kWaveSize; }
  static LONGWAVE_DEVICE int reread_lane() { return lane(); }
  static LONGWAVE_DEVICE int wave() { return __builtin_amdgcn_readfirstlane(thread() / kWaveSize); }
  static LONGWAVE_DEVICE int uniform(int value) { return __builtin_amdgcn_readfirstlane(value); }
  static LONGWAVE_DEVICE bool elect() { return lane() == 0; }
  static LONGWAVE_DEVICE int workgroup() {
    return static_cast<int>(__builtin_amdgcn_workgroup_id_x());
  }

  /// Every lane must call.
  template <class T>
  static LONGWAVE_DEVICE T shuffle_xor(T x, int mask) {
    return bit_cast<T>(__builtin_amdgcn_ds_bpermute((lane() ^ mask) * 4, bit_cast<int>(x)));
  }

  /// Orders the shared-memory accesses of a wave's lanes. They run in step, so this binds only the
  /// compiler.
  static LONGWAVE_DEVICE void sync_lanes() { asm volatile("" ::: "memory"); }

  /// The index of the lowest set bit; there must be one.
  static LONGWAVE_DEVICE int lowest_bit(uint32_t bits) { return __builtin_ctz(bits); }

  /// Tells the compiler that a pointer is to global memory, or it would use flat accesses.
  template <class T>
  static LONGWAVE_DEVICE T* global(T* pointer) {
    __builtin_assume(!__builtin_amdgcn_is_shared(pointer) & !__builtin_amdgcn_is_private(pointer));
    return pointer;
  }

  /// Reads global memory that nothing writes while the kernel runs. Where the lanes agree on the
  /// address it is a scalar load, which does not queue behind the tiles in flight.
  template <class T>
  static LONGWAVE_DEVICE T load_constant(const T* pointer) {
    T value;
    __builtin_memcpy(&value, (const __attribute__((address_space(4))) T*)pointer, sizeof(T));
    return value;
  }

  /// The same for a whole array.
  template <class T>
  static LONGWAVE_DEVICE const T* constant(const T* array) {
    auto* pointer = (const __attribute__((address_space(4))) T*)array;
    asm("" : "+s"(pointer));
    return (const T*)pointer;
  }

  /// The kernel's argument, or other constant data, for use from here on. Without this, the
  /// compiler loads every field that a loop uses before the loop, and runs out of scalar registers.
  template <class T>
  static LONGWAVE_DEVICE const T& reread(const T& argument) {
    auto halves = bit_cast<Vec<int, 2>>(&argument);
    for (int& half : halves.at) half = __builtin_amdgcn_readfirstlane(half);
    auto* pointer = bit_cast<const __attribute__((address_space(4))) T*>(halves);
    asm volatile("" : "+s"(pointer));
    return *(const T*)pointer;
  }

  /// The same for a value that all lanes agree on, so that comparisons of it are made where used.
  static LONGWAVE_DEVICE int reread(int value) {
    value = __builtin_amdgcn_readfirstlane(value);
    asm volatile("" : "+s"(value));
    return value;
  }

  /// A value that all lanes agree on, moved out of the scalar registers, which are scarce.
  static LONGWAVE_DEVICE int per_lane(int value) {
    asm volatile("" : "+v"(value));
    return value;
  }

  /// The values are worked out before this, and what follows from them after it.
  static LONGWAVE_DEVICE void settle(Chunk& x) {
    asm volatile("" : "+v"(x.at[0]), "+v"(x.at[1]), "+v"(x.at[2]), "+v"(x.at[3]));
  }

  /// Relaxed, among the threads of a workgroup.
  static LONGWAVE_DEVICE void shared_increment(int32_t* count) {
    __hip_atomic_fetch_add(count, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
  }

  /// To publish a workgroup's stores: every thread calls finish_stores(), all pass a barrier, and
  /// one calls add_release(). Pairs with poll() and acquire().
  static LONGWAVE_DEVICE void finish_stores() { asm volatile("s_waitcnt vmcnt(0)" ::: "memory"); }
  static LONGWAVE_DEVICE void add_release(uint32_t* counter) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
    // Clang 22 can drop the fence's own wait, and the count would overtake the L2's write-back.
    finish_stores();
    __hip_atomic_fetch_add(global(counter), 1U, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  }

  /// To see them: one thread calls poll() until it is content, then acquire(), and all pass a
  /// barrier.
  static LONGWAVE_DEVICE uint32_t poll(const uint32_t* counter) {
    return __hip_atomic_load(global(counter), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  }
  static LONGWAVE_DEVICE void acquire() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent"); }

  /// A maximum that the whole device shares. These order nothing.
  static LONGWAVE_DEVICE void raise(uint32_t* maximum, uint32_t value) {
    __hip_atomic_fetch_max(global(maximum), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  }
  static LONGWAVE_DEVICE uint32_t peek(const uint32_t* maximum) { return poll(maximum); }

  /// CDNA has no instruction for this hint.
  static LONGWAVE_DEVICE void fetch_to_cache(const void* /*start*/, int /*bytes*/,
                                             int /*threads*/) {}

  /// Each die has an L2 of its own, which the others see only once it is written back.
  static constexpr bool kHasDies = true;

  /// The hardware's number for this workgroup's die, below 16.
  static LONGWAVE_DEVICE int die() {
#ifdef __gfx90a__
    return 0;
#else
    return static_cast<int>(__builtin_amdgcn_s_getreg(20 | 3 << 11));  // XCC_ID, bits 0 to 3
#endif
  }

  /// As add_release(), but it publishes to this die alone, and returns the count before. A later
  /// add_release() by whoever sees the count passes those stores on to the device.
  static LONGWAVE_DEVICE uint32_t add_on_die(uint32_t* counter) {
    return __hip_atomic_fetch_add(global(counter), 1U, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  }

  /// One clock for the whole device. It ticks at 100 MHz, but at 25 MHz on gfx90a.
  static LONGWAVE_DEVICE int64_t now_ns() {
#ifdef __gfx90a__
    constexpr int64_t kTickNs = 40;
#else
    constexpr int64_t kTickNs = 10;
#endif
    return static_cast<int64_t>(__builtin_amdgcn_s_memrealtime()) * kTickNs;
  }

  /// Rounds to nearest even; `low` takes the lower address.
  static LONGWAVE_DEVICE uint32_t pack_bf16(float low, float high) {
    using Pair = __bf16 __attribute__((ext_vector_type(2)));
    return bit_cast<uint32_t>(Pair{static_cast<__bf16>(low), static_cast<__bf16>(high)});
  }

  /// The same for either 16-bit type.
  static LONGWAVE_DEVICE uint32_t pack(Bf16 /*type*/, float low, float high) {
    return pack_bf16(low, high);
  }
  static LONGWAVE_DEVICE uint32_t pack(F16 /*type*/, float low, float high) {
    using Pair = _Float16 __attribute__((ext_vector_type(2)));
    return bit_cast<uint32_t>(Pair{static_cast<_Float16>(low), static_cast<_Float16>(high)});
  }

  /// Four 16-bit values, from their low bytes and their high bytes.
  static LONGWAVE_DEVICE Vec<uint32_t, 2> zip_bytes(uint32_t low, uint32_t high) {
    return {{__builtin_amdgcn_perm(high, low, 0x05010400),
             __builtin_amdgcn_perm(high, low, 0x07030602)}};
  }

  static LONGWAVE_DEVICE void flip_if_equal(uint32_t& word, uint32_t flips, int x, int y) {
    word ^= x == y ? flips : 0;
  }

  /// The hardware's approximations.
  static LONGWAVE_DEVICE float exp2(float x) { return __builtin_amdgcn_exp2f(x); }
  static LONGWAVE_DEVICE float log2(float x) { return __builtin_amdgcn_logf(x); }
  static LONGWAVE_DEVICE float rsqrt(float x) { return __builtin_amdgcn_rsqf(x); }
  static LONGWAVE_DEVICE float reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
  /// Of an angle in turns, between -1/2 and 1/2.
  static LONGWAVE_DEVICE float sin_turns(float turns) { return __builtin_amdgcn_sinf(turns); }
  static LONGWAVE_DEVICE float cos_turns(float turns) { return __builtin_amdgcn_cosf(turns); }
};

/// The architecture that this file is compiled for.
using Native = Cdna;

}  // namespace longwave::wave
