// NVIDIA: a workgroup whose last waves only feed the others, however they copy.
#pragma once

#include <cstdint>

#include "abi/tile.hpp"
#include "longwave/wave/arch/nvidia.hpp"
#include "longwave/wave/arch/nvidia_barrier.hpp"

namespace longwave::wave {

/// The waves that compute. Four more are launched, with `__launch_bounds__(kLaunchThreads, 1)`.
struct ProducerWorkgroup : Nvidia {
  static constexpr int kWaves = 8;
  static constexpr int kThreads = kWaves * kWaveSize;
  static constexpr int kLaunchThreads = kThreads + 4 * kWaveSize;
  static constexpr int kTileValues = kWaves * kBlockRows * kBlockCols;

  /// For TMA it must start on a multiple of 1,024 bytes, the period of the swizzle.
  struct alignas(16) Tile {
    Bf16 values[kTileValues];
  };
  static constexpr int kTileBytes = sizeof(Tile);

  /// Where a stream's slots are.
  struct Ring {
    Tile* tiles;
    int bytes;
  };

  template <int kMostSlots, int kStagedTiles>
  struct RingBarriers {
    static constexpr int kSlots = kMostSlots;

    Mbarrier landed[kSlots];
    Mbarrier released[kSlots];
    Mbarrier staged[kStagedTiles];
    Mbarrier unstaged[kStagedTiles];
    Mbarrier ended;
    Mbarrier at_gate;  ///< Every cursor is.
    Mbarrier gate_opened;
    Mbarrier posted;  ///< The next two have been set; a null matrix ends the staging thread.
    StagedTiles staging;
    uint32_t staging_tiles;
    uint32_t gate_parity;
    /// Twice the tiles requested, plus one while the next waits for a slot.
    volatile int32_t progress;
  };

  /// Whether a tile of quantised weights has tile_depth() times the blocks.
  static constexpr bool kDeepTiles = true;

  /// Of a tile of BlockRuns, counted strip by strip.
  static LONGWAVE_DEVICE const std::byte* block_of(const Bf16* tile, int index, int block_bytes) {
    return reinterpret_cast<const std::byte*>(tile) + index * block_bytes;
  }

  /// The same value, which is worked out before this.
  static LONGWAVE_DEVICE uint32_t settled(uint32_t value) {
    asm volatile("" : "+r"(value));
    return value;
  }

  /// Adds one, and returns the count before. It orders nothing.
  static LONGWAVE_DEVICE int take_ticket(int32_t* count) { return atomicAdd(count, 1); }

  static LONGWAVE_DEVICE void barrier() {
    asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
  }
};

inline constexpr int kWideStrips = kWideRows / kBlockRows;

LONGWAVE_DEVICE bool is_of_matrix(const TileCopy& copy) {
  return copy.blocks.run_bytes == 0 && copy.matrix != nullptr;
}

LONGWAVE_DEVICE int bytes_of(const TileCopy& copy) {
  if (copy.blocks.run_bytes == 0) {
    return copy.matrix != nullptr ? ProducerWorkgroup::kTileBytes
                                  : copy.run_bytes[0] + copy.run_bytes[1];
  }
  return copy.blocks.run_bytes * (copy.blocks.strip_bytes != 0 ? kWideStrips : 1);
}

/// Calls `visit(offset in the tile, source, bytes)`, for a tile that is not of a matrix.
template <class Visit>
LONGWAVE_DEVICE void for_each_run(const TileCopy& copy, Visit visit) {
  const BlockRuns& blocks = copy.blocks;
  if (blocks.run_bytes == 0) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (copy.run_bytes[half] != 0) {
        visit(half * ProducerWorkgroup::kTileBytes / 2, copy.runs[half], copy.run_bytes[half]);
      }
    }
    return;
  }
#pragma unroll
  for (int strip = 0; strip < kWideStrips; ++strip) {
    visit(strip * blocks.pitch, blocks.first + strip * blocks.strip_bytes, blocks.run_bytes);
    if (blocks.strip_bytes == 0) break;
  }
}

}  // namespace longwave::wave
