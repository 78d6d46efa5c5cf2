// NVIDIA, from sm_80 on: lanes, counters and arithmetic.
#pragma once

#include <cstdint>

#include "../types.hpp"

// Whether the target has what came with Hopper: bulk copies, elections and overlapping launches.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define LONGWAVE_SM90 1
#else
#define LONGWAVE_SM90 0
#endif

namespace longwave::wave {

struct Nvidia {
  static constexpr int kWaveSize = 32;
  static constexpr bool kHasScalarCache = false;
  static constexpr uint32_t kReservedSharedBytes = 1024;

  /// The mask changes nothing, but tells the compiler that divisions need not mind the sign.
  /// A persistent kernel that is short of registers should define LONGWAVE_PERSISTENT. Otherwise
  /// much that follows from this is worked out before the kernel's outer loop, and holds registers
  /// throughout.
  static LONGWAVE_DEVICE int thread() {
    unsigned index = threadIdx.x;
#ifdef LONGWAVE_PERSISTENT
    asm volatile("" : "+r"(index));
#endif
    return static_cast<int>(index & 1023);
  }
  static LONGWAVE_DEVICE int lane() { return thread() % kWaveSize; }
  /// lane(), for use from here on. What is worked out from lane() may stay in registers throughout
  /// a persistent kernel.
  static LONGWAVE_DEVICE int reread_lane() {
    int index;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(index));
    return index & (kWaveSize - 1);
  }
  static LONGWAVE_DEVICE int wave() { return thread() / kWaveSize; }
  static LONGWAVE_DEVICE int workgroup() { return static_cast<int>(blockIdx.x); }

  /// Every lane must call.
  template <class T>
  static LONGWAVE_DEVICE T shuffle_xor(T x, int mask) {
    return __shfl_xor_sync(~0U, x, mask);
  }

  /// Tells the compiler that all lanes have this value, so that it need not expect them to part
  /// ways on it. Every lane must call.
  static LONGWAVE_DEVICE int uniform(int value) { return __shfl_sync(~0U, value, 0); }

  /// True in one lane, as the compiler knows. Otherwise it wraps a bulk copy or an atomic in code
  /// for many. Every lane must call.
  static LONGWAVE_DEVICE bool elect() {
#if LONGWAVE_SM90
    uint32_t elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }"
                 : "=r"(elected));
    return elected != 0;
#else
    return lane() == 0;
#endif
  }

  /// A kernel that is launched to overlap the one before it calls this before it touches memory.
  static LONGWAVE_DEVICE void await_earlier_kernel() {
#if LONGWAVE_SM90
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  }

  /// Orders the shared-memory accesses of a wave's lanes. Every lane must call.
  static LONGWAVE_DEVICE void sync_lanes() { __syncwarp(); }

  /// The index of the lowest set bit; there must be one.
  static LONGWAVE_DEVICE int lowest_bit(uint32_t bits) { return __ffs(static_cast<int>(bits)) - 1; }

  /// Tells the compiler that a pointer is to global memory.
  template <class T>
  static LONGWAVE_DEVICE T* global(T* pointer) {
    // Not an assumption of __isGlobal(), which breaks nvcc 13.0 on some pointers to structs.
    return static_cast<T*>(__cvta_global_to_generic(__cvta_generic_to_global(pointer)));
  }

  /// Reads global memory that nothing writes while the kernel runs.
  template <class T>
  static LONGWAVE_DEVICE T load_constant(const T* pointer) {
    return *global(pointer);
  }

  /// The kernel's argument, for use from here on. Instructions read it in place, at no cost.
  template <class T>
  static LONGWAVE_DEVICE const T& reread(const T& argument) {
    return argument;
  }
  static LONGWAVE_DEVICE int reread(int value) { return value; }
  static LONGWAVE_DEVICE int per_lane(int value) { return value; }

  /// The values are worked out before this, and what follows from them after it.
  static LONGWAVE_DEVICE void settle(Chunk& x) {
    asm volatile("" : "+r"(x.at[0]), "+r"(x.at[1]), "+r"(x.at[2]), "+r"(x.at[3]));
  }

  /// A place in shared memory, with its address held in a register. Otherwise each use may read a
  /// special register for the start, which is slow.
  template <class T>
  static LONGWAVE_DEVICE T& held(T& shared) {
    uint32_t address = shared_address(&shared);
    asm volatile("" : "+r"(address));
    return *static_cast<T*>(__cvta_shared_to_generic(address));
  }

  /// The same for the dynamic shared memory of a kernel that has no other and no clusters. From
  /// Hopper on that starts past the kibibyte that the system reserves; the kernel traps if not.
  template <class T>
  static LONGWAVE_DEVICE T& only_shared() {
#if LONGWAVE_SM90
    if (shared_address(dynamic_shared()) != kReservedSharedBytes) __trap();
    return *static_cast<T*>(__cvta_shared_to_generic(kReservedSharedBytes));
#else
    return *static_cast<T*>(dynamic_shared());
#endif
  }

  static LONGWAVE_DEVICE void* dynamic_shared() {
    extern __shared__ __align__(1024) unsigned char bytes[];
    return bytes;
  }
  static LONGWAVE_DEVICE int dynamic_shared_bytes() {
    int bytes;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
    return bytes;
  }

  static LONGWAVE_DEVICE uint32_t shared_address(const void* pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
  }

  /// Relaxed, among the threads of a workgroup.
  static LONGWAVE_DEVICE void shared_increment(int32_t* count) { atomicAdd_block(count, 1); }

  /// To publish a workgroup's stores: every thread calls finish_stores(), all pass a barrier, and
  /// one calls add_release(). Pairs with poll() and acquire().
  static LONGWAVE_DEVICE void finish_stores() {}
  static LONGWAVE_DEVICE void add_release(uint32_t* counter) {
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
  }

  /// To see them: one thread calls poll() until it is content, then acquire(), and all pass a
  /// barrier. Here the load itself acquires, which is cheaper than a fence after it.
  static LONGWAVE_DEVICE uint32_t poll(const uint32_t* counter) {
    uint32_t value;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
    return value;
  }
  static LONGWAVE_DEVICE void acquire() {}

  /// A maximum that the whole device shares. These order nothing.
  static LONGWAVE_DEVICE void raise(uint32_t* maximum, uint32_t value) {
    asm volatile("red.relaxed.gpu.global.max.u32 [%0], %1;" ::"l"(maximum), "r"(value) : "memory");
  }
  static LONGWAVE_DEVICE uint32_t peek(const uint32_t* maximum) {
    uint32_t value;
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(maximum) : "memory");
    return value;
  }

  /// A hint that the workgroup's `threads`, which all call, will soon read these bytes.
  static LONGWAVE_DEVICE void fetch_to_cache(const void* start, int bytes, int threads) {
    constexpr int kPieceBytes = LONGWAVE_SM90 ? 4096 : 64;
#pragma unroll 1
    for (int at = thread() * kPieceBytes; at < bytes; at += threads * kPieceBytes) {
      const char* piece = static_cast<const char*>(start) + at;
#if LONGWAVE_SM90
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(piece),
                   "r"(wave::min(kPieceBytes, bytes - at)));
#else
      asm volatile("prefetch.global.L2 [%0];" ::"l"(piece));
#endif
    }
  }

  /// The hardware keeps the halves of the L2 coherent, so the chip acts as one die.
  static constexpr bool kHasDies = false;

  /// One clock for the whole device.
  static LONGWAVE_DEVICE int64_t now_ns() {
    int64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
  }

  /// Rounds to nearest even; `low` takes the lower address.
  static LONGWAVE_DEVICE uint32_t pack_bf16(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
  }

  /// The same for either 16-bit type.
  static LONGWAVE_DEVICE uint32_t pack(Bf16 /*type*/, float low, float high) {
    return pack_bf16(low, high);
  }
  static LONGWAVE_DEVICE uint32_t pack(F16 /*type*/, float low, float high) {
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
  }

  /// Four 16-bit values, from their low bytes and their high bytes.
  static LONGWAVE_DEVICE Vec<uint32_t, 2> zip_bytes(uint32_t low, uint32_t high) {
    return {{__byte_perm(low, high, 0x5140), __byte_perm(low, high, 0x7362)}};
  }

  /// `word ^= flips` if the last two are equal. As a selection, it takes a third instruction.
  static LONGWAVE_DEVICE void flip_if_equal(uint32_t& word, uint32_t flips, int x, int y) {
    asm("{ .reg .pred p; setp.eq.s32 p, %2, %3; @p xor.b32 %0, %0, %1; }"
        : "+r"(word)
        : "r"(flips), "r"(x), "r"(y));
  }

  /// The hardware's approximations, good to about 2^-21.
  static LONGWAVE_DEVICE float exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }
  static LONGWAVE_DEVICE float log2(float x) { return __log2f(x); }
  static LONGWAVE_DEVICE float rsqrt(float x) { return rsqrtf(x); }
  static LONGWAVE_DEVICE float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }
  /// Of an angle in turns, between -1/2 and 1/2.
  static LONGWAVE_DEVICE float sin_turns(float turns) { return __sinf(turns * kTurn); }
  static LONGWAVE_DEVICE float cos_turns(float turns) { return __cosf(turns * kTurn); }

 private:
  static constexpr float kTurn = 6.28318530718F;
};

/// The architecture that this file is compiled for.
using Native = Nvidia;
using Hopper = Nvidia;

}  // namespace longwave::wave
