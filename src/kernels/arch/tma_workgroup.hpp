// NVIDIA Hopper: one thread of a feeding wave asks TMA for a tile, into shared memory or only into
// the L2. One tensor copy reaches the read rate, which a bulk copy for each row does not.
#pragma once

#include <cstdint>

#include "kernels/arch/producer_workgroup.hpp"

namespace longwave::wave {

class TmaCopier : Nvidia {
 public:
  /// At a tile's barrier.
  static constexpr int kArrivals = 1;

  /// Every lane of a feeding wave calls this, and those that get true make all the other calls.
  static LONGWAVE_DEVICE bool takes_part() { return elect(); }
  /// One arrival for all of them.
  static LONGWAVE_DEVICE void arrive(Mbarrier& barrier) { barrier.arrive(); }
  /// Comes before copies of what this kernel has written.
  static LONGWAVE_DEVICE void see_stores() { asm volatile("fence.proxy.async;" ::: "memory"); }
  /// Comes before they leave.
  static LONGWAVE_DEVICE void finish() {}

  /// Bytes that are read once should not push others out of the L2.
  LONGWAVE_DEVICE explicit TmaCopier(bool read_once) {
    if (read_once) {
      asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy_));
    } else {
      asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy_));
    }
  }

  /// `tile` is an address in shared memory. `barrier` passes once the copy's bytes have landed.
  LONGWAVE_DEVICE void request(const TileCopy& copy, int tile_bytes, uint32_t tile,
                               Mbarrier& barrier) const {
    barrier.arrive_expecting(tile_bytes);
    const uint32_t landed = barrier.address();
    if (is_of_matrix(copy)) {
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
    if (is_of_matrix(copy)) return;
    for_each_run(copy, [&](int /*offset*/, const void* source, int bytes) {
      asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(source),
                   "r"(bytes), "l"(policy_)
                   : "memory");
    });
  }

 private:
  uint64_t policy_;
};

/// The feeding waves give most of their registers to the others, which needs sm_90a.
struct TmaWorkgroup : ProducerWorkgroup {
  using Copier = TmaCopier;

  static constexpr int kSharedBytes = 227 * 1024;
  /// How many tiles a wide GEMM should stage at once.
  static constexpr int kStagedTiles = 4;
  /// Whether a ring takes all the shared memory past its start, however much that is.
  static constexpr bool kRingGrows = false;
  /// The slots that any ring has, even of the deepest tiles.
  static constexpr int kLeastSlots = 3;
  /// Whether kernels should keep less in registers, at some cost in time.
  static constexpr bool kFewRegisters = false;

  template <int kRingTiles>
  using RingState = RingBarriers<kRingTiles, kStagedTiles>;

  /// A kernel's shared memory. It may use some more bytes, before shared_end().
  template <class Memory>
  static LONGWAVE_DEVICE Memory& memory() {
    return only_shared<Memory>();
  }
  static LONGWAVE_DEVICE Ring ring(Tile* tiles, int count, int /*end_bytes*/) {
    return {tiles, count * kTileBytes};
  }

  template <class T>
  static LONGWAVE_DEVICE T* shared_end() {
    return static_cast<T*>(__cvta_shared_to_generic(kReservedSharedBytes + kSharedBytes));
  }

  static LONGWAVE_DEVICE void start_computing() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 216;");
  }
  static LONGWAVE_DEVICE void start_feeding() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 72;");
  }

  /// The host writes tensor maps to global memory, and TMA reads them by another proxy. Some thread
  /// of each workgroup must call this, and all pass a barrier, before a copy uses one.
  static LONGWAVE_DEVICE void acquire_matrix(const Matrix& matrix) {
    asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(matrix.tensor_map)
                 : "memory");
  }
};

}  // namespace longwave::wave
