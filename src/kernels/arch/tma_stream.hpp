// NVIDIA Hopper: a ring of tiles in shared memory, which waves of its own fill by bulk copies.
#pragma once

#include <cstdint>

#include "abi/tile.hpp"
#include "kernels/arch/tma_tile_copy.hpp"
#include "longwave/wave/arch/hopper.hpp"
#include "longwave/wave/arch/hopper_barrier.hpp"

namespace longwave::wave {

/// The waves that compute. Four more are launched, the least that can give up their registers; a
/// thread of each may feed the ring. That needs sm_90a and `__launch_bounds__(kLaunchThreads, 1)`.
struct TmaWorkgroup : Hopper {
  static constexpr int kWaves = 8;
  static constexpr int kThreads = kWaves * kWaveSize;
  static constexpr int kLaunchThreads = kThreads + 4 * kWaveSize;
  static constexpr int kSharedBytes = 227 * 1024;
  static constexpr int kTileValues = kWaves * kBlockRows * kBlockCols;
  /// How many tiles a wide GEMM should stage at once.
  static constexpr int kStagedTiles = 4;

  /// Must start on a multiple of 1,024 bytes, the period of TMA's swizzle.
  struct alignas(16) Tile {
    Bf16 values[kTileValues];
  };

  template <int kRingTiles>
  struct RingState {
    Mbarrier landed[kRingTiles];
    Mbarrier released[kRingTiles];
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

  /// The end of the dynamic shared memory of a kernel that has kSharedBytes, and uses
  /// only_shared().
  template <class T>
  static LONGWAVE_DEVICE T* shared_end() {
    return static_cast<T*>(__cvta_shared_to_generic(kReservedSharedBytes + kSharedBytes));
  }

  /// The same value, which is worked out before this.
  static LONGWAVE_DEVICE uint32_t settled(uint32_t value) {
    asm volatile("" : "+r"(value));
    return value;
  }

  /// The host writes tensor maps to global memory, and TMA reads them by another proxy. Some thread
  /// of each workgroup must call this, and all pass a barrier, before a copy uses one.
  static LONGWAVE_DEVICE void acquire_matrix(const Matrix& matrix) {
    asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(matrix.tensor_map)
                 : "memory");
  }

  /// Adds one, and returns the count before. It orders nothing.
  static LONGWAVE_DEVICE int take_ticket(int32_t* count) { return atomicAdd(count, 1); }

  static LONGWAVE_DEVICE void barrier() {
    asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
  }
};

/// Delivers the tiles that a Cursor names, in order, running ahead as far as the ring allows.
/// `bool Cursor::next(TileCopy&)` names the next one; its source must not change during the kernel.
/// A GatedCursor may also stop at a gate, until open_gate() has written what it must read next.
/// One that stages can prefetch only with fewer than three producers.
template <class Cursor, int kRingTiles, bool kStages = false>
class TmaStream : Hopper {
 public:
  using RingState = TmaWorkgroup::RingState<kRingTiles>;
  /// Whether acquire_several() can give more than one.
  static constexpr bool kHoldsSeveral = true;

  /// Every launched thread calls this once; those that compute go on to `body(stream)`, which must
  /// take every tile. The kernel traps if one side keeps the other waiting past `deadline_ns`.
  /// If `slot_bytes` is more than a Tile, the ring has fewer slots, of that size.
  template <class Body>
  static LONGWAVE_DEVICE void run(TmaWorkgroup::Tile* tiles, RingState& ring, Cursor cursor,
                                  Pacing pacing, int64_t deadline_ns, Body body,
                                  int slot_bytes = 0) {
    if (thread() < kRingTiles) {
      ring.landed[thread()].init(1);
      ring.released[thread()].init(TmaWorkgroup::kWaves);
    }
    if (thread() < TmaWorkgroup::kStagedTiles) {
      ring.staged[thread()].init(1);
      ring.unstaged[thread()].init(TmaWorkgroup::kWaves);
    }
    pacing.producers = wave::max(1, wave::min(pacing.producers, int{kMostProducers}));
    const int cursors = pacing.producers + (pacing.prefetch_tiles > 0 ? 1 : 0);
    if (thread() == 0) {
      if constexpr (GatedCursor<Cursor>) {
        ring.at_gate.init(kStages ? wave::min(cursors, int{kMostProducers}) : cursors);
        ring.gate_opened.init(1);
        ring.gate_parity = 0;
      }
      ring.posted.init(1);
      ring.ended.init(TmaWorkgroup::kWaves);
      ring.progress = 0;
    }
    __syncthreads();
    TmaStream stream(tiles, ring, wave::max(slot_bytes, int{kTileBytes}), deadline_ns);
    const int own_wave = uniform(wave());
    if (own_wave < TmaWorkgroup::kWaves) {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 216;");
      body(stream);
      if constexpr (kStages) stream.start_staging(tiles, {});
      ring.ended.arrive_as_wave();
    } else {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 72;");
      if (!elect()) return;
      const int helper = own_wave - TmaWorkgroup::kWaves;
      pacing.tiles_in_flight = wave::min(pacing.tiles_in_flight, stream.slots_);
      pacing.reserve_tiles = wave::min(pacing.reserve_tiles, stream.slots_);
      if (kStages && helper == kMostProducers) {
        stream.stage();
      } else if (helper < cursors) {
        stream.walk(cursor, pacing, helper);
      }
    }
  }

  /// Waits for the next tile. Every computing thread must call, then release() before the next.
  LONGWAVE_DEVICE const Bf16* acquire(int /*place_in_burst*/ = 0) {
    ring_.landed[next_.slot].wait_forever(next_.parity);
    return tile_at(next_);
  }

  /// Waits for the next `count` together, which costs little more than for one. Any others of the
  /// kMost repeat the last.
  template <int kMost>
  LONGWAVE_DEVICE HeldTiles<kMost> acquire_several(int count = kMost, int /*place_in_burst*/ = 0) {
    HeldTiles<kMost> tiles;
    for (bool landed = false; !landed;) {
      landed = true;
#pragma unroll
      for (int i = 0; i < kMost; ++i) {
        const Place place = i == 0 ? next_ : after(wave::min(i, count - 1));
        landed &= ring_.landed[place.slot].passes_soon(place.parity);
        tiles.at[i] = tile_at(place);
      }
    }
    return tiles;
  }

  LONGWAVE_DEVICE void release() {
    ring_.released[next_.slot].arrive_as_wave();
    advance();
  }

  LONGWAVE_DEVICE void release_several(int count) {
    sync_lanes();
    if (lane() < count) ring_.released[after(lane()).slot].arrive();
    next_ = after(count);
  }

  /// Once it has taken all the tiles before a gate, every computing thread calls this. One wave
  /// calls `write()`, while no cursor reads, and all can read what it wrote afterwards.
  template <class Write>
  LONGWAVE_DEVICE void open_gate(Write write) {
    if (uniform(wave()) == 0) {
      const uint32_t parity = ring_.gate_parity;
      ring_.at_gate.wait_forever(parity);
      write();
      sync_lanes();
      if (lane() == 0) {
        ring_.gate_parity = parity ^ 1;
        ring_.gate_opened.arrive();
      }
    }
    TmaWorkgroup::barrier();
  }

  /// Starts to copy `source` through the kStagedTiles at `tiles`. Every computing thread makes this
  /// call and the next two. It follows the barrier that made the source visible, and that ended any
  /// other use of the tiles.
  LONGWAVE_DEVICE void start_staging(TmaWorkgroup::Tile* tiles, const StagedTiles& source) {
    static_assert(kStages);
    if (thread() != 0) return;
    ring_.staging = source;
    ring_.staging_tiles = shared_address(tiles);
    ring_.posted.arrive();
  }

  /// Waits for tile `step` of those, which is the first of `rest`.
  LONGWAVE_DEVICE const Bf16* acquire_staged(TmaWorkgroup::Tile* tiles, const StagedTiles& /*rest*/,
                                             uint32_t /*step*/) {
    const uint32_t slot = staged_ % TmaWorkgroup::kStagedTiles;
    ring_.staged[slot].wait_forever(staged_ / TmaWorkgroup::kStagedTiles % 2);
    ++staged_;
    return tiles[slot].values;
  }

  /// Frees the oldest, which may be after the next was acquired.
  LONGWAVE_DEVICE void release_staged() {
    ring_.unstaged[unstaged_++ % TmaWorkgroup::kStagedTiles].arrive_as_wave();
  }

 private:
  static constexpr int kMostProducers = 3;
  using Copier = TileCopier<TmaWorkgroup::kWaves>;
  static constexpr int kTileBytes = Copier::kTileBytes;

  // Paced by their count, emptier tiles would leave memory idle.
  static constexpr int kPacedBytes = kTileBytes * 3 / 4;

  /// As a RingPlace, in a ring whose slots are counted as the kernel starts.
  struct Place {
    int slot = 0;
    uint32_t parity = 0;
  };

  LONGWAVE_DEVICE TmaStream(TmaWorkgroup::Tile* tiles, RingState& ring, int slot_bytes,
                            int64_t deadline_ns)
      : tiles_(tiles),
        ring_(ring),
        slot_bytes_(slot_bytes),
        slots_(slot_bytes == kTileBytes ? kRingTiles : kRingTiles * kTileBytes / slot_bytes),
        deadline_ns_(deadline_ns) {}

  [[nodiscard]] LONGWAVE_DEVICE const Bf16* tile_at(Place place) const {
    return reinterpret_cast<const Bf16*>(reinterpret_cast<const std::byte*>(tiles_) +
                                         place.slot * slot_bytes_);
  }

  /// Up to a lap from the next tile's place.
  [[nodiscard]] LONGWAVE_DEVICE Place before(int places) const {
    const bool wraps = next_.slot < places;
    return {next_.slot - places + (wraps ? slots_ : 0), next_.parity ^ (wraps ? 1 : 0)};
  }
  [[nodiscard]] LONGWAVE_DEVICE Place after(int places) const {
    const bool wraps = next_.slot + places >= slots_;
    return {next_.slot + places - (wraps ? slots_ : 0), next_.parity ^ (wraps ? 1 : 0)};
  }

  LONGWAVE_DEVICE void advance() {
    if (++next_.slot == slots_) next_ = {0, next_.parity ^ 1};
  }

  static LONGWAVE_DEVICE bool passed(const Mbarrier* barriers, Place place) {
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

  /// The producers take the tiles in turn, and the helper after them prefetches. They share one
  /// loop, since a second copy of the cursor's code would crowd the instruction cache.
  LONGWAVE_DEVICE void walk(Cursor& cursor, const Pacing& pacing, int helper) {
    const Copier copier(true);
    auto due_ns = static_cast<uint32_t>(now_ns());
    int turn = helper;
    int index = 0;
    for (TileCopy copy;; ++index, advance()) {
      if (!next_tile(cursor, copy, helper < pacing.producers, index)) break;
      if (helper == pacing.producers) {
        if (prefetch_is_due(index, pacing, due_ns)) prefetch(copier, copy, pacing, due_ns);
      } else if (index == turn) {
        turn += pacing.producers;
        produce(copier, copy, index, pacing);
      }
    }
    if (helper == pacing.producers) return;
    ring_.progress = INT32_MAX;
    // The computing waves have no time to watch the clock, so this does it for them.
    if (helper == 0) wait_until([&] { return ring_.ended.passes_soon(0); });
  }

  LONGWAVE_DEVICE bool next_tile(Cursor& cursor, TileCopy& copy, bool produces, int index) {
    if constexpr (GatedCursor<Cursor>) {
      while (!cursor.next(copy)) {
        if (!cursor.at_gate()) return false;
        // Another producer may have left less there, and the prefetcher would wait for more.
        if (produces) ring_.progress = 2 * index;
        const uint32_t parity = ring_.gate_parity;
        ring_.at_gate.arrive();
        wait_until([&] { return ring_.gate_opened.passes_soon(parity); });
        cursor.pass_gate();
      }
      return true;
    } else {
      return cursor.next(copy);
    }
  }

  LONGWAVE_DEVICE void produce(const Copier& copier, const TileCopy& copy, int index,
                               const Pacing& pacing) {
    const int bytes = Copier::bytes_of(copy);
    const Place evicted = before(slots_);
    if (!passed(ring_.released, evicted)) {
      ring_.progress = 2 * index + 1;
      // A full ring means that the other waves are the slower, and need the issue slots.
      wait_until([&] { return ring_.released[evicted.slot].passes_soon(evicted.parity); });
    }
    ring_.progress = 2 * index + 2;
    if (bytes >= kPacedBytes) {
      const Place flight = before(pacing.tiles_in_flight);
      const Place reserve = before(pacing.reserve_tiles);
      wait_until([&] { return passed(ring_.landed, flight) || passed(ring_.released, reserve); });
    }
    Mbarrier& landed = ring_.landed[next_.slot];
    landed.arrive_expecting(bytes);
    copier.request(copy, shared_address(tile_at(next_)), landed.address());
  }

  LONGWAVE_DEVICE void stage() {
    constexpr int kCols = TmaWorkgroup::kTileValues / kWideRows;
    const Copier copier(false);
    RingPlace<TmaWorkgroup::kStagedTiles> place;
    for (uint32_t parity = 0;; parity ^= 1) {
      // The waves that post have deadlines of their own.
      while (!ring_.posted.passes_soon(parity)) {
      }
      const StagedTiles source = ring_.staging;
      const uint32_t tiles = ring_.staging_tiles;
      if (source.matrix == nullptr) return;
      asm volatile("fence.proxy.async;" ::: "memory");
      for (int col = source.col; col < source.end_col; col += kCols, place.advance()) {
        wait_until([&] { return ring_.unstaged[place.slot].passes_soon(place.parity ^ 1); });
        Mbarrier& landed = ring_.staged[place.slot];
        landed.arrive_expecting(kTileBytes / kWideRows * input_rows(source.rows));
        copier.request({.matrix = source.matrix, .row = 0, .col = col},
                       tiles + place.slot * kTileBytes, landed.address());
      }
    }
  }

  /// Waits until tile `index` should be prefetched, or a producer has taken it. That keeps memory
  /// busy while the ring is full. Once ahead it goes on, or memory would rest while the ring
  /// refills from the L2. Nothing tells when a prefetch lands, so the clock sets the pace.
  LONGWAVE_DEVICE bool prefetch_is_due(int index, const Pacing& pacing, uint32_t due_ns) const {
    constexpr int kLeastLead = 2;
    constexpr int kNapNs = 40;
    for (;; __nanosleep(kNapNs)) {
      const int progress = ring_.progress;
      const int lead = index - (progress >> 1);
      if (lead < 0) return false;
      const bool wanted = lead < pacing.prefetch_tiles && (progress % 2 != 0 || lead >= kLeastLead);
      // Unsigned, so that a time long past cannot seem to be ahead.
      const uint32_t early = due_ns - static_cast<uint32_t>(now_ns()) - 1;
      if (wanted && early >= static_cast<uint32_t>(pacing.prefetch_ns)) return true;
    }
  }

  static LONGWAVE_DEVICE void prefetch(const Copier& copier, const TileCopy& copy,
                                       const Pacing& pacing, uint32_t& due_ns) {
    copier.prefetch(copy);
    const uint32_t pace = Copier::bytes_of(copy) * pacing.prefetch_ns / kTileBytes;
    const uint32_t late = static_cast<uint32_t>(now_ns()) - due_ns;
    due_ns += pace + (late < pace / 2 ? 0 : late);
  }

  TmaWorkgroup::Tile* tiles_;
  RingState& ring_;
  int slot_bytes_;
  int slots_;
  int64_t deadline_ns_;
  Place next_;
  uint32_t staged_ = 0;
  uint32_t unstaged_ = 0;
};

}  // namespace longwave::wave
