// What a tile stream moves from global to shared memory. Plain data, for host and device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "longwave/wave/packed.hpp"
#include "longwave/wave/types.hpp"

namespace longwave::wave {

/// A matrix tile is a row of blocks, one for each wave. A block is kBlockRows rows of kBlockCols
/// values, with each row's eight chunks at swizzled places, so that no access has a bank conflict.
inline constexpr int kBlockRows = 16;
inline constexpr int kBlockCols = 64;

/// Staggers rows of floats across the banks of shared memory.
inline constexpr int kBankPadding = 4;

/// A wide tile has as many values, in blocks of this many rows.
inline constexpr int kWideRows = 64;
/// A wide GEMM's input has a multiple of this many rows. If that is under kWideRows, its tiles'
/// blocks are only that tall: filling them out with zeros is several times slower than copying.
inline constexpr int kInputRowStep = 16;

#ifdef LONGWAVE_DEVICE
LONGWAVE_DEVICE int input_rows(int rows) { return (rows + kInputRowStep - 1) & -kInputRowStep; }

/// Where a row keeps its `chunk`, in values from the row's start.
LONGWAVE_DEVICE int swizzled(int row, int chunk) { return (chunk ^ (row & 7)) * kChunkValues; }
#endif

/// A row-major bf16 matrix. Its columns fill whole blocks. Kernels read this from global memory.
struct alignas(64) Matrix {
  /// Hopper's TMA reads this: a CUtensorMap of {kBlockCols, rows, cols / kBlockCols} whose
  /// box is one tile, with the 128-byte swizzle.
  unsigned char tensor_map[128];
  const Bf16* data;
  int32_t rows;
  int32_t cols;
  int32_t tile_rows;  ///< kBlockRows or kWideRows.
};

/// A tile of a matrix that is stored in blocks, which Workgroup::block_of() then finds in it.
struct BlockRuns {
  const std::byte* first = nullptr;
  int32_t run_bytes = 0;    ///< Of each strip.
  int32_t strip_bytes = 0;  ///< The matrix's, for a wide tile; 0 for a tile of one strip.
  int32_t pitch = 0;        ///< In bytes, of a wide tile's strips, or else of the blocks.
};

/// One tile's source: `blocks` if it has any, or else part of a matrix or, if that is null, a
/// run of bytes for each of its halves. What lies past the source's edges is left unspecified.
struct TileCopy {
  const Matrix* matrix;
  int32_t row;
  int32_t col;
  const void* runs[2];   ///< Valid addresses, even of empty runs.
  int32_t run_bytes[2];  ///< Multiples of 16.
  BlockRuns blocks{};
};

/// Tiles that cannot be fetched ahead, because the kernel itself writes their source: the top
/// `rows` of `matrix`, rounded up to a multiple of kInputRowStep, from `col` up to `end_col`.
struct StagedTiles {
  const Matrix* matrix;
  int32_t rows;
  int32_t col;
  int32_t end_col;
};

/// A cursor that learns of some of its tiles only as the kernel runs.
template <class Cursor>
concept GatedCursor = Cursor::kHasGates;

template <int kCount>
struct HeldTiles {
  const Bf16* at[kCount];
};

/// An unrolled loop may take up to this many tiles as one burst, and tell the stream the place of
/// each in it. The stream then needs its cursor's code only once there.
inline constexpr int kBurstTiles = 8;

/// How hard a stream pulls. Whatever is in flight delays the workgroup's own loads and signals, so
/// the best depth is the least that keeps memory busy.
struct Pacing {
  /// This many tiles are requested past the one in use, come what may.
  int32_t reserve_tiles;
  /// The rest of the ring fills with only this many in flight.
  int32_t tiles_in_flight;
  /// Up to three threads request tiles in turn.
  int32_t producers;
  /// While the ring is full, up to this many later tiles are fetched into the L2, unless they are
  /// of a plain matrix, whose ring already outlasts a sync point. A whole tile's bytes are asked
  /// for in each `prefetch_ns`.
  int32_t prefetch_tiles = 0;
  int32_t prefetch_ns = 0;
  /// The ring does without its last so many tiles, which the kernel may use for something else.
  int32_t lent_tiles = 0;
};

}  // namespace longwave::wave
