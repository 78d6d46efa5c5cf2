// The one argument of prefill's GEMM on NVIDIA. Plain data, for host and device.
#pragma once

#include <cstdint>

#include "abi/block_format.hpp"
#include "abi/prefill_launch.hpp"
#include "abi/tile.hpp"

namespace longwave::kernels {

/// result = input x weights^T. A tile is what a pair of seats sums at once: some rows, some outputs
/// and one split of the columns. On Hopper a workgroup takes one seat, and elsewhere both.
///
/// The wide kernel sums a split's even blocks and its odd ones apart. A tile may do so too, for the
/// same bits; and two pairs may take one of those terms each, to fill the card's last wave.
struct CudaGemmLaunch {
  static constexpr int kOutputs = 128;  ///< Of a seat.
  static constexpr int kPair = 2;
  static constexpr int kRowStep = 64;  ///< There is a kernel for each multiple, up to these.
  static constexpr int kMostHopperRows = 256;
  static constexpr int kMostPortableRows = 128;
  static constexpr int kTallGroupRows = 192;  ///< On Hopper a grouped one has this, or kRowStep.
  static constexpr int kWaves = kOutputs / wave::kBlockRows;

  wave::Matrix input;  ///< In tiles of one block, and half of the kernel's rows.
  /// In tiles of one block and kOutputs rows. Unless they are in bf16 the tensor map is of {8-byte
  /// words of a strip, strips}.
  wave::Matrix weights;
  const std::byte* weight_blocks;  ///< Unless they are in bf16.
  BlockFormat blocks;
  ExpertTiles groups;
  int32_t outputs;  ///< Of one expert, if it is grouped.
  void* result;
  const float* scales;  ///< [row], with kGates. A tile reads past the last.
  /// [seat, then shared tile and place in the pair][a tile's rows x kOutputs]: a term that waits
  /// for the other.
  float* parked;
  uint32_t* tickets;  ///< [shared tile][place in the pair][wave]. They start and end as zeros.
  int32_t seats;      ///< The most that any launch has.
  int32_t tiles;
  int32_t whole_tiles;  ///< The rest are shared.
  int32_t first_split;  ///< The tiles' splits start at this one,
  int32_t splits;       ///< of so many.
  bool two_terms;
  GemmEnding ending;
  GateExponent gate;
};

}  // namespace longwave::kernels
