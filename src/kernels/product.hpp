// The tasks that work on tiles: the five products, and the embedding.
#pragma once

#include <cstdint>

#include "kernels/epilogue.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

template <class Tasks>
LONGWAVE_DEVICE void embed(const Launch& launch, Tasks& tasks) {
  const Task& task = tasks.task();
  tasks.wait();
  for (int pass = task.first; pass < task.first + task.count; pass += kPassTiles) {
    const Epilogue epilogue(launch, task, pass, launch.step.row_count);
    Vec<Bf16, 2> values{};
    if (epilogue.active()) {
      const Row& row = launch.step.rows[team()];
      int32_t token = row.token;
      if (token == kLastSampled) {
        token = wave::max(0, Arch::global(launch.buffers.last_tokens)[row.slot]);
      }
      values = load<2>(launch.model.embedding + int64_t{token} * launch.model.hidden_stride +
                       epilogue.feature());
    }
    epilogue.finish({{wave::to_float(values.at[0]), wave::to_float(values.at[1])}}, 1);
  }
}

/// The columns of a product's input that this wave multiplies, in registers. They come straight
/// from the L2: every wave needs different ones, so shared memory would only add a hop.
class InputWindow {
 public:
  /// `row` is null in lanes whose row is not in the step.
  LONGWAVE_DEVICE void load(const Bf16* row, int first_col, int cols) {
    const int col = first_col + Arch::wave() * kBlockCols;
    cols_left_ = cols - col;
    panels_ = ceil_div(cols - first_col, kPanelCols);
#pragma unroll
    for (int i = 0; i < kWindowPanels; ++i) {
      operands_[i] = {};
      if (row != nullptr && i * kPanelCols < cols_left_) {
        operands_[i] = BlockProduct::load_operand(Arch::global(row + col + i * kPanelCols));
      }
    }
  }

  /// This wave's part of the sums for the stream's next weight tile.
  template <class Stream>
  LONGWAVE_DEVICE BlockProduct::Accumulator multiply(Stream& stream) const {
    BlockProduct::Accumulator sums{};
#pragma unroll
    for (int i = 0; i < kWindowPanels; ++i) {
      if (i >= panels_) break;
      const Bf16* block = stream.acquire() + Arch::wave() * kTileRows * kBlockCols;
      const auto chunk_at = [&](int row, int chunk) {
        return block + row * kBlockCols + wave::swizzled(row, chunk);
      };
      if (i * kPanelCols < cols_left_) BlockProduct::multiply(sums, chunk_at, operands_[i]);
      stream.release();
    }
    return sums;
  }

 private:
  BlockProduct::Operand operands_[kWindowPanels];
  int cols_left_ = 0;
  int panels_ = 0;
};

/// The waves split the columns, and their sums are added in wave order, so an output's bits depend
/// on the matrix's width alone. ProductTiles names the tiles in the order that this takes them.
template <class Tasks, class Stream>
LONGWAVE_DEVICE void multiply(const Launch& launch, Tasks& tasks, Stream& stream,
                              ProductScratch& scratch) {
  const Task& task = tasks.task();
  const Step& step = launch.step;
  const Product& product = launch.model.product(task.kind);
  const int cols = product.weights.cols;
  const int end = task.first + task.count;
  const bool head = task.kind == TaskKind::kHead;
  const int rows = head ? step.output_count : step.row_count;
  const auto step_row = [&](int row) { return head ? step.outputs[row].row : row; };
  const int column = BlockProduct::operand_column();
  const Bf16* input = column < rows ? product.input + step_row(column) * cols : nullptr;
  const int team_row = step_row(wave::min(team(), rows - 1));
  const bool wave_has_rows = Arch::wave() * Arch::kWaveSize < rows * kTeamLanes;

  InputWindow window;
  float scale = 1;
  for (int pass = task.first; pass < end; pass += kPassTiles) {
    const bool first_pass = pass == task.first;
    Epilogue epilogue(launch, task, pass, rows);
    tasks.wait();
    for (int col = 0; col < cols; col += kWindowCols) {
      if (first_pass || cols > kWindowCols) window.load(input, col, cols);
      if (col == 0) {
        if (Epilogue::writes_residual(task.kind)) {
          epilogue.fetch_residual();
        } else if (first_pass && wave_has_rows) {
          scale = inverse_rms(launch, team_row);
        }
      }
      for (int tile = 0; tile < wave::min(kPassTiles, end - pass); ++tile) {
        BlockProduct::for_each(window.multiply(stream), [&](int feature, int row, float value) {
          float& sum = scratch.sums[Arch::wave()][row][tile * kTileRows + feature];
          sum = col == 0 ? value : sum + value;
        });
      }
    }
    Workgroup::barrier();
    if (wave_has_rows) {
      Pair total{};
#pragma unroll
      for (const auto& wave_sums : scratch.sums) {
        const Pair part = reinterpret_cast<const Pair*>(wave_sums[team()])[team_lane()];
        total.at[0] += part.at[0];
        total.at[1] += part.at[1];
      }
      epilogue.finish(total, scale);
    }
    if (pass + kPassTiles < end) Workgroup::barrier();
  }
}

/// Names a product task's tiles: pass by pass, window by window, weight tile by weight tile.
class ProductTiles {
 public:
  LONGWAVE_DEVICE void open(const Launch& launch, const Task& task) {
    const Product& product = launch.model.product(task.kind);
    matrix_ = &product.weights;
    cols_ = product.weights.cols;
    row_ = pass_row_ = task.layer * product.layer_rows + task.first * kTileRows;
    end_row_ = row_ + task.count * kTileRows;
    col_ = window_col_ = 0;
  }

  LONGWAVE_DEVICE bool next(wave::TileCopy& copy) {
    if (pass_row_ >= end_row_) return false;
    copy.matrix = matrix_;
    copy.row = row_;
    copy.col = col_;

    col_ += kPanelCols;
    if (col_ < wave::min(window_col_ + kWindowCols, cols_)) return true;
    row_ += kTileRows;
    if (row_ >= wave::min(pass_row_ + kPassTiles * kTileRows, end_row_)) {
      window_col_ += kWindowCols;
      if (window_col_ >= cols_) {
        window_col_ = 0;
        pass_row_ = row_;
      }
      row_ = pass_row_;
    }
    col_ = window_col_;
    return true;
  }

 private:
  const wave::Matrix* matrix_ = nullptr;
  int cols_ = 0;
  int pass_row_ = 0;
  int end_row_ = 0;
  int window_col_ = 0;
  int row_ = 0;
  int col_ = 0;
};

}  // namespace longwave::kernels
