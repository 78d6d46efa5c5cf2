// AMD CDNA: a ring of tiles in LDS, which all the waves fill between their own work.
#pragma once

#include <cstdint>

#include "../tile.hpp"
#include "cdna.hpp"

namespace longwave::wave {

/// There is one barrier for the whole workgroup, so no wave can stand aside to feed the others.
struct Cdna::Workgroup {
  static constexpr int kWaves = 4;
  static constexpr int kThreads = kWaves * kWaveSize;
  static constexpr int kLaunchThreads = kThreads;
  static constexpr int kSharedBytes = 64 * 1024;
  static constexpr int kTileValues = kWaves * kBlockRows * kBlockCols;
  static constexpr int kStagedTiles = 2;

  struct alignas(16) Tile {
    Bf16 values[kTileValues];
  };

  template <int kRingTiles>
  struct RingState {};

  /// Orders shared memory, and leaves global loads in flight.
  static LONGWAVE_DEVICE void barrier() {
    asm volatile("s_waitcnt lgkmcnt(0)\n\ts_barrier" ::: "memory");
  }
};

/// The contract is Hopper::TileStream's. The ring is small, so it is always kept full, and nothing
/// here can wait forever.
template <class Cursor, int kRingTiles>
class Cdna::TileStream {
 public:
  using RingState = Workgroup::RingState<kRingTiles>;

  template <class Body>
  static LONGWAVE_DEVICE void run(Workgroup::Tile* tiles, RingState& /*ring*/, Cursor cursor,
                                  Pacing /*pacing*/, int64_t /*deadline_ns*/, Body body) {
    TileStream stream(tiles, cursor);
    for (int slot = 0; slot < kRingTiles - 1; ++slot) stream.request(slot);
    body(stream);
  }

  LONGWAVE_DEVICE const Bf16* acquire() {
    // Loads return in order, so the tile is here once only the later tiles' loads are not.
    if (counted_) {
      asm volatile("s_waitcnt vmcnt(%0)" ::"n"((kRingTiles - 2) * kLoads) : "memory");
    } else {
      asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
    }
    // Now every wave's part has landed, and every wave is done with the slot before.
    Workgroup::barrier();
    request(slot_ == 0 ? kRingTiles - 1 : slot_ - 1);
    return tiles_[slot_].values;
  }

  LONGWAVE_DEVICE void release() { slot_ = slot_ + 1 == kRingTiles ? 0 : slot_ + 1; }

  LONGWAVE_DEVICE void begin_staging() const {}

  LONGWAVE_DEVICE void stage(Workgroup::Tile& tile, const Matrix& matrix, int col, int /*rows*/) {
    load_matrix(tile, matrix, 0, col);
    requested_since_staging_ = false;
  }

  LONGWAVE_DEVICE void await_staged() {
    // A tile of the ring that was requested later may stay in flight.
    if (requested_since_staging_) {
      asm volatile("s_waitcnt vmcnt(%0)" ::"n"(kLoads) : "memory");
    } else {
      asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
    }
    Workgroup::barrier();
  }

 private:
  static constexpr int kLaneValues = 2;
  static constexpr int kLoadValues = kLaneValues * kWaveSize;
  static constexpr int kWaveValues = kBlockRows * kBlockCols;
  static constexpr int kLoads = kWaveValues / kLoadValues;

  LONGWAVE_DEVICE TileStream(Workgroup::Tile* tiles, Cursor cursor)
      : tiles_(tiles), cursor_(cursor) {}

  /// Each wave makes kLoads loads for every tile. One with nothing to fetch reads a valid address
  /// again, which keeps the count that acquire() relies on.
  LONGWAVE_DEVICE void request(int slot) {
    TileCopy copy;
    counted_ = cursor_.next(copy);
    if (!counted_) return;
    requested_since_staging_ = true;
    if (copy.matrix != nullptr) {
      load_matrix(tiles_[slot], *copy.matrix, copy.row, copy.col);
    } else {
      const bool second = wave() >= Workgroup::kWaves / 2;
      const auto* run = static_cast<const Bf16*>(second ? copy.runs[1] : copy.runs[0]);
      const int values = (second ? copy.run_bytes[1] : copy.run_bytes[0]) / 2;
      const int first = wave() % (Workgroup::kWaves / 2) * kWaveValues;
      load_part(tiles_[slot], [&](int at) { return run + (first + at < values ? first + at : 0); });
    }
  }

  /// A wave's part is 16 rows of one block.
  static LONGWAVE_DEVICE void load_matrix(Workgroup::Tile& tile, const Matrix& source, int row,
                                          int col) {
    const Matrix& matrix = *global(&source);
    const bool wide = matrix.tile_rows == kWideRows;
    const int first_row = row + (wide ? wave() * kBlockRows : 0);
    const int last_row = matrix.rows - 1;
    const int64_t cols = matrix.cols;
    const Bf16* block =
        matrix.data + wave::min(col + (wide ? 0 : wave() * kBlockCols), matrix.cols - kBlockCols);
    // A lane cannot choose where its values land, so it swizzles where they come from.
    load_part(tile, [&](int at) {
      const int line = at / kBlockCols;
      return block + wave::min(first_row + line, last_row) * cols +
             swizzled(line, at % kBlockCols / kChunkValues) + at % kChunkValues;
    });
  }

  /// In assembly, because the compiler would drain every such load before any read of LDS.
  template <class SourceOf>
  static LONGWAVE_DEVICE void load_part(Workgroup::Tile& tile, SourceOf source_of) {
    Bf16* part = tile.values + wave() * kWaveValues;
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const Bf16* source = source_of(load * kLoadValues + lane() * kLaneValues);
      const auto target = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(
          (__attribute__((address_space(3))) Bf16*)(part + load * kLoadValues)));
#ifdef __gfx90a__
      asm volatile("s_nop 0\n\tglobal_load_dword %0, off lds" ::"v"(source), "{m0}"(target)
                   : "memory");
#else
      asm volatile("s_nop 0\n\tglobal_load_lds_dword %0, off" ::"v"(source), "{m0}"(target)
                   : "memory");
#endif
    }
  }

  Workgroup::Tile* tiles_;
  Cursor cursor_;
  int slot_ = 0;
  bool counted_ = true;  // whether a full ring of tiles is on its way
  bool requested_since_staging_ = false;
};

}  // namespace longwave::wave
