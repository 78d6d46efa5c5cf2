// The values that kernels pass around, the same on every architecture and on the host.
#pragma once

#include <cstdint>

// The one place that picks an architecture. LONGWAVE_ARCH_HEADER(lanes) is "arch/cdna_lanes.hpp" or
// "arch/nvidia_lanes.hpp".
#define LONGWAVE_QUOTE_AS_IS(text) #text
#define LONGWAVE_QUOTE(text) LONGWAVE_QUOTE_AS_IS(text)
#define LONGWAVE_JOIN_AS_IS(first, second) first##_##second
#define LONGWAVE_JOIN(first, second) LONGWAVE_JOIN_AS_IS(first, second)
// clang-format off
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a file's name.
#define LONGWAVE_ARCH_HEADER(part) LONGWAVE_QUOTE(arch/LONGWAVE_JOIN(LONGWAVE_ARCH, part).hpp)
// clang-format on

#if defined(__HIP__)
#define LONGWAVE_ARCH cdna
#define LONGWAVE_DEVICE __attribute__((device, always_inline)) inline
#define LONGWAVE_SHARED __attribute__((shared))
#define LONGWAVE_KERNEL(threads) \
  __attribute__((global, amdgpu_flat_work_group_size(1, threads))) void
#elif defined(__CUDACC__)
#define LONGWAVE_ARCH nvidia
#define LONGWAVE_DEVICE __device__ __forceinline__
#define LONGWAVE_SHARED __shared__
#define LONGWAVE_KERNEL(threads) __global__ void __launch_bounds__(threads)
#endif

// For host and device alike. Unless it is told otherwise, nvcc keeps constexpr functions to the
// host.
#ifdef __NVCC__
#define LONGWAVE_CONSTEXPR __host__ __device__ constexpr
#else
#define LONGWAVE_CONSTEXPR constexpr
#endif

namespace longwave::wave {

struct Bf16 {
  uint16_t bits;
};

struct F16 {
  uint16_t bits;
};

/// N values that move with one load or store.
template <class T, int N>
struct alignas(sizeof(T) * N) Vec {
  T at[N];
};

/// The widest access: eight bf16 values.
using Chunk = Vec<uint32_t, 4>;
inline constexpr int kChunkValues = 8;

#ifdef LONGWAVE_DEVICE

template <class To, class From>
LONGWAVE_DEVICE To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

LONGWAVE_DEVICE Chunk chunk_of(const Bf16* place) { return *reinterpret_cast<const Chunk*>(place); }
LONGWAVE_DEVICE Chunk chunk_of(const Chunk& values) { return values; }

LONGWAVE_DEVICE float to_float(Bf16 value) { return bit_cast<float>(uint32_t{value.bits} << 16); }

template <class T>
LONGWAVE_DEVICE T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
LONGWAVE_DEVICE T max(T a, T b) {
  return a < b ? b : a;
}

#endif

}  // namespace longwave::wave
