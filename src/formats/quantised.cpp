#include "formats/quantised.hpp"

#include <algorithm>
#include <array>
#include <cassert>
#include <cstring>

#include "checkpoint/quantised_view.hpp"
#include "checkpoint/small_floats.hpp"

namespace longwave {
namespace {

using wave::kBlockCols;
using wave::kBlockRows;
using Strip = std::span<const MatrixRow, kBlockRows>;

constexpr int kHalfCols = kBlockCols / 2;
static_assert(kHalfCols == CodeRows::kScaleCols);

/// A tensor's adjacent rows are read together, since some files store them side by side.
CodeRows read_slab(Strip rows, int first_col, int cols) {
  CodeRows out(kBlockRows, cols);
  const int step = rows[0].tensor != rows[1].tensor && rows[0].tensor == rows[2].tensor ? 2 : 1;
  for (int lane = 0; lane < step; ++lane) {
    for (int first = lane, count = 0; first < kBlockRows; first += count * step) {
      const auto [tensor, row] = rows[first];
      for (count = 1; first + count * step < kBlockRows; ++count) {
        const MatrixRow& next = rows[first + count * step];
        if (next.tensor != tensor || next.row != row + count) break;
      }
      if (row < tensor->rows)
        tensor->quantised->read(static_cast<int>(row), count, first_col, out, first, step);
    }
  }
  return out;
}

/// Gives rows of padding their parity's scales, and the codes that mean 0 under those.
void share_scales(WeightFormat format, Strip rows, CodeRows& out) {
  const auto is_padding = [&](int row) {
    const MatrixRow& from = rows[row];
    return from.row >= from.tensor->rows ||
           from.tensor->quantised->rows.source_of(static_cast<int>(from.row)) == kZeros;
  };
  for (int row = 0; row < kBlockRows; ++row) {
    int real = row % 2;
    while (real < kBlockRows && is_padding(real)) real += 2;
    if (real >= kBlockRows || !is_padding(row)) continue;
    for (int half = 0; half < out.cols() / kHalfCols; ++half) {
      const ScaleWord word = out.scales(row)[half] = out.scales(real)[half];
      std::fill_n(out.codes(row) + half * kHalfCols, kHalfCols, word.zero(format));
    }
  }
}

/// 16 words, which are in the order of their columns but for the swizzle of their quarters.
using Words = std::array<uint8_t, kBlockCols>;

void store_words(QuantisedBlock layout, int row, const Words& words, std::byte* block) {
  for (int quarter = 0; quarter < 4; ++quarter)
    std::memcpy(block + layout.code_bit(row, 8 * quarter) / 8, &words[16 * quarter], 16);
}

void write_bytes(CodeRows& rows, int col, std::byte* block) {
  for (int row = 0; row < kBlockRows; ++row) {
    std::array<uint16_t, kHalfCols> pairs;
    std::memcpy(pairs.data(), rows.codes(row) + col, sizeof(pairs));
    std::array<uint16_t, kHalfCols> mixed;
#pragma GCC unroll 1
    for (int i = 0; i < kHalfCols / 2; ++i) {
      mixed[2 * i] = pairs[i];
      mixed[2 * i + 1] = pairs[i + kHalfCols / 2];
    }
    store_words({WeightFormat::kInt8}, row, std::bit_cast<Words>(mixed), block);
  }
}

void write_nibbles(CodeRows& rows, int col, std::byte* block) {
  for (int row = 0; row < kBlockRows; row += 2) {
    const uint8_t* even = rows.codes(row) + col;
    const uint8_t* odd = rows.codes(row + 1) + col;
    Words words;
    for (int i = 0; i < kHalfCols; ++i) {
      words[2 * i] = even[i] | even[i + kHalfCols] << 4;
      words[2 * i + 1] = odd[i] | odd[i + kHalfCols] << 4;
    }
    store_words({WeightFormat::kInt4}, row, words, block);
  }
}

void write_scales(QuantisedBlock layout, CodeRows& rows, int col, std::byte* block) {
  constexpr int kFineCols = QuantisedBlock::kFineCols;
  std::fill(block + layout.code_bytes(), block + layout.bytes(), std::byte{});
  for (int row = 0; layout.format == WeightFormat::kFp4 && row < kBlockRows; ++row) {
    std::memcpy(block + layout.fine_scale(row, 0), rows.fines(row) + col / kFineCols,
                kBlockCols / kFineCols);
  }
  for (int half = 0; half < (layout.span == ScaleSpan::kHalfRow ? 2 : 1); ++half) {
    for (int row = 0; row < (layout.span == ScaleSpan::kParity ? 2 : kBlockRows); ++row) {
      std::memcpy(block + layout.scale(row, half), rows.scales(row) + col / kHalfCols + half,
                  sizeof(ScaleWord));
    }
  }
}

}  // namespace

void read_strip(Strip rows, int cols, const std::function<void(int, CodeRows&)>& visit) {
  // Buffers of this width stay in the nearest cache, and malloc does not give them back to the
  // system.
  constexpr int kSlabCols = 1024;
  for (int first = 0; first < cols; first += kSlabCols) {
    CodeRows slab = read_slab(rows, first, std::min(kSlabCols, cols - first));
    visit(first, slab);
  }
}

void write_strip(QuantisedBlock layout, Strip rows, int cols, std::span<std::byte> blocks) {
  assert(std::ssize(blocks) >= QuantisedFormat::bytes(layout, kBlockRows, cols));
  read_strip(rows, cols, [&](int first_col, CodeRows& slab) {
    if (layout.span == ScaleSpan::kParity) share_scales(layout.format, rows, slab);
    for (int col = 0; col < slab.cols(); col += kBlockCols) {
      std::byte* block = &blocks[(first_col + col) / kBlockCols * layout.bytes()];
      (layout.code_bits() == 8 ? write_bytes : write_nibbles)(slab, col, block);
      write_scales(layout, slab, col, block);
    }
  });
}

float read_weight(QuantisedBlock layout, std::span<const std::byte> blocks, int row, int col) {
  const auto* block = reinterpret_cast<const uint8_t*>(&blocks[col / kBlockCols * layout.bytes()]);
  col %= kBlockCols;
  const int bit = layout.code_bit(row, col);
  const uint8_t code = block[bit / 8] >> bit % 8 & ((1 << layout.code_bits()) - 1);
  ScaleWord word;
  std::memcpy(&word.bits, block + layout.scale(row, col / kHalfCols), sizeof(word));
  float level = code - word.zero(layout.format);
  if (layout.format == WeightFormat::kFp8) level = E4m3::decode(code);
  if (layout.format == WeightFormat::kFp4)
    level = E2m1::decode(code) * fine_to_float(block[layout.fine_scale(row, col)]);
  return level * word.scale(layout.format);
}

}  // namespace longwave
