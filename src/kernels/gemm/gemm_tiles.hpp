// What a GEMM task covers, and the order in which it takes its weights.
#pragma once

#include "kernels/layout.hpp"

namespace longwave::kernels {

/// The columns of a wide tile.
inline constexpr int kWideCols = Workgroup::kTileValues / wave::kWideRows;
static_assert(kSplitCols % kWideCols == 0);

constexpr int depth_of(WeightFormat format) {
  return Workgroup::kDeepTiles ? tile_depth(format) : 1;
}

struct ColumnRange {
  int begin;
  int end;
};

LONGWAVE_DEVICE ColumnRange columns_of(const Launch& launch, const Task& task) {
  const int cols = launch.model.ops[task.op].cols;
  const int splits = launch.model.ops[task.op].k_splits;
  if (splits == 1) return {0, cols};
  return {first_col(cols, task.k_split, splits),
          wave::min(cols, first_col(cols, task.k_split + 1, splits))};
}

/// The rows of the step that a task takes.
struct RowRange {
  int first;
  int count;
};

LONGWAVE_DEVICE RowRange rows_of(const Launch& launch, const Task& task) {
  if (task.row_tile == kAllRows) return {0, launch.step.row_count};
  const int first = task.row_tile * kRowTileRows;
  return {first, wave::min(kRowTileRows, launch.step.row_count - first)};
}

/// A pass has the rows whose sums a workgroup holds at once, and it holds the input of only some
/// columns. Tiles go pass by pass, then by those columns, then row by row.
template <Batch kBatch>
class GemmTiles {
 public:
  LONGWAVE_DEVICE void open(const Launch& launch, const Task& task) {
    const DeviceOp& gemm = launch.model.ops[task.op];
    index_ = task.op;
    strip_blocks_ = gemm.format(task.instance) != WeightFormat::kBf16 ? gemm.cols / kBlockCols : 0;
    tile_cols_ = kCols * depth_of(gemm.quantised.format);
    cols_ = columns_of(launch, task);
    row_ = pass_row_ = gemm.first_row(task.instance) + task.first * kTileRows;
    end_row_ = row_ + task.count * kTileRows;
    col_ = held_col_ = cols_.begin;
  }

  LONGWAVE_DEVICE bool next(const Launch& launch, wave::TileCopy& copy) {
    if (pass_row_ >= end_row_) return false;
    const bool screens = !kWide && index_ == launch.model.screened_op;
    const uint32_t block =
        static_cast<uint32_t>(row_) / kTileRows * strip_blocks_ + blocks_in(col_);
    const int blocks = blocks_in(wave::min(tile_cols_, cols_.end - col_));
    copy.matrix = screens ? nullptr : launch.model.matrices + index_;
    copy.row = row_;
    copy.col = col_;
    if (screens) {
      // A tile has room for two strips of it.
      const bool two = row_ + kTileRows < end_row_;
      copy.runs[0] = launch.model.screen + block;
      copy.runs[1] = launch.model.screen + block + (two ? strip_blocks_ : 0);
      copy.run_bytes[0] = blocks * static_cast<int>(sizeof(wave::BytePlane));
      copy.run_bytes[1] = two ? copy.run_bytes[0] : 0;
    } else if (strip_blocks_ != 0) {
      const DeviceOp& gemm = launch.model.ops[index_];
      const int bytes = gemm.block_bytes;
      copy.blocks = {.first = gemm.blocks + uint64_t{block} * static_cast<uint32_t>(bytes),
                     .run_bytes = blocks * bytes,
                     .strip_bytes = kWide ? strip_blocks_ * bytes : 0,
                     .pitch = kWide ? blocks_in(tile_cols_) * bytes : bytes};
    }

    const int held_cols = kWide ? tile_cols_ : kHeldCols<kTeamRows<kBatch>>;
    col_ += tile_cols_;
    if (col_ < wave::min(held_col_ + held_cols, cols_.end)) return true;
    row_ += screens ? 2 * kRows : kRows;
    if (row_ >= wave::min(pass_row_ + kPass, end_row_)) {
      held_col_ += held_cols;
      if (held_col_ >= cols_.end) {
        held_col_ = cols_.begin;
        pass_row_ = row_;
      }
      row_ = pass_row_;
    }
    col_ = held_col_;
    return true;
  }

 private:
  static constexpr bool kWide = kBatch == Batch::kWide;
  static constexpr int kRows = kWide ? wave::kWideRows : kTileRows;
  static constexpr int kCols = kWide ? kWideCols : kPanelCols;
  static constexpr int kPass = kRows * (kWide ? Arch::WideGemm::kUnits : kPassTiles);

  static LONGWAVE_DEVICE int blocks_in(uint32_t cols) {
    return static_cast<int>(cols / kBlockCols);
  }

  int index_ = 0;
  int strip_blocks_ = 0;  // 0 in bf16
  int tile_cols_ = kCols;
  ColumnRange cols_{};
  int pass_row_ = 0;
  int end_row_ = 0;
  int held_col_ = 0;
  int row_ = 0;
  int col_ = 0;
};

}  // namespace longwave::kernels
