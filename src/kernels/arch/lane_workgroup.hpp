// NVIDIA, from sm_80 on: all the lanes of a feeding wave copy a tile together, into a ring that
// takes whatever shared memory the card has.
#pragma once

#include <cstdint>

#include "kernels/arch/lane_load.hpp"
#include "kernels/arch/producer_workgroup.hpp"

namespace longwave::wave {

/// The contract is TmaCopier's.
class LaneCopier : Nvidia {
 public:
  static constexpr int kArrivals = kWaveSize;

  static LONGWAVE_DEVICE bool takes_part() { return true; }
  static LONGWAVE_DEVICE void arrive(Mbarrier& barrier) { barrier.arrive_as_wave(); }
  static LONGWAVE_DEVICE void see_stores() {}
  static LONGWAVE_DEVICE void finish() { asm volatile("cp.async.wait_all;" ::: "memory"); }

  LONGWAVE_DEVICE explicit LaneCopier(bool /*read_once*/) {}

  LONGWAVE_DEVICE void request(const TileCopy& copy, int /*tile_bytes*/, uint32_t tile,
                               Mbarrier& barrier) const {
    constexpr int kBatchBytes = 4 * LaneLoad::kWaveBytes;
    sync_lanes();
    if (is_of_matrix(copy)) {
      for_each_block(copy, [&](const Bf16* source, int cols, bool within) {
        LaneLoad::block(tile, source, cols, within);
        tile += kBlockRows * kBlockCols * sizeof(Bf16);
      });
    } else {
      for_each_run(copy, [&](int offset, const void* source, int bytes) {
#pragma unroll 1
        for (int at = 0; at < bytes; at += kBatchBytes) {
          LaneLoad::run<kBatchBytes>(tile + offset + at, static_cast<const std::byte*>(source) + at,
                                     bytes - at);
        }
      });
    }
    barrier.arrive_after_copies();
  }

  LONGWAVE_DEVICE void prefetch(const TileCopy& copy) const {
    constexpr int kPieceBytes = 64;
    const auto fetch = [](const void* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); };
    if (is_of_matrix(copy)) {
      return for_each_block(copy, [&](const Bf16* source, int cols, bool within) {
        if (within) fetch(source + lane() / 2 * cols + lane() % 2 * (kPieceBytes / sizeof(Bf16)));
      });
    }
    for_each_run(copy, [&](int /*offset*/, const void* source, int bytes) {
#pragma unroll 1
      for (int at = lane() * kPieceBytes; at < bytes; at += kWaveSize * kPieceBytes)
        fetch(static_cast<const std::byte*>(source) + at);
    });
  }

 private:
  /// Calls `visit(first value, cols, whether it is within the matrix)`, in the tile's order.
  template <class Visit>
  static LONGWAVE_DEVICE void for_each_block(const TileCopy& copy, Visit visit) {
    const Matrix& matrix = *global(copy.matrix);
    const int cols = matrix.cols;
    const int rows = wave::min(matrix.rows, matrix.tile_rows);
    const int tile_cols = matrix.tile_rows == kWideRows
                              ? ProducerWorkgroup::kTileValues / kWideRows
                              : ProducerWorkgroup::kTileValues / kBlockRows;
    const Bf16* corner = matrix.data + int64_t{copy.row} * cols + copy.col;
#pragma unroll 1
    for (int col = 0; col < tile_cols; col += kBlockCols) {
      const bool within = copy.col + col < cols;
#pragma unroll 1
      for (int row = 0; row < rows; row += kBlockRows)
        visit(corner + row * cols + (within ? col : 0), cols, within);
    }
  }
};

/// The contract is TmaWorkgroup's. Every wave has the same registers, so those that compute have
/// fewer than there.
struct LaneWorkgroup : ProducerWorkgroup {
  using Copier = LaneCopier;

  /// The least. A kernel may be launched with more, which goes to its ring.
  static constexpr int kSharedBytes = 99 * 1024;
  static constexpr int kStagedTiles = 2;
  static constexpr bool kRingGrows = true;
  static constexpr int kLeastSlots = 2;
  static constexpr int kMostSlots = 13;
  static constexpr bool kFewRegisters = true;

  template <int>
  using RingState = RingBarriers<kMostSlots, kStagedTiles>;

  template <class Memory>
  static LONGWAVE_DEVICE Memory& memory() {
    return only_shared<Memory>();
  }
  static LONGWAVE_DEVICE Ring ring(Tile* tiles, int /*count*/, int end_bytes) {
    const int before = shared_address(tiles) - shared_address(dynamic_shared());
    return {tiles, wave::min(dynamic_shared_bytes() - end_bytes - before, kMostSlots * kTileBytes)};
  }

  template <class T>
  static LONGWAVE_DEVICE T* shared_end() {
    return reinterpret_cast<T*>(static_cast<std::byte*>(dynamic_shared()) + dynamic_shared_bytes());
  }

  /// A hint that this thread will soon read the 32 bytes there.
  static LONGWAVE_DEVICE void fetch_to_l1(const void* address) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
  }

  static LONGWAVE_DEVICE void start_computing() {}
  static LONGWAVE_DEVICE void start_feeding() {}
  static LONGWAVE_DEVICE void acquire_matrix(const Matrix& /*matrix*/) {}
};

}  // namespace longwave::wave
