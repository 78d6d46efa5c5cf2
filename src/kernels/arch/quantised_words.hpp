// A lane's part of a block of quantised weights, and its way to bf16 in registers. Such bit tricks
// come from Marlin (arXiv 2408.11743).
#pragma once

#include <cstdint>

#include "abi/block_format.hpp"
#include "longwave/wave/packed.hpp"

namespace longwave::wave {

/// What QuantisedWords::level() must be multiplied by. For integers that gives 1 / 128 of the
/// level.
LONGWAVE_DEVICE float scale_of(WeightFormat format, uint32_t word) {
  const bool has_zero = format == WeightFormat::kInt8 || format == WeightFormat::kInt4;
  return bit_cast<float>(word & (has_zero ? ~0xFFU : ~0U)) * (has_zero ? 128.0F : 1.0F);
}

/// Four words of one row, or of an even row and the next, as in PackedWords: the pairs of one
/// quarter, or with kOfQuarters one pair of each quarter.
template <class Pairs, int kRows, bool kOfQuarters = false>
struct QuantisedWords {
  /// Both rows' nibbles are in the first. A lone row's are shifted to the even row's place.
  Chunk codes[kRows];
  Vec<uint32_t, kRows> scales[2];  ///< [half]
  /// Of one quarter, they are shifted so that bytes 0 and 2 are its own.
  Vec<uint32_t, kRows> fine_scales;

  /// Chunks `quarter` and `quarter + 4` of kRows rows from `row`.
  static LONGWAVE_DEVICE QuantisedWords read(const std::byte* block, QuantisedBlock layout, int row,
                                             int quarter) {
    static_assert(!kOfQuarters);
    const bool nibbles = layout.code_bits() == 4;
    const auto* chunks = reinterpret_cast<const Chunk*>(block) +
                         PackedBlock::word(nibbles ? row & ~1 : row, quarter, 0) / 4;
    using Words = Vec<uint32_t, kRows>;
    QuantisedWords words{};
    words.codes[0] = chunks[0];
    if constexpr (kRows == 1) {
#pragma unroll
      for (uint32_t& word : words.codes[0].at) word >>= nibbles ? row % 2 * 8 : 0;
    } else if (!nibbles) {
      words.codes[1] = chunks[PackedBlock::kRowWords / 4];
    }
#pragma unroll
    for (int half = 0; half < 2; ++half)
      words.scales[half] = *reinterpret_cast<const Words*>(block + layout.scale(row, half));
    if (layout.format == WeightFormat::kFp4) {
      words.fine_scales = *reinterpret_cast<const Words*>(block + layout.fine_scale(row, 0));
#pragma unroll
      for (uint32_t& word : words.fine_scales.at) word >>= quarter / 2 * 8;
    }
    return words;
  }

  /// The weights, rounded to bf16. It calls `between(levels)` before it scales those.
  template <class Between>
  [[nodiscard]] LONGWAVE_DEVICE UnpackedWords<kRows> widen(WeightFormat format,
                                                           Between between) const {
    UnpackedWords<kRows> values;
    with_quantised_format(format, [&](auto tag) {
      for_each(
          [&](int row, int half, int i) { values.at[row][half].at[i] = level<tag>(row, half, i); });
    });
    between(values);
    for_each([&](int row, int half, int i) {
      uint32_t& pair = values.at[row][half].at[i];
      pair = typename Pairs::Scale(scale_of(format, scales[half].at[row])).times(pair);
    });
    return values;
  }

  [[nodiscard]] LONGWAVE_DEVICE UnpackedWords<kRows> widen(WeightFormat format) const {
    return widen(format, [](UnpackedWords<kRows>& /*levels*/) {});
  }

  /// The pair that word i of a row has in one half: exact, and not yet scaled.
  template <WeightFormat kFormat>
  [[nodiscard]] LONGWAVE_DEVICE uint32_t level(int row, int half, int i) const {
    const uint32_t word =
        QuantisedBlock{kFormat}.code_bits() == 4 ? codes[0].at[i] >> 8 * row : codes[row].at[i];
    const uint32_t zero = scales[half].at[row] & 0xFF;
    if constexpr (kFormat == WeightFormat::kFp8) {
      // With its sign and its other bits each in their place, a code is 2^-120 of its value.
      constexpr uint32_t kTwoTo120 = 0x7B80;
      const uint32_t bytes = Pairs::zip_bytes(word, 0).at[half];
      return Pairs::product(bytes * 16 + (bytes & 0x80 * kBoth) * 240, kTwoTo120 * kBoth);
    } else if constexpr (kFormat != WeightFormat::kFp4) {
      // As a bf16's bits, a number under 256 is 2^-133 of itself.
      constexpr uint32_t kTwoTo126 = 0x7E80;
      const int shift = kFormat == WeightFormat::kInt4 ? 4 * half : 0;
      const uint32_t bits = kFormat == WeightFormat::kInt4 ? word & 0xF * kBoth << shift
                                                           : Pairs::zip_bytes(word, 0).at[half];
      return Pairs::fma(bits, (kTwoTo126 - (shift << 7)) * kBoth,
                        Pairs::product(zero * kBoth, (kTwoTo126 | 0x8000) * kBoth));
    } else {
      // One product puts a code's sign and its other bits in their places, which gives 2^-126 of
      // its value. The fine scale's exponent makes up for that.
      constexpr uint32_t kLeastFine = (127 + 126 - QuantisedBlock::kFineBias) << 7;
      const uint32_t bits = (word & 0xF * kBoth << 4 * half) * (0x1040 >> 4 * half);
      const uint32_t fine =
          fine_scales.at[row] >> 8 * (2 * half + (kOfQuarters ? i / 2 : 0)) & 0xFF;
      return Pairs::product(bits & 0x81C0 * kBoth, fine * 16 * kBoth + kLeastFine * kBoth);
    }
  }

 private:
  static constexpr uint32_t kBoth = 0x10001;

  template <class Visit>
  static LONGWAVE_DEVICE void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < 8 * kRows; ++i) visit(i / 8, i / 4 % 2, i % 4);
  }
};

}  // namespace longwave::wave
