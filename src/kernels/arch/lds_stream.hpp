// AMD CDNA: a ring of tiles in LDS, which all the waves fill between their own work.
#pragma once

#include <cstdint>

#include "abi/tile.hpp"
#include "kernels/arch/lds_load.hpp"
#include "longwave/wave/arch/cdna.hpp"

namespace longwave::wave {

/// There is one barrier for the whole workgroup, so no wave can stand aside to feed the others.
struct LdsWorkgroup : Cdna {
  using Load = LdsLoad;

  static constexpr int kWaves = 4;
  static constexpr int kThreads = kWaves * kWaveSize;
  static constexpr int kLaunchThreads = kThreads;
#ifdef __gfx950__
  // Over half of the LDS, so that a compute unit has one worker. A deeper ring would only delay
  // the worker's stores, which finish behind it.
  static constexpr int kSharedBytes = 96 * 1024;
#else
  static constexpr int kSharedBytes = 64 * 1024;
#endif
  static constexpr int kTileValues = kWaves * kBlockRows * kBlockCols;
  static constexpr int kStagedTiles = 2;
  static constexpr bool kRingGrows = false;
  static constexpr bool kFewRegisters = false;

  struct alignas(16) Tile {
    Bf16 values[kTileValues];
  };

  template <int kRingTiles>
  struct RingState {
    alignas(16) unsigned char cursors[kWaves][256];
  };

  static constexpr bool kDeepTiles = false;

  static LONGWAVE_DEVICE const std::byte* block_of(const Bf16* tile, int index,
                                                   int /*block_bytes*/) {
    return reinterpret_cast<const std::byte*>(tile + index * kBlockRows * kBlockCols);
  }

  /// The loads read a matrix's plain fields, which need no fence.
  static LONGWAVE_DEVICE void acquire_matrix(const Matrix& /*matrix*/) {}

  static LONGWAVE_DEVICE int take_ticket(int32_t* count) {
    return __hip_atomic_fetch_add(global(count), 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  }

  /// Orders shared memory, and leaves global loads in flight.
  static LONGWAVE_DEVICE void barrier() {
    asm volatile("s_waitcnt lgkmcnt(0)\n\ts_barrier" ::: "memory");
  }
};

/// A wave's part of a tile: kBlockRows lines of kBlockCols values.
struct TilePart {
  static constexpr int kLineBytes = kBlockCols * sizeof(Bf16);
  static constexpr int kBytes = kBlockRows * kLineBytes;

  const void* base;
  uint32_t line_stride;  ///< In bytes. 0 for a plain run, which needs no swizzle.
  uint32_t last_offset;  ///< Lanes past the source's end read this again, so that the loads stay
                         ///< counted.

  static LONGWAVE_DEVICE TilePart of(const Matrix& matrix, int row, int col) {
    const int rows = Cdna::load_constant(&matrix.rows);
    const int cols = Cdna::load_constant(&matrix.cols);
    const bool wide = Cdna::load_constant(&matrix.tile_rows) == kWideRows;
    const int top = wave::min(row + (wide ? Cdna::wave() * kBlockRows : 0), rows - 1);
    const int left = wave::min(col + (wide ? 0 : Cdna::wave() * kBlockCols), cols - kBlockCols);
    const uint32_t stride = cols * sizeof(Bf16);
    const uint32_t last_line = wave::min(kBlockRows, rows - top) - 1;
    return {Cdna::load_constant(&matrix.data) + int64_t{top} * cols + left, stride,
            last_line * stride + kLineBytes - LdsLoad::kLaneBytes};
  }

  static LONGWAVE_DEVICE TilePart of(const BlockRuns& tile) {
    const int start = tile.strip_bytes != 0
                          ? Cdna::wave() * tile.strip_bytes
                          : wave::min(Cdna::wave() * tile.pitch, tile.run_bytes - tile.pitch);
    return {tile.first + start, 0, static_cast<uint32_t>(tile.pitch - LdsLoad::kLaneBytes)};
  }

  static LONGWAVE_DEVICE TilePart of(const TileCopy& copy) {
    if (copy.blocks.run_bytes != 0) return of(copy.blocks);
    if (copy.matrix != nullptr) return of(*copy.matrix, copy.row, copy.col);
    constexpr int kRunWaves = LdsWorkgroup::kWaves / 2;
    const bool second = Cdna::wave() >= kRunWaves;
    const int start = Cdna::wave() % kRunWaves * kBytes;
    const int bytes = (second ? copy.run_bytes[1] : copy.run_bytes[0]) - start;
    return {
        static_cast<const char*>(second ? copy.runs[1] : copy.runs[0]) + (bytes > 0 ? start : 0), 0,
        static_cast<uint32_t>(wave::max(0, bytes - LdsLoad::kLaneBytes))};
  }

  LONGWAVE_DEVICE void start_loading(LdsWorkgroup::Tile& tile) const {
    const uint32_t stride = line_stride != 0 ? line_stride : kLineBytes;
    const uint32_t swizzle = line_stride != 0 ? 7 * sizeof(Chunk) : 0;
    LdsLoad::start<kBytes>(
        tile.values + Cdna::wave() * kBlockRows * kBlockCols, base, [&](uint32_t at) {
          const uint32_t line = at / kLineBytes;
          const uint32_t turn = line * static_cast<uint32_t>(sizeof(Chunk)) & swizzle;
          return wave::min(line * (stride & 0xFFFFFF) + (at % kLineBytes ^ turn), last_offset);
        });
  }
};

/// The contract is TmaStream's. The ring is small, so it is always kept full, and nothing
/// here can wait forever. Each wave's cursor lives in LDS, runs in spurts and leaves its tiles in a
/// queue, one a lane, so that its code and its registers stay out of the inner loops.
template <class Cursor, int kRingTiles, bool kStages = false>
class LdsStream : Cdna {
 public:
  using RingState = LdsWorkgroup::RingState<kRingTiles>;
  static constexpr int kMostHeld = 1;

  template <class Body>
  static LONGWAVE_DEVICE void run(LdsWorkgroup::Tile* tiles, RingState& ring, Cursor cursor,
                                  Pacing /*pacing*/, int64_t /*deadline_ns*/, Body body,
                                  int /*slot_bytes*/ = 0, int /*end_bytes*/ = 0) {
    static_assert(sizeof(Cursor) <= sizeof(ring.cursors[0]));
    __builtin_memcpy(ring.cursors[wave()], &cursor, sizeof(Cursor));
    LdsStream stream(tiles, ring);
    stream.fill();
    body(stream);
  }

  LONGWAVE_DEVICE const Bf16* acquire(int place_in_burst = 0) {
    if (place_in_burst == 0 && queued_ < kBurstTiles) top_up();
    // The tile is here once only the later tiles are not. The last few have none behind them.
    if (queued_ >= 0) {
      LdsLoad::await_all_but<(kRingTiles - 2) * TilePart::kBytes>();
    } else {
      LdsLoad::await_all_but<0>();
    }
    // Now every wave's part has landed, and every wave is done with the slot before.
    LdsWorkgroup::barrier();
    request(slot_ == 0 ? kRingTiles - 1 : slot_ - 1);
    return tiles_[slot_].values;
  }

  template <int kMost>
    requires(kMost == 1)
  LONGWAVE_DEVICE HeldTiles<1> acquire_several(int /*count*/, int place_in_burst) {
    return {{acquire(place_in_burst)}};
  }

  LONGWAVE_DEVICE void release() { slot_ = slot_ + 1 == kRingTiles ? 0 : slot_ + 1; }
  LONGWAVE_DEVICE void release_several(int /*count*/) { release(); }

  /// The ring has drained, and each wave's cursor has stopped at the gate.
  template <class Write>
  LONGWAVE_DEVICE void open_gate(Write write) {
    if (wave() == 0) write();
    LdsWorkgroup::barrier();
    cursor().pass_gate();
    fill();
  }

  /// Later staged tiles start at this row of their matrix, and not at its top.
  LONGWAVE_DEVICE void stage_from_row(int row) { staged_row_ = row; }

  LONGWAVE_DEVICE void start_staging(LdsWorkgroup::Tile* tiles, const StagedTiles& source) {
    if (wave() * kBlockRows < source.rows) {
      TilePart::of(*source.matrix, staged_row_, source.col).start_loading(*tiles);
    }
    requested_since_staging_ = false;
  }

  LONGWAVE_DEVICE const Bf16* acquire_staged(LdsWorkgroup::Tile* tiles, StagedTiles rest,
                                             uint32_t step) {
    // A tile of the ring that was requested later may stay in flight.
    if (requested_since_staging_) {
      LdsLoad::await_all_but<TilePart::kBytes>();
    } else {
      LdsLoad::await_all_but<0>();
    }
    // Now every wave is done with the other tile.
    LdsWorkgroup::barrier();
    rest.col += kBlockCols;
    if (rest.col < rest.end_col) start_staging(tiles + (step + 1) % 2, rest);
    return tiles[step % 2].values;
  }

  LONGWAVE_DEVICE void release_staged() const {}

 private:
  static constexpr int kQueueTiles = 2 * kBurstTiles;
  static_assert(kRingTiles >= 2 && kRingTiles <= kQueueTiles);

  LONGWAVE_DEVICE LdsStream(LdsWorkgroup::Tile* tiles, RingState& ring)
      : tiles_(tiles), ring_(ring) {}

  [[nodiscard]] LONGWAVE_DEVICE Cursor& cursor() const {
    return *reinterpret_cast<Cursor*>(ring_.cursors[wave()]);
  }

  /// Of an empty ring.
  LONGWAVE_DEVICE void fill() {
    slot_ = queued_ = 0;
    top_up();
#pragma unroll 1
    for (int slot = 0; slot < kRingTiles - 1; ++slot) request(slot);
  }

  LONGWAVE_DEVICE void top_up() {
    Cursor& own = cursor();
#pragma unroll 1
    for (TileCopy copy; queued_ < kQueueTiles && own.next(copy); ++queued_) {
      const TilePart part = TilePart::of(copy);
      sync_lanes();  // Keeps the cursor from moving into registers for the loop.
      if (lane() == (head_ + queued_) % kWaveSize) queue_ = bit_cast<Chunk>(part);
    }
  }

  LONGWAVE_DEVICE void request(int slot) {
    if (--queued_ < 0) return;
    Chunk part;
#pragma unroll
    for (int i = 0; i < 4; ++i) part.at[i] = __builtin_amdgcn_readlane(queue_.at[i], head_);
    head_ = (head_ + 1) % kWaveSize;
    bit_cast<TilePart>(part).start_loading(tiles_[slot]);
    requested_since_staging_ = true;
  }

  LdsWorkgroup::Tile* tiles_;
  RingState& ring_;
  Chunk queue_{};
  uint32_t head_ = 0;
  int queued_ = 0;  // negative once the cursor has stopped and the ring drains
  int slot_ = 0;
  int staged_row_ = 0;
  bool requested_since_staging_ = false;
};

}  // namespace longwave::wave
