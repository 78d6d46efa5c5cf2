// Packs a plain matrix, and unpacks a packed or a quantised one.
#pragma once

#include <cstdint>

#include "abi/pack_launch.hpp"
#include "kernels/gemm/make_screen.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

using wave::PackedBlock;

/// One lane's part of a block that kStripLanes lanes pack: a quarter of two rows. Whole waves must
/// construct it.
class BlockPacker {
 public:
  LONGWAVE_DEVICE BlockPacker(const Bf16* corner, int cols) {
    uint32_t largest = 0;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const Bf16* values = corner + (row() + r) * cols + quarter() * kChunkValues;
      const auto left = wave::bit_cast<wave::Chunk>(load<kChunkValues>(values));
      const auto right = wave::bit_cast<wave::Chunk>(load<kChunkValues>(values + kBlockCols / 2));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        low_[r].at[i] = even_bytes(left.at[i], right.at[i]);
        high_[r].at[i] = even_bytes(left.at[i] >> 8, right.at[i] >> 8);
#pragma unroll
        for (int byte = 0; byte < 4; ++byte) {
          largest = wave::max(largest, high_[r].at[i] >> 8 * byte & 0x7F);
        }
      }
    }
    largest = wave::reduce<Lanes, kLanes>(largest, wave::Max{});
    base_ = largest - wave::min(largest, PackedBlock::kLargestCode);
    int own = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      own += __builtin_popcount(~in_range(high_[i / 4].at[i % 4]) & kSigns);
    outliers_before_ = wave::exclusive_scan<Lanes, kLanes>(own, wave::Sum{});
    outliers_ = wave::reduce<Lanes, kLanes>(own, wave::Sum{});
  }

  [[nodiscard]] LONGWAVE_DEVICE int outliers() const { return outliers_; }
  [[nodiscard]] LONGWAVE_DEVICE bool spills() const { return outliers_ > PackedBlock::kOutliers; }

  /// Whole waves must call. Only if it spills() is `spill` written, which is spills[spill_index].
  LONGWAVE_DEVICE void write(PackedBlock& block, wave::Spill* spill, int spill_index) const {
    const int first = PackedBlock::word(row(), quarter(), 0);
    const wave::Chunk header = make_header(first, spill_index);
    wave::Chunk codes;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t odd = quantised(high_[1].at[i]);
      codes.at[i] = quantised(high_[0].at[i]) | odd >> 4 | odd << 28;
    }
    store(block.codes + first, codes);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      store(block.low + first + r * PackedBlock::kRowWords, low_[r]);
      if (spills()) store(spill->words + first + r * PackedBlock::kRowWords, high_[r]);
    }
    if (lane() == 0) store(&block.header, header);
  }

 private:
  static constexpr int kLanes = PackLaunch::kStripLanes;
  static constexpr uint32_t kSigns = 0x80808080;

  static LONGWAVE_DEVICE int lane() { return Arch::thread() % kLanes; }
  static LONGWAVE_DEVICE int row() { return lane() / 4 * 2; }
  static LONGWAVE_DEVICE int quarter() { return lane() % 4; }

  static LONGWAVE_DEVICE uint32_t even_bytes(uint32_t first, uint32_t second) {
    const auto of = [](uint32_t word) { return (word & 0xFF) | (word >> 8 & 0xFF00); };
    return of(first) | of(second) << 16;
  }

  /// In each byte, the exponent less the base, with the top bit set unless that went below zero.
  [[nodiscard]] LONGWAVE_DEVICE uint32_t in_range(uint32_t high) const {
    return (high | kSigns) - base_ * 0x01010101;
  }

  /// An outlier gets some code, like any other value.
  [[nodiscard]] LONGWAVE_DEVICE uint32_t quantised(uint32_t high) const {
    return (high & kSigns) | (in_range(high) & PackedBlock::kCodeBits & ~kSigns);
  }

  [[nodiscard]] LONGWAVE_DEVICE wave::Chunk make_header(int first, int spill_index) const {
    const uint32_t summary =
        PackedBlock::summary(base_, spills() ? PackedBlock::kSpilled : outliers_);
    wave::Chunk header{};
    int place = outliers_before_;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const uint32_t high = high_[i / 4].at[i % 4];
      uint32_t flips = high ^ PackedBlock::high_bytes(quantised(high), false, summary);
      for (int byte = 0; flips != 0; ++byte, flips >>= 8) {
        if ((flips & 0xFF) == 0) continue;
        const uint32_t outlier = PackedBlock::outlier(
            first + i / 4 * PackedBlock::kRowWords + i % 4, byte, flips & 0xFF);
#pragma unroll
        for (int j = 0; j < PackedBlock::kOutliers; ++j) header.at[j] |= j == place ? outlier : 0;
        ++place;
      }
    }
#pragma unroll
    for (uint32_t& word : header.at) word = wave::reduce<Lanes, kLanes>(word, wave::Sum{});
    if (spills()) header = {{0, static_cast<uint32_t>(spill_index)}};
    header.at[0] |= summary;
    return header;
  }

  wave::Chunk low_[2];
  wave::Chunk high_[2];
  uint32_t base_;
  int outliers_before_;
  int outliers_;
};

/// kSurvey and kPack. Lanes past the last strip repeat it, and store the same bytes.
LONGWAVE_DEVICE void pack_strips(const PackLaunch& launch) {
  const int strip =
      wave::min((Arch::workgroup() * kSideThreads + Arch::thread()) / PackLaunch::kStripLanes,
                launch.strips - 1);
  const bool packs = launch.job == PackLaunch::Job::kPack;
  const int cols = launch.strip_blocks * kBlockCols;
  const int first_spill = packs ? Arch::global(launch.first_spills)[strip] : 0;
  StripSurvey survey{};
  for (int index = 0; index < launch.strip_blocks; ++index) {
    const BlockPacker packer(
        launch.plain + int64_t{strip} * wave::kBlockRows * cols + index * kBlockCols, cols);
    if (packs) {
      const int spill = first_spill + survey.spills;
      packer.write(launch.blocks[int64_t{strip} * launch.strip_blocks + index],
                   launch.spills + spill, spill);
    }
    survey.outliers += packer.outliers();
    survey.spills += packer.spills() ? 1 : 0;
  }
  if (!packs && Arch::thread() % PackLaunch::kStripLanes == 0)
    store(launch.surveys + strip, survey);
}

/// kUnpack, with the code that the GEMMs unpack by.
LONGWAVE_DEVICE void unpack_blocks(const PackLaunch& launch) {
  constexpr int kThreads = PackLaunch::kBlockThreads;
  const int index = Arch::workgroup() * (kSideThreads / kThreads) + Arch::thread() / kThreads;
  if (index >= launch.strips * launch.strip_blocks) return;
  const int row = Arch::thread() % kThreads / 4;
  const int quarter = Arch::thread() % 4;
  wave::UnpackedWords<1> values;
  if (const QuantisedBlock layout = launch.quantised; is_quantised(layout.format)) {
    const std::byte* block = Arch::global(reinterpret_cast<const std::byte*>(launch.blocks)) +
                             int64_t{index} * layout.bytes();
    values = wave::QuantisedWords<Arch::Pairs, 1>::read(block, layout, row, quarter)
                 .widen(layout.format);
  } else {
    values = wave::read_quarter<1>(Arch::global(launch.blocks)[index], row, quarter)
                 .widen<Lanes>(launch.spills);
  }
  const int64_t plain_row = index / launch.strip_blocks * wave::kBlockRows + row;
  Bf16* target = launch.plain +
                 (plain_row * launch.strip_blocks + index % launch.strip_blocks) * kBlockCols +
                 quarter * kChunkValues;
  store(target, values.at[0][0]);
  store(target + kBlockCols / 2, values.at[0][1]);
}

LONGWAVE_DEVICE void pack(const PackLaunch& launch) {
  if (launch.job == PackLaunch::Job::kScreen) return make_screen(launch);
  launch.job == PackLaunch::Job::kUnpack ? unpack_blocks(launch) : pack_strips(launch);
}

}  // namespace longwave::kernels
