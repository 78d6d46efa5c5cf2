// NVIDIA: dequantising small codes in registers, and summing what comes out on mma.sync.
#pragma once

#include <cstdint>

#include "abi/tile.hpp"
#include "kernels/arch/mma_sync_gemm.hpp"
#include "longwave/wave/arch/nvidia.hpp"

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

LONGWAVE_DEVICE uint32_t low_halves(uint32_t first, uint32_t second) {
  return permute_bytes(first, second, 0x5410);
}

LONGWAVE_DEVICE uint32_t high_halves(uint32_t first, uint32_t second) {
  return permute_bytes(first, second, 0x7632);
}

/// `word`, with bits 8 to 15 taken from byte `index` of `bytes`.
LONGWAVE_DEVICE uint32_t with_second_byte(uint32_t word, uint32_t bytes, int index) {
  return permute_bytes(bytes, word, 0x7604 | index << 4);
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

/// In shared memory, with a copy for each lane, so that no look-up has a bank conflict.
class WordTable {
 public:
  static constexpr int kEntries = 256;

  /// Every lane of one wave calls.
  LONGWAVE_DEVICE void set(int entry, uint32_t word) { words_[entry][Nvidia::lane()] = word; }

  /// The entry that byte `index` of `bytes` names. One dot product makes its address.
  [[nodiscard]] LONGWAVE_DEVICE uint32_t at(uint32_t bytes, int index) const {
    const uint32_t address = __dp4a(bytes, uint32_t{sizeof(words_[0])} << 8 * index,
                                    Nvidia::shared_address(words_[0] + Nvidia::lane()));
    return *static_cast<const uint32_t*>(__cvta_shared_to_generic(address));
  }

  /// In one instruction, where the compiler would take two.
  static LONGWAVE_DEVICE uint32_t select_bits(uint32_t mask, uint32_t set, uint32_t clear) {
    uint32_t bits;
    asm("lop3.b32 %0, %1, %2, %3, 0xCA;" : "=r"(bits) : "r"(mask), "r"(set), "r"(clear));
    return bits;
  }

 private:
  uint32_t words_[kEntries][Nvidia::kWaveSize];
};

/// Two bf16 values, each times its own scale.
LONGWAVE_DEVICE uint32_t scale_pair(uint32_t pair, Bf16 low, Bf16 high) {
  return NvidiaPairs::product(pair, low_halves(low.bits, high.bits));
}

/// A wave's C[kWidth, MmaSyncGemm::kColumns] += A^T B, where A's 16 rows come a chunk at a time
/// in registers, and are dequantised once for kGroups pairs of B and C. Every lane must call each
/// function.
template <int kWidth, int kGroups = 1>
class RowSums {
 public:
  /// `row_at(row)` has a row of A from `first_chunk` on. Its `beside(other_row, chunk)` gives two
  /// Chunks, in which pair j of Chunk e is value 2j + e of both rows; if its kScaled is set, they
  /// lack its `scale()`. `column_of(group)` points at the 16 values of this lane's
  /// MmaSyncGemm::operand_column() of B, in shared memory.
  template <class RowAt, class ColumnOf>
  LONGWAVE_DEVICE void add(RowAt row_at, int first_chunk, ColumnOf column_of) {
    const int first = lane() % 4 * 2;
    using Row = decltype(row_at(0));
    const Row rows[4] = {row_at(first), row_at(first + 1), row_at(first + 8), row_at(first + 9)};
    uint32_t b[kGroups][2];
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) {
      const int half = i % 2;
      uint32_t& pair = b[i / 2][half];
      pair = reinterpret_cast<const uint32_t*>(column_of(i / 2))[lane() % 4 + 4 * half];
      if constexpr (Row::kScaled)
        pair = scale_pair(pair, rows[2 * half].scale(), rows[2 * half + 1].scale());
    }
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const int chunk = first_chunk + block * 8 + lane() / 4;
      const Vec<Chunk, 2> near = rows[0].beside(rows[1], chunk);
      const Vec<Chunk, 2> far = rows[2].beside(rows[3], chunk);
#pragma unroll
      for (int i = 0; i < 4 * kGroups; ++i) {
        const int j = i / kGroups;
        const int group = i % kGroups;
        MmaSyncGemm::mma(sums_[group][block][j],
                         {{near.at[0].at[j], near.at[1].at[j], far.at[0].at[j], far.at[1].at[j]}},
                         b[group][0], b[group][1]);
      }
    }
  }

  /// Multiplies each column of a C by `factor(column)`.
  template <class Factor>
  LONGWAVE_DEVICE void scale(int group, Factor factor) {
#pragma unroll
    for (int i = 0; i < kBlocks * 16; ++i)
      sums_[group][i / 16][i % 16 / 4][i % 4] *= factor(lane() % 4 * 2 + i % 2);
  }

  /// Calls `visit(chunk, column, sums)` for this lane's part of a C.
  template <class Visit>
  LONGWAVE_DEVICE void for_each(int group, Visit visit) const {
#pragma unroll
    for (int i = 0; i < 2 * kBlocks; ++i) {
      Vec<float, kChunkValues> sums;
#pragma unroll
      for (int value = 0; value < kChunkValues; ++value)
        sums.at[value] = sums_[group][i / 2][value / 2][value % 2 * 2 + i % 2];
      visit(i / 2 * 8 + lane() / 4, lane() % 4 * 2 + i % 2, sums);
    }
  }

 private:
  static constexpr int kBlocks = kWidth / kBlockCols;

#ifdef LONGWAVE_PERSISTENT
  static LONGWAVE_DEVICE int lane() { return Nvidia::lane(); }
#else
  /// Otherwise the addresses that follow from it would hold registers all through a step.
  [[nodiscard]] LONGWAVE_DEVICE int lane() const { return lane_; }
  int lane_ = Nvidia::reread_lane();
#endif

  float sums_[kGroups][kBlocks][4][4] = {};
};

}  // namespace longwave::wave
