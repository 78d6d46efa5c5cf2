// AMD CDNA: widening small codes in registers, and summing what comes out on MFMA. The contracts
// are those of hopper_decode.hpp.
#pragma once

#include <cstdint>

#include "../tile.hpp"
#include "cdna.hpp"
#include "cdna_product.hpp"

namespace longwave::wave {

struct ByteTable {
  uint32_t low[2];
  uint32_t high[2];
};

// v_perm_b32 takes its high word first, and a whole byte of selector for each byte of the result.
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
LONGWAVE_DEVICE uint32_t scale_pair(uint32_t pair, Bf16 scale) {
  const auto scaled = [&](uint32_t bits) {
    const auto product = bit_cast<uint32_t>(bit_cast<float>(bits) * to_float(scale));
    return product + 0x7FFF + (product >> 16 & 1);
  };
  return __builtin_amdgcn_perm(scaled(pair & 0xFFFF0000), scaled(pair << 16), 0x07060302);
}

/// An instruction's 16 rows are the same value of each of 16 chunks; with fewer, the rest repeat.
template <int kWidth>
class RowSums {
 public:
  template <class RowAt>
  LONGWAVE_DEVICE void add(RowAt row_at, const Bf16* column) {
    const int quarter = Cdna::lane() / 16;
    Chunk chunks[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) chunks[i] = row_at(4 * quarter + i)(Cdna::lane() % kChunks);
    const auto b = reinterpret_cast<const Vec<uint32_t, 2>*>(column)[quarter];
#pragma unroll
    for (int value = 0; value < kChunkValues; ++value) {
      const auto across = [&](int row) {
        return __builtin_amdgcn_perm(chunks[row + 1].at[value / 2], chunks[row].at[value / 2],
                                     value % 2 == 0 ? 0x05040100 : 0x07060302);
      };
      Cdna::BlockProduct::mfma(sums_[value], Vec<uint32_t, 2>{{across(0), across(2)}}, b);
    }
  }

  template <class Visit>
  LONGWAVE_DEVICE void for_each(Visit visit) {
    const int first_chunk = Cdna::lane() / 16 * 4;
    if (Cdna::lane() % 16 >= Cdna::BlockProduct::kColumns || first_chunk >= kChunks) return;
#pragma unroll
    for (int i = 0; i < 4 * kChunkValues; ++i) {
      float sum = sums_[i / 4][i % 4];
      visit((first_chunk + i % 4) * kChunkValues + i / 4, Cdna::lane() % 16, sum);
      sums_[i / 4][i % 4] = sum;
    }
  }

 private:
  static constexpr int kChunks = kWidth / kChunkValues;

  Cdna::BlockProduct::Accumulator sums_[kChunkValues] = {};
};

}  // namespace longwave::wave
