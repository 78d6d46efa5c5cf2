// NVIDIA, from sm_80 on: cp.async, by which each lane copies a Chunk to shared memory.
#pragma once

#include <cstdint>

#include "abi/tile.hpp"
#include "longwave/wave/arch/nvidia.hpp"

namespace longwave::wave {

/// Targets are addresses in shared memory. Sources come through the L2 alone, so they may be what
/// another workgroup has just published.
struct LaneLoad : Nvidia {
  static constexpr int kWaveBytes = kWaveSize * sizeof(Chunk);

  static LONGWAVE_DEVICE void chunk_if(bool wanted, uint32_t target, const void* source) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %2, 0;"
        "  @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16; }" ::"r"(target),
        "l"(source), "r"(int{wanted})
        : "memory");
  }

  static LONGWAVE_DEVICE void chunk_or_zeros(bool wanted, uint32_t target, const void* source) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(target),
                 "l"(source), "r"(wanted ? 16 : 0)
                 : "memory");
  }

  /// The first `bytes` of kMostBytes. Every lane must call this, and the next.
  template <int kMostBytes>
  static LONGWAVE_DEVICE void run(uint32_t target, const std::byte* source, int bytes,
                                  int own = lane() * sizeof(Chunk)) {
#pragma unroll
    for (int at = 0; at < kMostBytes; at += kWaveBytes)
      chunk_if(at + own < bytes, target + own + at, source + own + at);
  }

  /// One block of a row-major matrix, swizzled; or zeros, if it is not `within` that.
  static LONGWAVE_DEVICE void block(uint32_t target, const Bf16* source, int cols,
                                    bool within = true) {
    constexpr int kRowLanes = kBlockCols / kChunkValues;
    const int row = lane() / kRowLanes;
    const int chunk = lane() % kRowLanes;
    source += row * cols + chunk * kChunkValues;
#pragma unroll
    for (int first = 0; first < kBlockRows; first += kWaveSize / kRowLanes) {
      const int at = (first + row) * kBlockCols + swizzled(first + row, chunk);
      chunk_or_zeros(within, target + at * sizeof(Bf16), source + first * cols);
    }
  }

  /// Closes a group of this thread's copies.
  static LONGWAVE_DEVICE void commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

  /// Returns once all of its groups have landed, but for the latest kPending.
  template <int kPending>
  static LONGWAVE_DEVICE void wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
  }
};

}  // namespace longwave::wave
