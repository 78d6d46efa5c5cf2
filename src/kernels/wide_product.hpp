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
  stream.start_staging(scratch.inputs, {&input, rows, cols.begin, cols.end});
  meanwhile();
  for (int step = 0, col = cols.begin; col < cols.end; ++step, col += kWideCols) {
    const Bf16* tile = stream.acquire_staged(scratch.inputs, {&input, rows, col, cols.end}, step);
    const int blocks = wave::min(kWideCols, cols.end - col) / kBlockCols;
#pragma unroll
    for (int unit = 0; unit < Arch::WideProduct::kUnits; ++unit) {
      if (unit > 0 && unit >= Arch::reread(units)) break;
      sums.multiply(unit, stream.acquire(unit), tile, blocks, rows);
      stream.release();
      if (unit == 0 && step > 0) stream.release_staged();
    }
  }
  sums.finish();
  stream.release_staged();
}

/// Moves the next unit's sums to scratch, for unit_sums().
LONGWAVE_DEVICE void share_unit(Arch::WideProduct& product, WideScratch& scratch) {
  Workgroup::barrier();
  product.take_unit(
      [&](int term, int feature, int row, float sum) { scratch.sums[term][row][feature] = sum; });
  Workgroup::barrier();
}

/// This thread's two features of a row.
LONGWAVE_DEVICE Pair unit_sums(const WideScratch& scratch, int row) {
  Pair sums = reinterpret_cast<const Pair*>(scratch.sums[0][row])[team_lane()];
#pragma unroll
  for (int term = 1; term < Arch::WideProduct::kTerms; ++term) {
    const Pair more = reinterpret_cast<const Pair*>(scratch.sums[term][row])[team_lane()];
    sums = {{sums.at[0] + more.at[0], sums.at[1] + more.at[1]}};
  }
  return sums;
}

/// Sets scratch.scales, for the task's rows.
LONGWAVE_DEVICE void find_scales(const Launch& launch, const Task& task, WideScratch& scratch) {
  constexpr int kLanes = Workgroup::kThreads / kMaxRows;
  const int row = Arch::thread() / kLanes;
  const int step_row = (rows_of(launch, task).first + row) % kMaxRows;
  const int squares = launch.model.hidden_stride / wave::kWideRows;
  const float scale =
      writes_residual(task.kind) ? 1 : inverse_rms<kLanes, 1, 16>(launch, step_row, squares);
  if (Arch::thread() % kLanes == 0) scratch.scales[row] = scale;
}

/// Finishes the next unit of `product`, which starts at `first_tile`.
LONGWAVE_DEVICE void finish_unit(const Launch& launch, const Task& task, int first_tile,
                                 Arch::WideProduct& product, WideScratch& scratch) {
  constexpr int kRows = kTeamRows<true>;
  const int first_row = rows_of(launch, task).first;  // Scratch counts its rows from this one.
  const bool split = launch.schedule.tiling.parts(task.kind) > 1;
  const Epilogue<true> epilogue(launch, task, first_tile);
  Pair residuals[kRows] = {};
  Pair sums[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (!split) residuals[i] = epilogue.residual(first_row + team() + i * kTeams);
  }
  share_unit(product, scratch);
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const int row = team() + i * kTeams;
    const Pair sum = unit_sums(scratch, row);
    sums[i] = {{sum.at[0] * scratch.scales[row], sum.at[1] * scratch.scales[row]}};
    if (split && epilogue.covers(first_row + row)) {
      const int at = epilogue.hidden_index(task.part * kMaxRows + first_row + row);
      store(launch.buffers.part_sums + at, sum);
    }
  }
  if (!split) epilogue.finish(first_row + team(), sums, residuals);
}

/// An output's bits depend on the matrix's shape alone. ProductTiles names the tiles in the order
/// that this takes them.
template <class Tasks, class Stream>
LONGWAVE_DEVICE void multiply(const Launch& launch, Tasks& tasks, Stream& stream,
                              WideScratch& scratch) {
  constexpr int kPass = Arch::WideProduct::kUnits * kWideTiles;
  // The task is read again at each use, or all that follows from it would wait in registers.
  for (int done = 0; done < tasks.task().count; done += kPass) {
    const Task& task = tasks.task();
    const int units = ceil_div(wave::min(kPass, task.count - done), kWideTiles);
    const Product& weights = launch.model.product(task.kind);
    Arch::WideProduct product(weights.packs(task.layer), weights.packed.spills);
    tasks.wait();
    if (done > 0) Workgroup::barrier();
    sum_pass(input_of(launch, task), rows_of(launch, task).count, columns_of(launch, task), units,
             stream, scratch, product, [&] {
               if (done == 0) find_scales(launch, task, scratch);
             });
    for (int unit = 0; unit < units; ++unit) {
      const Task& same = tasks.task();
      finish_unit(Arch::reread(launch), same, same.first + done + unit * kWideTiles, product,
                  scratch);
    }
  }
}

}  // namespace longwave::kernels
