// NVIDIA Hopper: a block of weights, in any format, as wgmma's operand in registers.
#pragma once

#include "abi/block_format.hpp"
#include "kernels/arch/hopper_pairs.hpp"
#include "kernels/arch/quantised_words.hpp"
#include "longwave/wave/arch/hopper_wgmma.hpp"
#include "longwave/wave/packed.hpp"

namespace longwave::wave::wgmma {

/// A wave's 16 rows of A, kBlockCols deep. Every lane must make each call.
struct BlockOperand {
  static constexpr int kSteps = kBlockCols / kDepth;

  static LONGWAVE_DEVICE BlockOperand of(const UnpackedWords<2>& values) {
    BlockOperand operand;
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i)
      operand.steps[i / 4].at[i % 4] = values.at[i % 2][i / 8].at[i / 2 % 4];
    return operand;
  }

  /// Starts C += A B as one batch, where B is N rows of one block.
  template <int N, int kHeld>
  LONGWAVE_DEVICE void start(Accumulator<kHeld>& c, Descriptor b) {
#pragma unroll
    for (Chunk& step : steps) Hopper::settle(step);  // or they might be worked out after the fence
    fence();
#pragma unroll
    for (int i = 0; i < kSteps; ++i) multiply_rows<N>(c, steps[i], b.advanced(i * kDepth));
    commit();
  }

  Chunk steps[kSteps];
};

/// Eight-by-eight matrices of 16-bit values, from the lines that the lanes name.
LONGWAVE_DEVICE Chunk load_matrices(uint32_t line) {
  Chunk words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
               : "r"(line)
               : "memory");
  return words;
}

/// The same value. Otherwise the compiler would work it out again for every block.
LONGWAVE_DEVICE uint32_t kept(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// A plane has a word for each pair of rows, quarter and pair. Each lane names a quarter of two
/// rows, and gets its pair of each quarter.
inline constexpr int kPlaneBytes = PackedBlock::kRowWords * sizeof(uint32_t);
LONGWAVE_DEVICE uint32_t line_in_plane(int lane) {
  return PackedBlock::word(lane % 8 * 2, lane / 8, 0) * sizeof(uint32_t);
}

// Readers take blocks that are `offset` bytes past the addresses in shared memory that fetch() is
// given. widen() calls `free_operand()` as late as it can, and before it writes any register of the
// result. A lane's two rows are adjacent. Every lane must make each call.

class Bf16Reader {
 public:
  LONGWAVE_DEVICE Bf16Reader(const BlockFormat& /*blocks*/, uint32_t offset) {
    const int lane = Hopper::reread_lane();
    const int row = lane % 8 * 2 + lane / 8 % 2;
    line_ = kept(offset + (row * kBlockCols + swizzled(row, lane / 16)) * sizeof(Bf16));
  }

  /// This is already the operand.
  [[nodiscard]] LONGWAVE_DEVICE BlockOperand fetch(uint32_t address) const {
    BlockOperand operand;
#pragma unroll
    for (int i = 0; i < BlockOperand::kSteps; ++i)
      operand.steps[i] = load_matrices((address + line_) ^ i * 2 * sizeof(Chunk));
    return operand;
  }

 private:
  uint32_t line_;
};

class PackedReader {
 public:
  using Words = PackedWords<2, 4>;

  LONGWAVE_DEVICE PackedReader(const BlockFormat& blocks, uint32_t offset)
      : spills_(blocks.spills), header_(kept(offset + 3 * kPlaneBytes)) {
    const int lane = Hopper::reread_lane();
    line_ = kept(offset + line_in_plane(lane));
    first_word_ = kept(PackedBlock::word(lane / 4 * 2, 0, lane % 4));
  }

  [[nodiscard]] LONGWAVE_DEVICE Words fetch(uint32_t address) const {
    Words words{};
    asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.header.at[0]), "=r"(words.header.at[1]), "=r"(words.header.at[2]),
                   "=r"(words.header.at[3])
                 : "r"(address + header_)
                 : "memory");
    words.codes = load_matrices(address + line_ + 2 * kPlaneBytes);
    words.low[0] = load_matrices(address + line_);
    words.low[1] = load_matrices(address + line_ + kPlaneBytes);
    return words;
  }

  template <class FreeOperand>
  LONGWAVE_DEVICE BlockOperand widen(Words words, FreeOperand free_operand) const {
    words.first = static_cast<int>(first_word_);
    words.decode();
    words.patch<Hopper>(spills_);
    free_operand();
    for (Chunk& high : words.high) Hopper::settle(high);
    return BlockOperand::of(words.zip<Hopper>());
  }

 private:
  const Spill* spills_;
  uint32_t header_;
  uint32_t line_;
  uint32_t first_word_;
};

/// It branches on the format, unless that is a constant.
class QuantisedReader {
 public:
  using Words = QuantisedWords<HopperPairs, 2, true>;

  LONGWAVE_DEVICE QuantisedReader(const BlockFormat& blocks, uint32_t offset)
      : format_(blocks.format) {
    const QuantisedBlock layout{blocks.format, blocks.span};
    const int lane = Hopper::reread_lane();
    line_ = kept(offset + line_in_plane(lane));
    scales_[0] = kept(offset + layout.scale(lane / 4 * 2, 0));
    scales_[1] = kept(offset + layout.scale(lane / 4 * 2, 1));
    fine_scales_ = kept(offset + layout.fine_scale(lane / 4 * 2, 0));
  }

  [[nodiscard]] LONGWAVE_DEVICE Words fetch(uint32_t address) const {
    Words words{};
    words.scales[0] = load_pair(address + scales_[0]);
    words.scales[1] = load_pair(address + scales_[1]);
    words.codes[0] = load_matrices(address + line_);
    if (QuantisedBlock{format_}.code_bits() == 8)
      words.codes[1] = load_matrices(address + line_ + kPlaneBytes);
    if (format_ == WeightFormat::kFp4) words.fine_scales = load_pair(address + fine_scales_);
    return words;
  }

  template <class FreeOperand>
  LONGWAVE_DEVICE BlockOperand widen(Words words, FreeOperand free_operand) const {
    return BlockOperand::of(words.widen(format_, [&](UnpackedWords<2>& levels) {
      free_operand();
#pragma unroll
      for (int i = 0; i < 4; ++i) Hopper::settle(levels.at[i / 2][i % 2]);
    }));
  }

 private:
  static LONGWAVE_DEVICE Vec<uint32_t, 2> load_pair(uint32_t address) {
    Vec<uint32_t, 2> words;
    asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];"
                 : "=r"(words.at[0]), "=r"(words.at[1])
                 : "r"(address)
                 : "memory");
    return words;
  }

  WeightFormat format_;
  uint32_t line_;
  uint32_t scales_[2];
  uint32_t fine_scales_;
};

}  // namespace longwave::wave::wgmma
