// NVIDIA: a ring of tiles in shared memory, which waves of its own fill.
#pragma once

#include <cstdint>

#include "kernels/arch/producer_workgroup.hpp"

namespace longwave::wave {

/// Delivers the tiles that a Cursor names, in order, running ahead as far as the ring allows.
/// `bool Cursor::next(TileCopy&)` names the next one; its source must not change during the kernel.
/// A GatedCursor may also stop at a gate, until open_gate() has written what it must read next.
/// One that stages can prefetch only with fewer than three producers.
template <class Workgroup, class Cursor, int kRingTiles, bool kStages>
class ProducerStream : Nvidia {
 public:
  using RingState = typename Workgroup::template RingState<kRingTiles>;
  using Tile = ProducerWorkgroup::Tile;
  /// By acquire_several().
  static constexpr int kMostHeld = Workgroup::kLeastSlots;
  static_assert(kRingTiles >= kMostHeld);

  /// Every launched thread calls this once; those that compute go on to `body(stream)`, which must
  /// take every tile. The kernel traps if one side keeps the other waiting past `deadline_ns`.
  /// If `slot_bytes` is more than a Tile, the ring has fewer slots, of that size. One that grows
  /// stops `end_bytes` before the end of shared memory.
  template <class Body>
  static LONGWAVE_DEVICE void run(Tile* tiles, RingState& ring, Cursor cursor, Pacing pacing,
                                  int64_t deadline_ns, Body body, int slot_bytes = 0,
                                  int end_bytes = 0) {
    if (thread() < RingState::kSlots) {
      ring.landed[thread()].init(Copier::kArrivals);
      ring.released[thread()].init(Workgroup::kWaves);
    }
    if (thread() < Workgroup::kStagedTiles) {
      ring.staged[thread()].init(Copier::kArrivals);
      ring.unstaged[thread()].init(Workgroup::kWaves);
    }
    ProducerStream stream(Workgroup::ring(tiles, kRingTiles - pacing.lent_tiles, end_bytes), ring,
                          wave::max(slot_bytes, int{kTileBytes}), deadline_ns);
    // With more producers than slots, one could take an earlier lap's release for its own.
    if (kMostHeld < kMostProducers) pacing.producers = wave::min(pacing.producers, stream.slots_);
    pacing.producers = wave::max(1, wave::min(pacing.producers, int{kMostProducers}));
    const int cursors = pacing.producers + (pacing.prefetch_tiles > 0 ? 1 : 0);
    if (thread() == 0) {
      if constexpr (GatedCursor<Cursor>) {
        ring.at_gate.init(kStages ? wave::min(cursors, int{kMostProducers}) : cursors);
        ring.gate_opened.init(1);
        ring.gate_parity = 0;
      }
      ring.posted.init(1);
      ring.ended.init(Workgroup::kWaves);
      ring.progress = 0;
    }
    __syncthreads();
    const int own_wave = uniform(wave());
    if (own_wave < Workgroup::kWaves) {
      Workgroup::start_computing();
      body(stream);
      if constexpr (kStages) stream.start_staging(tiles, {});
      ring.ended.arrive_as_wave();
    } else {
      Workgroup::start_feeding();
      if (!Copier::takes_part()) return;
      const int helper = own_wave - Workgroup::kWaves;
      pacing.tiles_in_flight = wave::min(pacing.tiles_in_flight, stream.slots_);
      // With fewer, a producer could wait for the release of a tile that is held for its own.
      pacing.reserve_tiles =
          wave::min(wave::max(pacing.reserve_tiles, int{kMostHeld}), stream.slots_);
      if (kStages && helper == kMostProducers) {
        stream.stage();
      } else if (helper < cursors) {
        stream.walk(cursor, pacing, helper);
      }
      Copier::finish();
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
    Workgroup::barrier();
  }

  /// Starts to copy `source` through the kStagedTiles at `tiles`. Every computing thread makes this
  /// call and the next two. It follows the barrier that made the source visible, and that ended any
  /// other use of the tiles.
  LONGWAVE_DEVICE void start_staging(Tile* tiles, const StagedTiles& source) {
    static_assert(kStages);
    if (thread() != 0) return;
    ring_.staging = source;
    ring_.staging_tiles = shared_address(tiles);
    ring_.posted.arrive();
  }

  /// Waits for tile `step` of those, which is the first of `rest`.
  LONGWAVE_DEVICE const Bf16* acquire_staged(Tile* tiles, const StagedTiles& /*rest*/,
                                             uint32_t /*step*/) {
    const uint32_t slot = staged_ % Workgroup::kStagedTiles;
    ring_.staged[slot].wait_forever(staged_ / Workgroup::kStagedTiles % 2);
    ++staged_;
    return tiles[slot].values;
  }

  /// Frees the oldest, which may be after the next was acquired.
  LONGWAVE_DEVICE void release_staged() {
    ring_.unstaged[unstaged_++ % Workgroup::kStagedTiles].arrive_as_wave();
  }

 private:
  static constexpr int kMostProducers = 3;
  using Copier = typename Workgroup::Copier;
  static constexpr int kTileBytes = Workgroup::kTileBytes;

  // Paced by their count, emptier tiles would leave memory idle.
  static constexpr int kPacedBytes = kTileBytes * 3 / 4;

  /// As a RingPlace, in a ring whose slots are counted as the kernel starts.
  struct Place {
    int slot = 0;
    uint32_t parity = 0;
  };

  LONGWAVE_DEVICE ProducerStream(ProducerWorkgroup::Ring slots, RingState& ring, int slot_bytes,
                                 int64_t deadline_ns)
      : tiles_(slots.tiles),
        ring_(ring),
        slot_bytes_(slot_bytes),
        slots_(slot_bytes == kTileBytes ? slots.bytes / kTileBytes : slots.bytes / slot_bytes),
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
        Copier::arrive(ring_.at_gate);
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
    const int bytes = bytes_of(copy);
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
    copier.request(copy, bytes, shared_address(tile_at(next_)), ring_.landed[next_.slot]);
  }

  LONGWAVE_DEVICE void stage() {
    constexpr int kCols = Workgroup::kTileValues / kWideRows;
    const Copier copier(false);
    RingPlace<Workgroup::kStagedTiles> place;
    for (uint32_t parity = 0;; parity ^= 1) {
      // The waves that post have deadlines of their own.
      while (!ring_.posted.passes_soon(parity)) {
      }
      const StagedTiles source = ring_.staging;
      const uint32_t tiles = ring_.staging_tiles;
      if (source.matrix == nullptr) return;
      Copier::see_stores();
      for (int col = source.col; col < source.end_col; col += kCols, place.advance()) {
        wait_until([&] { return ring_.unstaged[place.slot].passes_soon(place.parity ^ 1); });
        copier.request({.matrix = source.matrix, .row = 0, .col = col},
                       kTileBytes / kWideRows * input_rows(source.rows),
                       tiles + place.slot * kTileBytes, ring_.staged[place.slot]);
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
    const uint32_t pace = bytes_of(copy) * pacing.prefetch_ns / kTileBytes;
    const uint32_t late = static_cast<uint32_t>(now_ns()) - due_ns;
    due_ns += pace + (late < pace / 2 ? 0 : late);
  }

  Tile* tiles_;
  RingState& ring_;
  int slot_bytes_;
  int slots_;
  int64_t deadline_ns_;
  Place next_;
  uint32_t staged_ = 0;
  uint32_t unstaged_ = 0;
};

}  // namespace longwave::wave
