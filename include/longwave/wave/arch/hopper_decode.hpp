// NVIDIA Hopper: widening small codes in registers, and summing what comes out on mma.sync.
#pragma once

#include <cstdint>

#include "../tile.hpp"
#include "hopper.hpp"
#include "hopper_product.hpp"

namespace longwave::wave {

/// Eight bf16 values, as their low bytes and their high bytes.
struct ByteTable {
  uint32_t low[2];
  uint32_t high[2];
};

/// Nibble i of `selector` picks byte i of the result from the eight of `low` and `high`.
LONGWAVE_DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selector));
  return bytes;
}

/// Pair j of the result is the table's entries at nibbles j and j + 4, which must be under 8.
LONGWAVE_DEVICE Chunk look_up(uint32_t nibbles, const ByteTable& table) {
  Chunk pairs;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const uint32_t selector = permute_bytes(nibbles, 0, i == 0 ? 0x20 : 0x31);
    const uint32_t low = permute_bytes(table.low[0], table.low[1], selector);
    const uint32_t high = permute_bytes(table.high[0], table.high[1], selector);
    pairs.at[2 * i] = permute_bytes(low, high, 0x6240);
    pairs.at[2 * i + 1] = permute_bytes(low, high, 0x7351);
  }
  return pairs;
}

/// Two bf16 values, each times `scale`.
LONGWAVE_DEVICE uint32_t scale_pair(uint32_t pair, Bf16 scale) {
  asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(scale.bits * 0x10001U));
  return pair;
}

/// A wave's C[kWidth, BlockProduct::kColumns] += A^T B, where A's 16 rows come a chunk at a time
/// in registers. Every lane must call each function.
template <int kWidth>
class RowSums {
 public:
  /// `row_at(row)(chunk)` gives a Chunk of A. `column` points at the 16 values of this lane's
  /// BlockProduct::operand_column() of B, in shared memory.
  template <class RowAt>
  LONGWAVE_DEVICE void add(RowAt row_at, const Bf16* column) {
    const int first = Hopper::lane() % 4 * 2;
    const decltype(row_at(0)) rows[4] = {row_at(first), row_at(first + 1), row_at(first + 8),
                                         row_at(first + 9)};
    const uint32_t* b = reinterpret_cast<const uint32_t*>(column) + Hopper::lane() % 4;
    const uint32_t b0 = b[0];
    const uint32_t b1 = b[4];
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      Chunk chunks[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) chunks[i] = rows[i](block * 8 + Hopper::lane() / 4);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const auto across = [&](int row, uint32_t selector) {
          return permute_bytes(chunks[row].at[j], chunks[row + 1].at[j], selector);
        };
        Hopper::BlockProduct::mma(
            sums_[block][j],
            {{across(0, 0x5410), across(0, 0x7632), across(2, 0x5410), across(2, 0x7632)}}, b0, b1);
      }
    }
  }

  /// Calls `visit(feature, column, sum)` for this lane's part of C. It may change `sum`.
  template <class Visit>
  LONGWAVE_DEVICE void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < kBlocks * 16; ++i) {
      visit(i / 16 * kBlockCols + Hopper::lane() / 4 * kChunkValues + i % 16 / 2,
            Hopper::lane() % 4 * 2 + i % 2, sums_[i / 16][i % 16 / 4][i % 4]);
    }
  }

 private:
  static constexpr int kBlocks = kWidth / kBlockCols;

  float sums_[kBlocks][4][4] = {};
};

}  // namespace longwave::wave
