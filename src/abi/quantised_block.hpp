// How a GPU holds a quantised matrix: strips of 16 rows, each a run of blocks of 64 columns. A
// block has its codes and then all of their scales, so one copy fetches all that a wave needs.
// Plain data, for host and device.
//
// A weight is a level, which bf16 holds exactly, times an fp32 scale.
//
//   kFp8           The level is the code, an E4M3 that is no NaN.
//   kInt8, kInt4   The level is the unsigned code less the zero point. That takes the place of the
//                  scale's lowest byte, which counts as 0.
//   kFp4           The level is the code, an E2M1, times the fine scale of its 16 columns.
#pragma once

#include <cstdint>

#include "abi/operators.hpp"
#include "abi/tile.hpp"

namespace longwave {

/// Which of a block's weights share a scale.
enum class ScaleSpan : uint8_t {
  kParity,   ///< The even rows, and the odd ones, since gates and ups alternate.
  kRow,      ///< A row.
  kHalfRow,  ///< 32 columns of a row.
};

struct QuantisedBlock {
  /// A fine scale's byte is e << 3 | m, and stands for (1 + m / 8) 2^(e - kFineBias).
  static constexpr int kFineBias = 29;
  static constexpr int kMostFineExponent = 30;
  static constexpr int kFineCols = 16;

  WeightFormat format = WeightFormat::kBf16;
  ScaleSpan span = ScaleSpan::kParity;

  bool operator==(const QuantisedBlock&) const = default;

  [[nodiscard]] constexpr int code_bits() const { return format >= WeightFormat::kInt4 ? 4 : 8; }
  [[nodiscard]] constexpr int code_bytes() const {
    return wave::kBlockRows * wave::kBlockCols / 8 * code_bits();
  }

  /// Codes lie in a packed block's order, so that the same loads serve every matrix instruction.
  [[nodiscard]] constexpr int code_bit(int row, int col) const {
    const int half = col / 32;
    if (code_bits() == 8)
      return 32 * wave::PackedBlock::word(row, col / 8 % 4, col / 2 % 4) + 16 * half + col % 2 * 8;
    return 32 * wave::PackedBlock::word(row & ~1, col / 8 % 4, col / 2 % 4) + col % 2 * 16 +
           row % 2 * 8 + half * 4;
  }

  /// The rest are in bytes from the block's start.
  [[nodiscard]] constexpr int fine_scale(int row, int col) const {
    return code_bytes() + (row * wave::kBlockCols + col) / kFineCols;
  }

  [[nodiscard]] constexpr int scale(int row, int half) const {
    const int first = format == WeightFormat::kFp4 ? fine_scale(wave::kBlockRows, 0) : code_bytes();
    return first + 4 * (span == ScaleSpan::kParity ? row % 2 : row) +
           (span == ScaleSpan::kHalfRow ? half * 4 * wave::kBlockRows : 0);
  }

  /// A multiple of 16, as bulk copies need.
  [[nodiscard]] constexpr int bytes() const { return (scale(wave::kBlockRows - 1, 1) + 16) & ~15; }
};

static_assert(QuantisedBlock{WeightFormat::kFp8, ScaleSpan::kParity}.bytes() == 1040);
static_assert(QuantisedBlock{WeightFormat::kInt4, ScaleSpan::kRow}.bytes() == 576);

}  // namespace longwave
