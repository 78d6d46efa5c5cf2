// What the host must know to launch the AMD kernels. Plain data, for host and device.
#pragma once

#include <cstdint>

#include "abi/block_format.hpp"
#include "abi/experts.hpp"
#include "abi/tile.hpp"

namespace longwave::kernels {

/// In a workgroup of any of them.
inline constexpr int kCdnaThreads = 256;
/// The least that any target gives one.
inline constexpr int kCdnaSharedBytes = 64 * 1024;
/// In a tile of flash attention.
inline constexpr int kCdnaFlashQueries = 128;

/// output = input x weights^T. A workgroup takes kRows rows and kOutputs outputs.
struct LargeGemmLaunch {
  static constexpr int kRows = wave::kWideRows;
  static constexpr int kOutputs = 4 * wave::kWideRows;

  wave::Matrix weights;
  wave::Matrix input;
  wave::Bf16* output;
  /// If it is not null, these take the sums in place of `output`, and add them to those of any
  /// earlier columns.
  float* sums;
  int32_t first_col;
  int32_t end_col;
  int32_t outputs;  ///< Of one expert, if it is grouped.
  ExpertTiles groups;
  const std::byte* blocks;  ///< The weights, unless they are in bf16.
  BlockFormat format;
};

/// The workgroups that the hardware put on each die, and how many saw all the others start.
struct Census {
  uint32_t on_die[16];
  uint32_t started;
  uint32_t saw_all;
};

/// What a workgroup of longwave_read reads.
inline constexpr int kReadBlockBytes = 8 * 16 * kCdnaThreads;

}  // namespace longwave::kernels
