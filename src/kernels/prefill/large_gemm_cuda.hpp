// Prefill's GEMM, compiled for NVIDIA Hopper.
#pragma once

#include <cstdint>

#include "abi/block_format.hpp"
#include "abi/prefill_launch.hpp"
#include "abi/tile.hpp"

namespace longwave::kernels {

/// result = input x weights^T. Workgroups work in pairs, on the same rows and adjacent outputs. A
/// tile is what a pair sums at once: some rows, some outputs and one split of the columns.
///
/// The wide kernel sums a split's even blocks and its odd ones apart. A tile may do so too, for the
/// same bits; and two pairs may take one of those terms each, to fill the card's last wave.
struct HopperGemmLaunch {
  static constexpr int kOutputs = 128;  ///< Of a workgroup.
  static constexpr int kPair = 2;
  static constexpr int kRowStep = 64;         ///< There is a kernel for each multiple,
  static constexpr int kMostRows = 256;       ///< up to this.
  static constexpr int kTallGroupRows = 192;  ///< A grouped one has this, or kRowStep.
  static constexpr int kWaves = kOutputs / wave::kBlockRows;

  wave::Matrix input;  ///< In tiles of one block, and half of the kernel's rows.
  /// In tiles of one block and kOutputs rows. Unless they are in bf16 the tensor map is of {8-byte
  /// words of a strip, strips}.
  wave::Matrix weights;
  BlockFormat blocks;
  ExpertTiles groups;
  int32_t outputs;  ///< Of one expert, if it is grouped.
  void* result;
  const float* scales;  ///< [row], with kGates. A tile reads past the last.
  /// [workgroup, then shared tile and place in the pair][kMostRows x kOutputs]: a term that waits
  /// for the other.
  float* parked;
  uint32_t* tickets;   ///< [shared tile][place in the pair][wave]. They start and end as zeros.
  int32_t workgroups;  ///< The most that any launch has.
  int32_t tiles;
  int32_t whole_tiles;  ///< The rest are shared.
  int32_t first_split;  ///< The tiles' splits start at this one,
  int32_t splits;       ///< of so many.
  bool two_terms;
  GemmEnding ending;
  GateExponent gate;
};

struct HopperGemm {
  const void* entry = nullptr;  ///< Takes one HopperGemmLaunch.
  int threads = 0;
  int shared_bytes = 0;
};

HopperGemm hopper_gemm(WeightFormat format, int tile_rows, bool grouped);

}  // namespace longwave::kernels
