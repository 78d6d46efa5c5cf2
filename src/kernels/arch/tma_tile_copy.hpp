// NVIDIA Hopper: asks TMA for a tile, into shared memory or only into the L2. One tensor copy
// reaches the read rate, which a bulk copy for each row does not.
#pragma once

#include <cstdint>

#include "abi/tile.hpp"
#include "longwave/wave/arch/hopper.hpp"

namespace longwave::wave {

/// For tiles of kTileBlocks blocks. One thread makes each call.
template <int kTileBlocks>
class TileCopier {
 public:
  static constexpr int kTileBytes = kTileBlocks * kBlockRows * kBlockCols * sizeof(Bf16);

  /// Bytes that are read once should not push others out of the L2.
  LONGWAVE_DEVICE explicit TileCopier(bool read_once) {
    if (read_once) {
      asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy_));
    } else {
      asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy_));
    }
  }

  static LONGWAVE_DEVICE int bytes_of(const TileCopy& copy) {
    if (copy.blocks.run_bytes == 0) {
      return copy.matrix != nullptr ? kTileBytes : copy.run_bytes[0] + copy.run_bytes[1];
    }
    return copy.blocks.run_bytes * (copy.blocks.strip_bytes != 0 ? kWideStrips : 1);
  }

  /// `tile` and `landed`, the barrier that counts the bytes, are addresses in shared memory.
  LONGWAVE_DEVICE void request(const TileCopy& copy, uint32_t tile, uint32_t landed) const {
    if (is_tensor(copy)) {
      asm volatile(
          "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
          ".L2::cache_hint [%0], [%1, {0, %2, %3}], [%4], %5;" ::"r"(tile),
          "l"(copy.matrix->tensor_map), "r"(copy.row), "r"(copy.col / kBlockCols), "r"(landed),
          "l"(policy_)
          : "memory");
      return;
    }
    for_each_run(copy, [&](int offset, const void* source, int bytes) {
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
          " [%0], [%1], %2, [%3], %4;" ::"r"(tile + offset),
          "l"(source), "r"(bytes), "r"(landed), "l"(policy_)
          : "memory");
    });
  }

  /// Passes over a plain matrix, for which it gained nothing.
  LONGWAVE_DEVICE void prefetch(const TileCopy& copy) const {
    if (is_tensor(copy)) return;
    for_each_run(copy, [&](int /*offset*/, const void* source, int bytes) {
      asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(source),
                   "r"(bytes), "l"(policy_)
                   : "memory");
    });
  }

 private:
  static constexpr int kWideStrips = kWideRows / kBlockRows;

  static LONGWAVE_DEVICE bool is_tensor(const TileCopy& copy) {
    return copy.blocks.run_bytes == 0 && copy.matrix != nullptr;
  }

  /// Calls `visit(offset in the tile, source, bytes)`.
  template <class Visit>
  static LONGWAVE_DEVICE void for_each_run(const TileCopy& copy, Visit visit) {
    const BlockRuns& blocks = copy.blocks;
    if (blocks.run_bytes == 0) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (copy.run_bytes[half] != 0) {
          visit(half * kTileBytes / 2, copy.runs[half], copy.run_bytes[half]);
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

  uint64_t policy_;
};

}  // namespace longwave::wave
