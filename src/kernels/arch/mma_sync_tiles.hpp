// NVIDIA: products of square tiles in a wave's registers, on mma.sync.
#pragma once

#include "kernels/arch/mma_sync_gemm.hpp"

namespace longwave::wave {

/// Sums and bf16 operands lie alike, so one product's result is the next one's operand with no move
/// between lanes. A lane's values 2i and 2i + 1 are adjacent in a row. Every lane must call.
struct MmaSyncTiles {
  static constexpr int kSide = 16;
  static constexpr int kValues = 8;  ///< Of a lane.
  using Operand = Vec<uint32_t, kValues / 2>;

  static LONGWAVE_DEVICE int row(int i) { return Nvidia::lane() / 4 + i / 2 % 2 * 8; }
  static LONGWAVE_DEVICE int column(int i) { return Nvidia::lane() % 4 * 2 + i % 2 + i / 4 * 8; }

  /// c += a b^T
  static LONGWAVE_DEVICE void multiply(float (&c)[kValues], const Operand& a, const Operand& b) {
    MmaSyncGemm::mma(c, a, b.at[0], b.at[2]);
    MmaSyncGemm::mma(c + 4, a, b.at[1], b.at[3]);
  }
};

}  // namespace longwave::wave
