// The wide kernel's product: up to 64 rows, whose input the waves share through shared memory.
#pragma once

#include "kernels/epilogue.hpp"
#include "kernels/layout.hpp"
#include "kernels/product_tiles.hpp"
#include "kernels/residual.hpp"

namespace longwave::kernels {

static_assert(kPassTiles == kWideTiles, "an Epilogue finishes one wide tile");

LONGWAVE_DEVICE const wave::Matrix& input_of(const Launch& launch, const Task& task) {
  const wave::Matrix* inputs = task.row_tile == kAllRows
                                   ? launch.buffers.wide_inputs
                                   : launch.buffers.row_tile_inputs + task.row_tile * kProducts;
  return inputs[product_index(task.kind)];
}

/// Sums one pass of `units` wide tiles. It calls `meanwhile()` while the first input is on its way.
template <class Stream, class Meanwhile>
LONGWAVE_DEVICE void sum_pass(const wave::Matrix& input, int rows, ColumnRange cols, int units,
                              Stream& stream, WideScratch& scratch, Arch::WideProduct& sums,
                              Meanwhile meanwhile) {
  constexpr int kAhead = Workgroup::kStagedTiles - 1;
  const auto tile_of = [&](uint32_t step) -> Workgroup::Tile& {
    return scratch.inputs[step % Workgroup::kStagedTiles];
  };
  const auto stage = [&](int step) {
    const int col = cols.begin + step * kWideCols;
    if (col < cols.end) stream.stage(tile_of(step), input, col, rows);
  };

  stream.begin_staging();
#pragma unroll
  for (int step = 0; step < kAhead; ++step) stage(step);
  meanwhile();
  for (int step = 0, col = cols.begin; col < cols.end; ++step, col += kWideCols) {
    stream.await_staged();
    stage(step + kAhead);  // into the tile that the step before has just finished with
    const int blocks = wave::min(kWideCols, cols.end - col) / kBlockCols;
#pragma unroll
    for (int unit = 0; unit < Arch::WideProduct::kUnits; ++unit) {
      if (unit >= Arch::reread(units)) break;
      sums.multiply(unit, stream.acquire(unit), tile_of(step).values, blocks, rows);
      stream.release();
    }
  }
}

/// An output's bits depend on the matrix's shape alone. ProductTiles names the tiles in the order
/// that this takes them.
template <class Tasks, class Stream>
LONGWAVE_DEVICE void multiply(const Launch& launch, Tasks& tasks, Stream& stream,
                              WideScratch& scratch) {
  constexpr int kRows = kTeamRows<true>;
  constexpr int kPass = Arch::WideProduct::kUnits * kWideTiles;
  const Task& task = tasks.task();
  const int end = task.first + task.count;
  const int first_row = rows_of(launch, task).first;  // Scratch counts its rows from this one.
  const bool split = launch.schedule.tiling.parts(task.kind) > 1;

  for (int pass = task.first; pass < end; pass += kPass) {
    const int units = ceil_div(wave::min(kPass, end - pass), kWideTiles);
    Arch::WideProduct product;
    tasks.wait();
    if (pass != task.first) Workgroup::barrier();
    sum_pass(input_of(launch, task), rows_of(launch, task).count, columns_of(launch, task), units,
             stream, scratch, product, [&] {
               if (pass != task.first) return;
               constexpr int kLanes = Workgroup::kThreads / kMaxRows;
               const int row = Arch::thread() / kLanes;
               const int squares = launch.model.hidden_stride / wave::kWideRows;
               const float scale =
                   writes_residual(task.kind)
                       ? 1
                       : inverse_rms<kLanes, 1, 16>(launch, (first_row + row) % kMaxRows, squares);
               if (Arch::thread() % kLanes == 0) scratch.scales[row] = scale;
             });

    for (int unit = 0; unit < units; ++unit) {
      const Epilogue<true> epilogue(launch, task, pass + unit * kWideTiles);
      Pair residuals[kRows] = {};
      Pair sums[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (!split) residuals[i] = epilogue.residual(first_row + team() + i * kTeams);
      }
      Workgroup::barrier();
      product.for_each(unit,
                       [&](int feature, int row, float sum) { scratch.sums[row][feature] = sum; });
      Workgroup::barrier();
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const int row = team() + i * kTeams;
        const Pair sum = reinterpret_cast<const Pair*>(scratch.sums[row])[team_lane()];
        sums[i] = {{sum.at[0] * scratch.scales[row], sum.at[1] * scratch.scales[row]}};
        if (split && epilogue.covers(first_row + row)) {
          const int at = epilogue.hidden_index(task.part * kMaxRows + first_row + row);
          store(launch.buffers.part_sums + at, sum);
        }
      }
      if (!split) epilogue.finish(first_row + team(), sums, residuals);
    }
  }
}

}  // namespace longwave::kernels
