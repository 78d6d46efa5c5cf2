// NVIDIA: a block of weights, in any format, as the operand of wgmma or mma.sync in registers.
#pragma once

#include "abi/block_format.hpp"
#include "kernels/arch/mma_sync_gemm.hpp"
#include "kernels/arch/nvidia_pairs.hpp"
#include "kernels/arch/quantised_words.hpp"
#include "longwave/wave/arch/hopper_wgmma.hpp"
#include "longwave/wave/packed.hpp"

namespace longwave::wave {

/// A wave's 16 rows of C, by N columns. They lie alike for both instructions.
template <int N>
using StripSums = wgmma::Accumulator<N>;

/// A wave's 16 rows of A, kBlockCols deep. Every lane must make each call.
struct BlockOperand {
  static constexpr int kSteps = kBlockCols / wgmma::kDepth;

  static LONGWAVE_DEVICE BlockOperand of(const UnpackedWords<2>& values) {
    BlockOperand operand;
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i)
      operand.steps[i / 4].at[i % 4] = values.at[i % 2][i / 8].at[i / 2 % 4];
    return operand;
  }

  /// Starts C += A B as one batch of wgmma, where B is N rows of one block.
  template <int N, int kHeld>
  LONGWAVE_DEVICE void start(StripSums<kHeld>& c, wgmma::Descriptor b) {
#pragma unroll
    for (Chunk& step : steps) Nvidia::settle(step);  // or they might be worked out after the fence
    wgmma::fence();
#pragma unroll
    for (int i = 0; i < kSteps; ++i)
      wgmma::multiply_rows<N>(c, steps[i], b.advanced(i * wgmma::kDepth));
    wgmma::commit();
  }

  Chunk steps[kSteps];
};

/// Reads B for mma.sync: rows of one block in shared memory, kRows and half a block at a time.
/// Every lane must make each call.
class InputReader {
 public:
  static constexpr int kRows = 32;
  static constexpr int kGroups = kRows / MmaSyncGemm::kColumns;
  static constexpr int kLeastPieces = 4;
  using Half = Vec<Chunk, kGroups>;

  LONGWAVE_DEVICE explicit InputReader(int lane)
      : line_((lane % 8 * kBlockCols + swizzled(lane, lane / 8)) * sizeof(Bf16)) {}

  [[nodiscard]] LONGWAVE_DEVICE Half fetch(const Bf16* block, int first_row, int half) const {
    const uint32_t line = (Nvidia::shared_address(block) + line_) ^ half * 4 * sizeof(Chunk);
    Half words;
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      const int row = first_row + i * MmaSyncGemm::kColumns;
      words.at[i] = MmaSyncGemm::load_matrices(line + row * kBlockCols * sizeof(Bf16));
    }
    return words;
  }

  /// C += A B, for the first `strips` and at least the first `rows` of the block. It goes in
  /// pieces, each fetched during the one before if `kAhead`. `meanwhile(piece)` follows each of the
  /// first kLeastPieces, while the matrix core works.
  template <bool kAhead = false, int N, int kStrips, class Meanwhile>
  LONGWAVE_DEVICE void multiply(StripSums<N>* c, const BlockOperand (&a)[kStrips],
                                const Bf16* block, int strips, int rows,
                                Meanwhile meanwhile) const {
    constexpr int kPieces = N / kRows * kLeastPieces;
    const uint32_t start = Nvidia::shared_address(block) + line_;
    const auto group_of = [](int piece) { return piece / 4 * kGroups + piece % 2 * 2; };
    const auto fetch_piece = [&](int piece) {
      constexpr int kGroupBytes = MmaSyncGemm::kColumns * kBlockCols * sizeof(Bf16);
      const uint32_t line =
          (start ^ piece / 2 % 2 * 4 * sizeof(Chunk)) + group_of(piece) * kGroupBytes;
      return Vec<Chunk, 2>{
          {MmaSyncGemm::load_matrices(line), MmaSyncGemm::load_matrices(line + kGroupBytes)}};
    };
    Vec<Chunk, 2> next;
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      if (piece > 0 && piece % kLeastPieces == 0 && piece / kLeastPieces * kRows >= rows) break;
      const Vec<Chunk, 2> b = kAhead && piece > 0 ? next : fetch_piece(piece);
      if (kAhead && piece + 1 < kPieces) next = fetch_piece(piece + 1);
#pragma unroll
      for (int i = 0; i < 4 * kStrips; ++i) {
        const int step = i / 2 / kStrips;
        const int strip = i / 2 % kStrips;
        if (strip > 0 && strip >= strips) continue;
        const Chunk& words = b.at[i % 2];
        MmaSyncGemm::mma(c[strip].at + (group_of(piece) + i % 2) * 4,
                         a[strip].steps[piece / 2 % 2 * 2 + step], words.at[2 * step],
                         words.at[2 * step + 1]);
      }
      if (piece < kLeastPieces) meanwhile(piece);
    }
  }

 private:
  uint32_t line_;
};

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
    const int lane = Nvidia::reread_lane();
    const int row = lane % 8 * 2 + lane / 8 % 2;
    line_ = kept(offset + (row * kBlockCols + swizzled(row, lane / 16)) * sizeof(Bf16));
  }

  /// This is already the operand.
  [[nodiscard]] LONGWAVE_DEVICE BlockOperand fetch(uint32_t address) const {
    BlockOperand operand;
#pragma unroll
    for (int i = 0; i < BlockOperand::kSteps; ++i)
      operand.steps[i] = MmaSyncGemm::load_matrices((address + line_) ^ i * 2 * sizeof(Chunk));
    return operand;
  }

  template <class FreeOperand>
  LONGWAVE_DEVICE BlockOperand widen(const BlockOperand& words,
                                     FreeOperand /*free_operand*/) const {
    return words;
  }

 private:
  uint32_t line_;
};

class PackedReader {
 public:
  using Words = PackedWords<2, 4>;

  LONGWAVE_DEVICE PackedReader(const BlockFormat& blocks, uint32_t offset)
      : spills_(blocks.spills), header_(kept(offset + 3 * kPlaneBytes)) {
    const int lane = Nvidia::reread_lane();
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
    words.codes = MmaSyncGemm::load_matrices(address + line_ + 2 * kPlaneBytes);
    words.low[0] = MmaSyncGemm::load_matrices(address + line_);
    words.low[1] = MmaSyncGemm::load_matrices(address + line_ + kPlaneBytes);
    return words;
  }

  template <class FreeOperand>
  LONGWAVE_DEVICE BlockOperand widen(Words words, FreeOperand free_operand) const {
    words.first = static_cast<int>(first_word_);
    words.decode();
    words.patch<Nvidia>(spills_);
    free_operand();
    for (Chunk& high : words.high) Nvidia::settle(high);
    return BlockOperand::of(words.zip<Nvidia>());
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
  using Words = QuantisedWords<NvidiaPairs, 2, true>;

  LONGWAVE_DEVICE QuantisedReader(const BlockFormat& blocks, uint32_t offset)
      : format_(blocks.format) {
    const QuantisedBlock layout{blocks.format, blocks.span};
    const int lane = Nvidia::reread_lane();
    line_ = kept(offset + line_in_plane(lane));
    scales_[0] = kept(offset + layout.scale(lane / 4 * 2, 0));
    scales_[1] = kept(offset + layout.scale(lane / 4 * 2, 1));
    fine_scales_ = kept(offset + layout.fine_scale(lane / 4 * 2, 0));
  }

  [[nodiscard]] LONGWAVE_DEVICE Words fetch(uint32_t address) const {
    Words words{};
    words.scales[0] = load_pair(address + scales_[0]);
    words.scales[1] = load_pair(address + scales_[1]);
    words.codes[0] = MmaSyncGemm::load_matrices(address + line_);
    if (QuantisedBlock{format_}.code_bits() == 8)
      words.codes[1] = MmaSyncGemm::load_matrices(address + line_ + kPlaneBytes);
    if (format_ == WeightFormat::kFp4) words.fine_scales = load_pair(address + fine_scales_);
    return words;
  }

  template <class FreeOperand>
  LONGWAVE_DEVICE BlockOperand widen(Words words, FreeOperand free_operand) const {
    return BlockOperand::of(words.widen(format_, [&](UnpackedWords<2>& levels) {
      free_operand();
#pragma unroll
      for (int i = 0; i < 4; ++i) Nvidia::settle(levels.at[i / 2][i % 2]);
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

template <WeightFormat kFormat>
using ReaderOf = std::conditional_t<
    is_quantised(kFormat), QuantisedReader,
    std::conditional_t<kFormat == WeightFormat::kPacked, PackedReader, Bf16Reader>>;

}  // namespace longwave::wave
