// NVIDIA Hopper: a block of weights, packed or plain, as wgmma's operand in registers.
#pragma once

#include "abi/operators.hpp"
#include "abi/tile.hpp"
#include "longwave/wave/arch/hopper.hpp"
#include "longwave/wave/arch/hopper_wgmma.hpp"
#include "longwave/wave/packed.hpp"

namespace longwave::wave::wgmma {

/// A wave's 16 rows of A, kBlockCols deep. Every lane must make each call.
class BlockOperand {
 public:
  /// Starts C += A B as one batch, where B is N rows of one block.
  template <int N, int kHeld>
  LONGWAVE_DEVICE void start(Accumulator<kHeld>& c, Descriptor b) {
#pragma unroll
    for (Chunk& step : steps_) Hopper::settle(step);  // or they might be worked out after the fence
    fence();
#pragma unroll
    for (int i = 0; i < kSteps; ++i) multiply_rows<N>(c, steps_[i], b.advanced(i * kDepth));
    commit();
  }

 private:
  friend class BlockReader;
  static constexpr int kSteps = kBlockCols / kDepth;

  Chunk steps_[kSteps];
};

/// Reads blocks of one format from shared memory. Every lane must make each call.
class BlockReader {
 public:
  /// The blocks will be `offset` bytes past the addresses that read() is given. With
  /// `pairs_rows` a lane's rows are adjacent in any format, for a few bank conflicts.
  LONGWAVE_DEVICE BlockReader(WeightFormat format, const Spill* spills, uint32_t offset,
                              bool pairs_rows = false)
      : spills_(spills), format_(format), offset_(offset) {
    const bool packed = format == WeightFormat::kPacked;
    const int lane = Hopper::reread_lane();
    const int row = pairs_rows ? lane % 8 * 2 + lane / 8 % 2 : lane % 16;
    line_ = offset + (packed ? PackedBlock::word(lane % 8 * 2, lane / 8, 0) * sizeof(uint32_t)
                             : (row * kBlockCols + swizzled(row, lane / 16)) * sizeof(Bf16));
    first_word_ = PackedBlock::word(lane / 4 * 2, 0, lane % 4);
    // Or the compiler would work them out again for every block.
    asm volatile("" : "+r"(line_), "+r"(first_word_), "+r"(offset_));
  }

  /// Accumulator::row(), among the wave's 16, without `pairs_rows`. A packed block's rows come in
  /// adjacent pairs.
  [[nodiscard]] LONGWAVE_DEVICE int row(int i) const {
    const int pair = first_word_ / 16;
    return format_ == WeightFormat::kPacked ? pair * 2 + i / 2 % 2 : pair + i / 2 % 2 * 8;
  }

  [[nodiscard]] LONGWAVE_DEVICE WeightFormat format() const { return format_; }

  /// Calls `free_operand()` as late as it can, and before it writes any register of the result.
  /// kFormat must be format().
  template <WeightFormat kFormat, class FreeOperand>
  LONGWAVE_DEVICE BlockOperand read(uint32_t address, FreeOperand free_operand) const {
    BlockOperand operand;
    if (kFormat == WeightFormat::kBf16) {
      free_operand();
#pragma unroll
      for (int i = 0; i < BlockOperand::kSteps; ++i) {
        operand.steps_[i] = load_matrices((address + line_) ^ i * 2 * sizeof(Chunk));
      }
      return operand;
    }
    constexpr int kPlaneBytes = PackedBlock::kRowWords * sizeof(uint32_t);
    PackedWords<2, 4> words;
    asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.header.at[0]), "=r"(words.header.at[1]), "=r"(words.header.at[2]),
                   "=r"(words.header.at[3])
                 : "r"(address + offset_ + 3 * kPlaneBytes)
                 : "memory");
    // Each lane names a quarter of two rows, and gets its pair of each quarter.
    words.codes = load_matrices(address + line_ + 2 * kPlaneBytes);
    words.low[0] = load_matrices(address + line_);
    words.low[1] = load_matrices(address + line_ + kPlaneBytes);
    words.first = first_word_;
    words.decode();
    words.patch<Hopper>(spills_);
    free_operand();
    for (Chunk& high : words.high) Hopper::settle(high);
    const UnpackedWords<2> values = words.zip<Hopper>();
#pragma unroll
    for (int i = 0; i < 4 * BlockOperand::kSteps; ++i) {
      operand.steps_[i / 4].at[i % 4] = values.at[i % 2][i / 8].at[i / 2 % 4];
    }
    return operand;
  }

 private:
  static LONGWAVE_DEVICE Chunk load_matrices(uint32_t line) {
    Chunk words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
                 : "r"(line)
                 : "memory");
    return words;
  }

  const Spill* spills_;
  WeightFormat format_;
  uint32_t offset_;
  uint32_t line_;
  int first_word_;
};

}  // namespace longwave::wave::wgmma
