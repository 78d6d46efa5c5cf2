// The narrow kernel's product: up to eight rows, with the input in registers.
#pragma once

#include <cstdint>

#include "kernels/epilogue.hpp"
#include "kernels/layout.hpp"
#include "kernels/product_tiles.hpp"

namespace longwave::kernels {

static_assert(kWindowPanels <= wave::kBurstTiles);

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

  /// Takes a tile for each panel, and calls `visit(tile, operand)` if this wave has columns in it.
  template <class Stream, class Visit>
  LONGWAVE_DEVICE void for_each_tile(Stream& stream, Visit visit) const {
    const int panels = Arch::reread(panels_);
    const int cols_left = Arch::reread(cols_left_);
#pragma unroll
    for (int i = 0; i < kWindowPanels; ++i) {
      if (i >= panels) break;
      const Bf16* tile = stream.acquire(i);
      if (i * kPanelCols < cols_left) visit(tile, operands_[i]);
      stream.release();
    }
  }

  /// This wave's part of the sums for the stream's next weight tile.
  template <class Stream>
  LONGWAVE_DEVICE BlockProduct::Accumulator multiply(Stream& stream, int packed,
                                                     const wave::Spill* spills) const {
    BlockProduct::Accumulator sums{};
    for_each_tile(stream, [&](const Bf16* tile, const BlockProduct::Operand& operand) {
      const Bf16* block = tile + Arch::wave() * kTileRows * kBlockCols;
      const auto chunk_at = [&](int row, int chunk) {
        return block + row * kBlockCols + wave::swizzled(row, chunk);
      };
      Arch::reread(packed) != 0
          ? BlockProduct::multiply_packed(sums, Workgroup::packed_block(tile, Arch::wave()), spills,
                                          operand)
          : BlockProduct::multiply(sums, chunk_at, operand);
    });
    return sums;
  }

 private:
  // Left unset, these would count as live all through the kernel.
  BlockProduct::Operand operands_[kWindowPanels] = {};
  int cols_left_ = 0;
  int panels_ = 0;
};

/// For InputWindow::load().
LONGWAVE_DEVICE const Bf16* operand_row(const Launch& launch, const Product& product) {
  const int row = BlockProduct::operand_column();
  return row < launch.step.row_count ? product.input + row * product.cols : nullptr;
}

/// Puts this wave's sums for a tile of the pass in scratch, or `adds` them to those there.
LONGWAVE_DEVICE void keep_sums(ProductScratch& scratch, const BlockProduct::Accumulator& sums,
                               int tile, bool adds, bool packed) {
  const auto keep = [&](int feature, int row, float value) {
    float& sum = scratch.sums[Arch::wave()][row][tile * kTileRows + feature];
    sum = adds ? sum + value : value;
  };
  BlockProduct::for_each(sums, keep, packed);
}

/// Of this thread's two features, over all the waves.
LONGWAVE_DEVICE Pair total_sums(const ProductScratch& scratch) {
  Pair total{};
#pragma unroll
  for (const auto& wave_sums : scratch.sums) {
    const Pair part = reinterpret_cast<const Pair*>(wave_sums[team()])[team_lane()];
    total.at[0] += part.at[0];
    total.at[1] += part.at[1];
  }
  return total;
}

/// The waves split the columns, and their sums are added in wave order, so an output's bits depend
/// on the matrix's width alone. ProductTiles names the tiles in the order that this takes them.
template <class Tasks, class Stream>
LONGWAVE_DEVICE void multiply(const Launch& launch, Tasks& tasks, Stream& stream,
                              ProductScratch& scratch) {
  const Task& task = tasks.task();
  const Product& product = launch.model.product(task.kind);
  const int cols = product.cols;
  const bool packed = product.packs(task.layer);
  const int end = task.first + task.count;
  const int rows = launch.step.row_count;
  const Bf16* input = operand_row(launch, product);
  const bool wave_has_rows = Arch::wave() * Arch::kWaveSize < rows * kTeamLanes;

  InputWindow window;
  float scale = 1;
  for (int pass = task.first; pass < end; pass += kPassTiles) {
    const bool first_pass = pass == task.first;
    const Epilogue<false> epilogue(launch, task, pass);
    Pair residual{};
    tasks.wait();
    for (int col = 0; col < cols; col += kWindowCols) {
      if (first_pass || cols > kWindowCols) window.load(input, col, cols);
      if (col == 0) {
        if (writes_residual(task.kind)) {
          residual = epilogue.residual(team());
        } else if (first_pass && wave_has_rows) {
          scale =
              inverse_rms<kTeamLanes, 4, 4>(launch, team(), launch.model.hidden_stride / kTileRows);
        }
      }
      for (int tile = 0; tile < wave::min(kPassTiles, end - pass); ++tile) {
        keep_sums(scratch, window.multiply(stream, packed, product.packed.spills), tile, col > 0,
                  packed);
      }
    }
    Workgroup::barrier();
    if (wave_has_rows) {
      const Pair total = total_sums(scratch);
      epilogue.finish<1>(team(), {{{total.at[0] * scale, total.at[1] * scale}}}, {residual});
    }
    if (pass + kPassTiles < end) Workgroup::barrier();
  }
}

}  // namespace longwave::kernels
