#include "devices/cpu/strip_matrix.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "checkpoint/quantised_view.hpp"
#include "formats/quantised.hpp"

namespace longwave::cpu {
namespace {

using wave::kBlockCols;

constexpr int kRunCols = QuantisedStrips::kRunCols;
constexpr int kRuns = kBlockCols / kRunCols;

void write_bytes(const uint8_t* codes, int row, std::byte* __restrict block) {
  for (int run = 0; run < kRuns; ++run) {
    for (int col = 0; col < kRunCols; ++col)
      block[(col * kRuns + run) * kTileRows + row] = std::byte{codes[run * kRunCols + col]};
  }
}

void write_nibbles(const uint8_t* codes, int row, std::byte* block) {
  std::array<uint16_t, kRunCols> halves{};
  for (int run = 0; run < kRuns; ++run) {
    for (int col = 0; col < kRunCols; ++col) halves[col] |= codes[run * kRunCols + col] << 4 * run;
  }
  for (int pair = 0; pair < kRunCols / 2; ++pair)
    std::memcpy(block + (pair * kTileRows + row) * sizeof(int32_t), &halves[2 * pair],
                sizeof(int32_t));
}

}  // namespace

StripMatrix::Shape::Shape(std::span<const Projection> parts, WeightFormat format)
    : strips(ceil_div(fused_rows(parts), kTileRows)),
      strip_blocks(ceil_div(static_cast<int>(parts[0].weight.cols), kBlockCols)),
      strip_bytes(int64_t{strip_blocks} * QuantisedStrips::block_bytes(format)) {
  for (const Projection& part : parts)
    group_cols = std::min(group_cols, part.weight.quantised->shared_cols());
  strip_groups = ceil_div(strip_blocks * kBlockCols, group_cols);
}

int64_t StripMatrix::bytes(std::span<const Projection> parts, WeightFormat format) {
  const Shape shape(parts, format);
  return shape.strips *
         (shape.strip_bytes + shape.strip_groups * kTileRows * int64_t{sizeof(ScaleWord)});
}

StripMatrix::StripMatrix(std::span<const Projection> parts, Ending ending, WeightFormat format,
                         Team& team)
    : format_(format),
      shape_(parts, format),
      blocks_(shape_.strips, shape_.strip_bytes),
      scales_(shape_.strips, shape_.strip_groups * kTileRows) {
  team.run([&](int worker) {
    const int end = shape_.strips * (worker + 1) / team.workers();
    for (int strip = shape_.strips * worker / team.workers(); strip < end; ++strip) {
      std::array<MatrixRow, kTileRows> rows{};
      for (int i = 0; i < kTileRows; ++i) rows[i] = fused_row(parts, ending, strip * kTileRows + i);
      read_strip(rows, shape_.strip_blocks * kBlockCols,
                 [&](int first_col, CodeRows& slab) { write(strip, first_col, slab); });
    }
  });
}

void StripMatrix::write(int strip, int first_col, CodeRows& rows) {
  const int block_bytes = QuantisedStrips::block_bytes(format_);
  const auto write_codes = QuantisedBlock{format_}.code_bits() == 8 ? write_bytes : write_nibbles;
  for (int index = 0; index < rows.cols() / kBlockCols; ++index) {
    std::byte* block = blocks_[strip] + (first_col / kBlockCols + index) * block_bytes;
    for (int row = 0; row < kTileRows; ++row) {
      write_codes(rows.codes(row) + index * kBlockCols, row, block);
      for (int run = 0; format_ == WeightFormat::kFp4 && run < kRuns; ++run) {
        block[block_bytes + (run - kRuns) * kTileRows + row] =
            std::byte{rows.fines(row)[index * kRuns + run]};
      }
    }
  }
  for (int col = 0; col < rows.cols(); col += CodeRows::kScaleCols) {
    if ((first_col + col) % shape_.group_cols != 0) continue;
    ScaleWord* words = scales_[strip] + (first_col + col) / shape_.group_cols * kTileRows;
    for (int row = 0; row < kTileRows; ++row)
      words[row] = rows.scales(row)[col / CodeRows::kScaleCols];
  }
}

QuantisedStrips StripMatrix::strips(int first_row) const {
  return {.blocks = blocks_[first_row / kTileRows],
          .scales = scales_[first_row / kTileRows],
          .strip_blocks = shape_.strip_blocks,
          .strip_groups = shape_.strip_groups,
          .group_shift = std::countr_zero(static_cast<unsigned>(shape_.group_cols))};
}

}  // namespace longwave::cpu
