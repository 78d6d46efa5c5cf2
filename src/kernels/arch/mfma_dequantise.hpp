// AMD CDNA: dequantising small codes in registers, and summing what comes out on MFMA. The
// contracts are those of mma_sync_dequantise.hpp.
#pragma once

#include <cstdint>

#include "abi/tile.hpp"
#include "kernels/arch/mfma_gemm.hpp"
#include "longwave/wave/arch/cdna.hpp"

namespace longwave::wave {

struct ByteTable {
  uint32_t low[2];
  uint32_t high[2];
};

// v_perm_b32 takes its high word first, and a whole byte of selector for each byte of the result.
LONGWAVE_DEVICE uint32_t low_halves(uint32_t first, uint32_t second) {
  return __builtin_amdgcn_perm(second, first, 0x05040100);
}

LONGWAVE_DEVICE uint32_t high_halves(uint32_t first, uint32_t second) {
  return __builtin_amdgcn_perm(second, first, 0x07060302);
}

LONGWAVE_DEVICE uint32_t with_second_byte(uint32_t word, uint32_t bytes, int index) {
  return __builtin_amdgcn_perm(word, bytes, 0x07060004 | index << 8);
}

LONGWAVE_DEVICE Chunk look_up(uint32_t nibbles, const ByteTable& table) {
  Chunk pairs;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const uint32_t selector = nibbles >> 4 * i & 0x07070707;
    const uint32_t low = __builtin_amdgcn_perm(table.low[1], table.low[0], selector);
    const uint32_t high = __builtin_amdgcn_perm(table.high[1], table.high[0], selector);
    pairs.at[i] = __builtin_amdgcn_perm(high, low, 0x06020400);
    pairs.at[i + 2] = __builtin_amdgcn_perm(high, low, 0x07030501);
  }
  return pairs;
}

/// A product of two bf16 values is exact in f32, so rounding it needs no care for NaN.
LONGWAVE_DEVICE uint32_t scale_pair(uint32_t pair, Bf16 low, Bf16 high) {
  const auto scaled = [](uint32_t bits, Bf16 scale) {
    const auto gemm = bit_cast<uint32_t>(bit_cast<float>(bits) * to_float(scale));
    return gemm + 0x7FFF + (gemm >> 16 & 1);
  };
  return high_halves(scaled(pair << 16, low), scaled(pair & 0xFFFF0000, high));
}

/// An instruction's 16 rows are the same value of each of 16 chunks; with fewer, the rest repeat.
template <int kWidth, int kGroups = 1>
class RowSums {
 public:
  static_assert(kGroups == 1, "CDNA has no grouped kernel");

  template <class RowAt, class ColumnOf>
  LONGWAVE_DEVICE void add(RowAt row_at, int first_chunk, ColumnOf column_of) {
    using Row = decltype(row_at(0));
    const int quarter = Cdna::lane() / 16;
    auto b = reinterpret_cast<const Vec<uint32_t, 2>*>(column_of(0))[quarter];
    Vec<Chunk, 2> pairs[kBlocks][2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Row even = row_at(4 * quarter + 2 * i);
      const Row odd = row_at(4 * quarter + 2 * i + 1);
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        pairs[block][i] =
            even.beside(odd, first_chunk + block * kBlockChunks + Cdna::lane() % kBlockChunks);
      }
      if constexpr (Row::kScaled) b.at[i] = scale_pair(b.at[i], even.scale(), odd.scale());
    }
#pragma unroll
    for (int value = 0; value < kBlocks * kChunkValues; ++value) {
      const auto pair = [&](int i) {
        return pairs[value / kChunkValues][i].at[value % 2].at[value % kChunkValues / 2];
      };
      MfmaGemm::mfma(sums_[value], Vec<uint32_t, 2>{{pair(0), pair(1)}}, b);
    }
  }

  template <class Factor>
  LONGWAVE_DEVICE void scale(int /*group*/, Factor factor) {
    const float own = factor(Cdna::lane() % MfmaGemm::kColumns);
#pragma unroll
    for (int i = 0; i < 4 * kBlocks * kChunkValues; ++i) sums_[i / 4][i % 4] *= own;
  }

  template <class Visit>
  LONGWAVE_DEVICE void for_each(int /*group*/, Visit visit) const {
    const int first_chunk = Cdna::lane() / 16 * 4;
    if (Cdna::lane() % 16 >= MfmaGemm::kColumns || first_chunk >= kChunks) return;
#pragma unroll
    for (int i = 0; i < 4 * kBlocks; ++i) {
      Vec<float, kChunkValues> sums;
#pragma unroll
      for (int value = 0; value < kChunkValues; ++value)
        sums.at[value] = sums_[i / 4 * kChunkValues + value][i % 4];
      visit(i / 4 * kBlockChunks + first_chunk + i % 4, Cdna::lane() % 16, sums);
    }
  }

 private:
  static constexpr int kChunks = kWidth / kChunkValues;
  static constexpr int kBlockChunks = kChunks < 16 ? kChunks : 16;
  static constexpr int kBlocks = kChunks / kBlockChunks;

  MfmaGemm::Accumulator sums_[kBlocks * kChunkValues] = {};
};

}  // namespace longwave::wave
