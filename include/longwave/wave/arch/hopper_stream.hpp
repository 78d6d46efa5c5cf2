// NVIDIA Hopper: a ring of tiles in shared memory, which waves of its own fill by bulk copies.
#pragma once

#include <cstdint>

#include "../tile.hpp"
#include "hopper.hpp"
#include "hopper_barrier.hpp"

namespace longwave::wave {

/// The waves that compute. Four more are launched, the least that can give up their registers; a
/// thread of each may feed the ring. That needs sm_90a and `__launch_bounds__(kLaunchThreads, 1)`.
struct Hopper::Workgroup {
  static constexpr int kWaves = 8;
  static constexpr int kThreads = kWaves * kWaveSize;
  static constexpr int kLaunchThreads = kThreads + 4 * kWaveSize;
  static constexpr int kSharedBytes = 227 * 1024;
  static constexpr int kTileValues = kWaves * kBlockRows * kBlockCols;
  /// How many tiles a wide product should stage at once.
  static constexpr int kStagedTiles = 4;

  /// Must start on a multiple of 1,024 bytes, the period of the copy engine's swizzle.
  struct alignas(16) Tile {
    Bf16 values[kTileValues];
  };

  template <int kRingTiles>
  struct RingState {
    LapBarrier landed[kRingTiles];
    LapBarrier released[kRingTiles];
    LapBarrier staged[kStagedTiles];
  };

  static LONGWAVE_DEVICE void barrier() {
    asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
  }
};

/// Delivers the tiles that a Cursor names, in order, running ahead as far as the ring allows.
/// `bool Cursor::next(TileCopy&)` names the next one; its source must not change during the kernel.
template <class Cursor, int kRingTiles>
class Hopper::TileStream {
 public:
  using RingState = Workgroup::RingState<kRingTiles>;
  /// Whether it has acquire_several().
  static constexpr bool kHoldsSeveral = true;

  /// Every launched thread calls this once; those that compute go on to `body(stream)`, which must
  /// take every tile. The kernel traps if one side keeps the other waiting past `deadline_ns`.
  template <class Body>
  static LONGWAVE_DEVICE void run(Workgroup::Tile* tiles, RingState& ring, Cursor cursor,
                                  Pacing pacing, int64_t deadline_ns, Body body) {
    if (thread() < kRingTiles) {
      ring.landed[thread()].init(1);
      ring.released[thread()].init(Workgroup::kWaves);
      if (thread() < Workgroup::kStagedTiles) ring.staged[thread()].init(1);
    }
    __syncthreads();
    TileStream stream(tiles, ring, deadline_ns);
    if (thread() < Workgroup::kThreads) {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 216;");
      body(stream);
    } else {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 72;");
      stream.feed(cursor, pacing);
    }
  }

  /// Waits for the next tile. Every computing thread must call, then release() before the next.
  LONGWAVE_DEVICE const Bf16* acquire(int /*place_in_burst*/ = 0) {
    wait_until([&] { return passed(ring_.landed, next_); });
    return tiles_[next_.slot].values;
  }

  template <int kCount>
  struct Several {
    const Bf16* at[kCount];
  };

  /// Waits for the next few together, which costs little more than for one.
  template <int kCount>
  LONGWAVE_DEVICE Several<kCount> acquire_several() {
    Several<kCount> tiles;
    wait_until([&] {
      bool landed = true;
      Place place = next_;
#pragma unroll
      for (int i = 0; i < kCount; ++i, place.advance()) {
        landed &= passed(ring_.landed, place);
        tiles.at[i] = tiles_[place.slot].values;
      }
      return landed;
    });
    return tiles;
  }

  LONGWAVE_DEVICE void release(int count = 1) {
#pragma unroll
    for (int i = 0; i < count; ++i, next_.advance()) ring_.released[next_.slot].arrive_as_wave();
  }

  /// Staging copies tiles that cannot be fetched ahead, because this kernel writes their source.
  /// Every computing thread makes each call. This one follows the barrier that made the source
  /// visible, and that ended any other use of the tiles.
  LONGWAVE_DEVICE void begin_staging() const {
    if (thread() == kStagingThread) asm volatile("fence.proxy.async;" ::: "memory");
  }

  /// Starts to copy the tile at the top of `matrix`, which has `rows` rounded up to a
  /// multiple of kInputRowStep. At most kStagedTiles may be unawaited.
  LONGWAVE_DEVICE void stage(Workgroup::Tile& tile, const Matrix& matrix, int col, int rows) {
    LapBarrier& landed = ring_.staged[staged_.slot];
    staged_.advance();
    if (thread() != kStagingThread) return;
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
    landed.arrive_expecting(kTileBytes / kWideRows * input_rows(rows));
    request({.matrix = &matrix, .row = 0, .col = col}, shared_address(&tile), landed.address(),
            policy);
  }

  /// Waits for the oldest staged tile. It is a barrier too, so the tiles before it are free again.
  LONGWAVE_DEVICE void await_staged() {
    wait_until([&] { return passed(ring_.staged, awaited_); });
    awaited_.advance();
    Workgroup::barrier();
  }

 private:
  // In the half of the workgroup that a wide product keeps less busy.
  static constexpr int kStagingThread = Workgroup::kThreads - kWaveSize;
  static constexpr int kTileBytes = Workgroup::kTileValues * sizeof(Bf16);

  // Paced by their count, emptier tiles would leave memory idle.
  static constexpr int kPacedBytes = kTileBytes * 3 / 4;

  using Place = RingPlace<kRingTiles>;

  LONGWAVE_DEVICE TileStream(Workgroup::Tile* tiles, RingState& ring, int64_t deadline_ns)
      : tiles_(tiles), ring_(ring), deadline_ns_(deadline_ns) {}

  template <class AnyPlace>
  static LONGWAVE_DEVICE bool passed(const LapBarrier* barriers, AnyPlace place) {
    return barriers[place.slot].passed(place.parity);
  }

  template <class Ready>
  LONGWAVE_DEVICE void wait_until(Ready ready) const {
    if (__builtin_expect(ready(), true)) return;
    const int64_t start = now_ns();
    while (!ready()) {
      if (now_ns() - start > deadline_ns_) __trap();
    }
  }

  LONGWAVE_DEVICE void feed(Cursor& cursor, Pacing pacing) {
    // Streamed bytes are read once, so they should not push activations out of the L2.
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    Place evicted = Place::before_first(kRingTiles);
    Place reserve = Place::before_first(pacing.reserve_tiles);
    Place flight = Place::before_first(pacing.tiles_in_flight);
    int turn = wave() - Workgroup::kWaves;
    if (lane() != 0 || turn >= pacing.feeders) return;
    for (TileCopy copy; cursor.next(copy); --turn) {
      if (turn == 0) {
        turn = pacing.feeders;
        const int bytes =
            copy.matrix != nullptr ? kTileBytes : copy.run_bytes[0] + copy.run_bytes[1];
        // A full ring means that the other waves are the slower, and need the issue slots.
        wait_until([&] { return ring_.released[evicted.slot].passes_soon(evicted.parity); });
        if (bytes >= kPacedBytes) {
          wait_until(
              [&] { return passed(ring_.landed, flight) || passed(ring_.released, reserve); });
        }
        LapBarrier& landed = ring_.landed[next_.slot];
        landed.arrive_expecting(bytes);
        request(copy, shared_address(tiles_ + next_.slot), landed.address(), policy);
      }
      evicted.advance();
      reserve.advance();
      flight.advance();
      next_.advance();
    }
  }

  static LONGWAVE_DEVICE void request(const TileCopy& copy, uint32_t tile, uint32_t landed,
                                      uint64_t policy) {
    if (copy.matrix != nullptr) {
      asm volatile(
          "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
          ".L2::cache_hint [%0], [%1, {0, %2, %3}], [%4], %5;" ::"r"(tile),
          "l"(copy.matrix->tensor_map), "r"(copy.row), "r"(copy.col / kBlockCols), "r"(landed),
          "l"(policy)
          : "memory");
      return;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (copy.run_bytes[half] == 0) continue;
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
          " [%0], [%1], %2, [%3], %4;" ::"r"(tile + half * kTileBytes / 2),
          "l"(copy.runs[half]), "r"(copy.run_bytes[half]), "r"(landed), "l"(policy)
          : "memory");
    }
  }

  Workgroup::Tile* tiles_;
  RingState& ring_;
  int64_t deadline_ns_;
  Place next_;
  RingPlace<Workgroup::kStagedTiles> staged_;
  RingPlace<Workgroup::kStagedTiles> awaited_;
};

}  // namespace longwave::wave
