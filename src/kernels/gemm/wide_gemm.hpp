// The wide kernel's GEMM: up to 64 rows, whose input the waves share through shared memory.
#pragma once

#include "kernels/gemm/epilogue.hpp"
#include "kernels/gemm/gemm_tiles.hpp"
#include "kernels/layout.hpp"
#include "kernels/step/residual.hpp"

namespace longwave::kernels {

static_assert(kPassTiles == kWideTiles, "an Epilogue finishes one wide tile");

LONGWAVE_DEVICE const wave::Matrix& input_of(const Launch& launch, const Task& task) {
  const wave::Matrix* inputs = task.row_tile == kAllRows
                                   ? launch.buffers.wide_inputs
                                   : launch.buffers.row_tile_inputs + task.row_tile * kMaxOps;
  return inputs[task.op];
}

/// Some columns of a wide GEMM's input, on their way through shared memory, a wide tile a step.
template <class Stream>
class StagedInput {
 public:
  LONGWAVE_DEVICE StagedInput(const wave::Matrix& input, int rows, ColumnRange cols, Stream& stream,
                              WideScratch& scratch)
      : source_{&input, rows, cols.begin, cols.end}, stream_(stream), scratch_(scratch) {
    stream.start_staging(scratch.inputs, source_);
  }

  [[nodiscard]] LONGWAVE_DEVICE int steps() const {
    return static_cast<int>(static_cast<uint32_t>(cols_from(0) + kWideCols - 1) / kWideCols);
  }
  [[nodiscard]] LONGWAVE_DEVICE int blocks(int step) const {
    return static_cast<int>(static_cast<uint32_t>(cols_from(step)) / kBlockCols);
  }

  [[nodiscard]] LONGWAVE_DEVICE const Bf16* acquire(int step) const {
    wave::StagedTiles rest = source_;
    rest.col += step * kWideCols;
    return stream_.acquire_staged(scratch_.inputs, rest, step);
  }
  /// Frees the oldest.
  LONGWAVE_DEVICE void release() const { stream_.release_staged(); }

 private:
  [[nodiscard]] LONGWAVE_DEVICE int cols_from(int step) const {
    return source_.end_col - source_.col - step * kWideCols;
  }

  wave::StagedTiles source_;
  Stream& stream_;
  WideScratch& scratch_;
};

/// The rows that each team takes of those that a GEMM shares at once.
inline constexpr int kSharedTeamRows = Arch::WideGemm::kSharedRows / kTeams;

/// Calls `visit(unit, row, sums)` for the first `rows` and a few more. The sums are this thread's
/// two features of the unit, for rows `row`, `row + kTeams` and so on.
template <class Gemm, class Visit>
LONGWAVE_DEVICE void for_each_sum(Gemm& gemm, int rows, int units, WideScratch& scratch,
                                  Visit visit) {
#pragma unroll 1
  for (int first = 0; first < rows; first += Arch::WideGemm::kSharedRows) {
    Workgroup::barrier();
    gemm.share(first, units, scratch.sums);
    Workgroup::barrier();
#pragma unroll 1
    for (int unit = 0; unit < units; ++unit) {
      Pair sums[kSharedTeamRows];
#pragma unroll
      for (int i = 0; i < kSharedTeamRows; ++i) {
        const auto term = [&](int index) {
          return reinterpret_cast<const Pair*>(
              scratch.sums[unit][index][team() + i * kTeams])[team_lane()];
        };
        sums[i] = term(0);
#pragma unroll
        for (int index = 1; index < Arch::WideGemm::kTerms; ++index) {
          sums[i] = {{sums[i].at[0] + term(index).at[0], sums[i].at[1] + term(index).at[1]}};
        }
      }
      visit(unit, first + team(), sums);
    }
  }
}

/// Sets scratch.scales, for the task's rows. A sum over ranks takes its factor once it is whole.
LONGWAVE_DEVICE void find_scales(const Launch& launch, const Task& task, WideScratch& scratch) {
  const int row = Arch::thread() / kScaleLanes;
  const int own_row = (rows_of(launch, task).first + row) % kMaxRows;
  const DeviceOp& op = launch.model.ops[task.op];
  float scale = op.exchanged && op.ending != Ending::kLogits ? 1 : op.factor;
  if (op.normalises) {
    Squares<wave::kWideRows, kScaleLanes, 1, 16> squares(launch, own_row);
    squares.load();
    scale *= squares.inverse_rms(op.epsilon);
  }
  if (Arch::thread() % kScaleLanes == 0) scratch.scales[row] = scale;
}

/// Leaves one split of a GEMM for sum_splits(). Rows count from the task's first.
LONGWAVE_DEVICE void store_split(const Launch& launch, const Task& task, int first_tile, int row,
                                 const Pair (&sums)[kSharedTeamRows]) {
  const RowRange rows = rows_of(launch, task);
  const int stride = launch.model.hidden_stride;
  const int feature = first_tile * kTileRows + 2 * team_lane();
  if (feature >= (task.first + task.count) * kTileRows) return;
  float* first =
      launch.buffers.split_sums + ((task.k_split * kMaxRows + rows.first + row) * stride + feature);
#pragma unroll
  for (int i = 0; i < kSharedTeamRows; ++i) {
    if (row + i * kTeams < rows.count) store(first + i * kTeams * stride, sums[i]);
  }
}

/// Leaves an expert's results for mix(), of the rows that chose it. Whole waves must call.
LONGWAVE_DEVICE void store_results(const Launch& launch, const Pass& unit, int first_row,
                                   const Pair (&sums)[kSharedTeamRows],
                                   const Routes<kMaxRows>& routes) {
#pragma unroll
  for (int i = 0; i < kSharedTeamRows; ++i) {
    const int row = first_row + i * kTeams;
    const int own = team_lane() % kMostChoices;
    const bool chose = row < launch.step.row_count && routes.chosen[row][own] == unit.expert;
    const int place = wave::reduce<Lanes, kTeamLanes>(chose ? own : -1, wave::Max{});
    if (place < 0) continue;
    store(launch.buffers.expert_results +
              (row * kMostChoices + place) * launch.model.hidden_stride + unit.first * kTileRows +
              2 * team_lane(),
          Arch::pack_bf16(sums[i].at[0], sums[i].at[1]));
  }
}

LONGWAVE_DEVICE void finish_rows(const Launch& launch, const Task& task, const Pass& unit, int row,
                                 Pair (&sums)[kSharedTeamRows], const WideScratch& scratch) {
  const int own_row = rows_of(launch, task).first + row;
  const Epilogue<Batch::kWide> epilogue(launch, task, unit);
  Pair residuals[kSharedTeamRows] = {};
  if (epilogue.op().ending == Ending::kResidual) {
#pragma unroll
    for (int i = 0; i < kSharedTeamRows; ++i)
      residuals[i] = epilogue.residual(own_row + i * kTeams);
  }
  const bool rounds = launch.step.rounds_sums != 0 && epilogue.op().ending != Ending::kLogits;
#pragma unroll
  for (int i = 0; i < kSharedTeamRows; ++i) {
    for (float& sum : sums[i].at)
      sum = product(rounds ? rounded(sum) : sum, scratch.scales[row + i * kTeams]);
  }
  epilogue.finish(own_row, sums, residuals);
}

/// An output's bits depend on the matrix's shape and the Gemm alone. GemmTiles names the tiles in
/// the order that this takes them.
template <class Gemm, class Tasks, class Stream, class AnyRoutes>
LONGWAVE_DEVICE void multiply_with(const Launch& launch, Tasks& tasks, Stream& stream,
                                   WideScratch& scratch, const AnyRoutes& routes) {
  const auto takes_channels = [&](const Task& task) {
    return task.kind == TaskKind::kExperts && launch.model.ops[task.op].ending != Ending::kGated;
  };
  // The task is read again at each use, or all that follows from it would wait in registers.
  Passes<Batch::kWide, AnyRoutes> passes(launch, tasks.task(), routes);
  for (bool first = true; !passes.ended(); first = false) {
    const Task& task = tasks.task();
    const Pass pass = passes.current(launch, task, routes);
    const int units = ceil_div(pass.end - pass.first, kWideTiles);
    Gemm gemm(launch.model.ops[task.op].block_format(task.instance));
    tasks.wait();
    if (!first) Workgroup::barrier();
    const int rows = rows_of(launch, task).count;
    ColumnRange cols = columns_of(launch, task);
    if (kRoutes<AnyRoutes> && takes_channels(task)) {
      const int start = pass.expert * launch.model.routing.channel_stride;
      cols = {start, start + cols.end};
    }
    const StagedInput input(input_of(launch, task), rows, cols, stream, scratch);
    if (first) find_scales(launch, task, scratch);
    gemm.multiply(units, rows, stream, input);
    for_each_sum(gemm, rows_of(launch, tasks.task()).count, units, scratch,
                 [&](int index, int row, Pair(&sums)[kSharedTeamRows]) {
                   const Launch& now = Arch::reread(launch);
                   const Task& same = tasks.task();
                   Pass unit = passes.current(now, same, routes);
                   unit.first += index * kWideTiles;
                   if constexpr (kRoutes<AnyRoutes>) {
                     if (takes_channels(same)) return store_results(now, unit, row, sums, routes);
                   }
                   now.model.ops[same.op].k_splits > 1
                       ? store_split(now, same, unit.first, row, sums)
                       : finish_rows(now, same, unit, row, sums, scratch);
                 });
    passes.advance(passes.current(launch, tasks.task(), routes));
  }
}

template <class Tasks, class Stream, class AnyRoutes, class Chip = Arch>
LONGWAVE_DEVICE void multiply(const Launch& launch, Tasks& tasks, Stream& stream,
                              WideScratch& scratch, const AnyRoutes& routes) {
  if constexpr (requires { typename Chip::QuantisedWideGemm; }) {
    using Gemm = typename Chip::QuantisedWideGemm;
    if (is_quantised(launch.model.ops[tasks.task().op].quantised.format) &&
        launch.step.row_count <= Gemm::kMostRows && launch.step.rounds_sums == 0)
      return multiply_with<Gemm>(launch, tasks, stream, scratch, routes);
  }
  multiply_with<Arch::WideGemm>(launch, tasks, stream, scratch, routes);
}

}  // namespace longwave::kernels
