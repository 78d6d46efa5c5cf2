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
/// columns. Tiles go pass by pass, then by those columns, then row by row. The speed of next() is
/// how fast a ring refills, so it does little within a run of one row's tiles.
template <Batch kBatch>
class GemmTiles {
 public:
  LONGWAVE_DEVICE void open(const Launch& launch, const Task& task) {
    aim(launch, task);
    cover(launch.model.ops[task.op].first_row(task.instance) + task.first * kTileRows, task.count);
  }

  /// At a task's matrix, with no tiles yet.
  LONGWAVE_DEVICE void aim(const Launch& launch, const Task& task) {
    const DeviceOp& gemm = launch.model.ops[task.op];
    const bool plain = gemm.format(task.instance) == WeightFormat::kBf16;
    screens_ = !kWide && task.op == launch.model.screened_op;
    matrix_ = plain ? launch.model.matrices + task.op : nullptr;
    blocks_ = screens_ ? reinterpret_cast<const std::byte*>(launch.model.screen) : gemm.blocks;
    block_bytes_ = screens_ ? int{sizeof(wave::BytePlane)} : plain ? 0 : gemm.block_bytes;
    strip_bytes_ = bytes_of(gemm.cols);
    tile_cols_ = kCols * depth_of(gemm.quantised.format);
    cols_ = columns_of(launch, task);
  }

  LONGWAVE_DEVICE void cover(int first_row, int tiles) {
    row_ = pass_row_ = first_row;
    end_row_ = row_ + tiles * kTileRows;
    held_col_ = cols_.begin;
    start_run();
  }

  LONGWAVE_DEVICE bool next(wave::TileCopy& copy) {
    if (col_ >= end_col_ && !next_run()) return false;
    const auto bytes = static_cast<int>(bytes_of(wave::min(tile_cols_, end_col_ - col_)));
    copy.matrix = matrix_;
    copy.row = row_;
    copy.col = col_;
    if (screens_) {
      // A tile has room for two strips of it.
      const bool two = row_ + kTileRows < end_row_;
      copy.runs[0] = first_;
      copy.runs[1] = first_ + (two ? strip_bytes_ : 0);
      copy.run_bytes[0] = bytes;
      copy.run_bytes[1] = two ? bytes : 0;
    } else {
      copy.blocks = {.first = first_,
                     .run_bytes = bytes,
                     .strip_bytes = static_cast<int>(kWide ? strip_bytes_ : 0),
                     .pitch = static_cast<int>(kWide ? bytes_of(tile_cols_) : block_bytes_)};
    }
    first_ += static_cast<uint32_t>(bytes);
    col_ += tile_cols_;
    return true;
  }

 private:
  static constexpr bool kWide = kBatch == Batch::kWide;
  static constexpr int kRows = kWide ? wave::kWideRows : kTileRows;
  static constexpr int kCols = kWide ? kWideCols : kPanelCols;
  static constexpr int kPass = kRows * (kWide ? Arch::WideGemm::kUnits : kPassTiles);

  /// Of so many of a strip's columns; 0 in bf16.
  [[nodiscard]] LONGWAVE_DEVICE uint32_t bytes_of(uint32_t cols) const {
    return cols / kBlockCols * block_bytes_;
  }

  [[nodiscard]] LONGWAVE_DEVICE int held_cols() const {
    return kWide ? tile_cols_ : kHeldCols<kTeamRows<kBatch>>;
  }

  LONGWAVE_DEVICE void start_run() {
    col_ = held_col_;
    end_col_ = wave::min(held_col_ + held_cols(), cols_.end);
    first_ =
        blocks_ + bytes_of(col_) + uint64_t{static_cast<uint32_t>(row_) / kTileRows} * strip_bytes_;
  }

  LONGWAVE_DEVICE bool next_run() {
    row_ += screens_ ? 2 * kRows : kRows;
    if (row_ >= wave::min(pass_row_ + kPass, end_row_)) {
      held_col_ += held_cols();
      if (held_col_ >= cols_.end) {
        held_col_ = cols_.begin;
        pass_row_ = row_;
      }
      row_ = pass_row_;
      if (row_ >= end_row_) return false;
    }
    start_run();
    return true;
  }

  const wave::Matrix* matrix_ = nullptr;  // in bf16
  const std::byte* blocks_ = nullptr;
  const std::byte* first_ = nullptr;  // of the next tile
  uint32_t block_bytes_ = 0;
  uint32_t strip_bytes_ = 0;
  bool screens_ = false;
  int tile_cols_ = kCols;
  ColumnRange cols_{};
  int pass_row_ = 0;
  int end_row_ = 0;
  int held_col_ = 0;
  int row_ = 0;
  int col_ = 0;
  int end_col_ = 0;
};

}  // namespace longwave::kernels
