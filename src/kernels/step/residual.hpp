// The tasks that write the residual with no GEMM of their own.
#pragma once

#include <cstdint>

#include "kernels/gemm/epilogue.hpp"
#include "kernels/layout.hpp"
#include "kernels/step/embedding.hpp"

namespace longwave::kernels {

/// kEmbed and kInput.
template <Batch kBatch, class Tasks>
LONGWAVE_DEVICE void embed(const Launch& launch, Tasks& tasks) {
  constexpr bool kWide = kBatch == Batch::kWide;
  constexpr int kRows = kTeamRows<kBatch>;
  const Task& task = tasks.task();
  int32_t tokens[kRows] = {};
  if (!kWide && task.first == 0 && Arch::thread() < 2 * kDoubleRows) {
    store(launch.buffers.screen_bounds->keys[0] + Arch::thread(), uint32_t{0});
  }
  tasks.wait();
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (team() + i * kTeams >= launch.step.row_count) continue;
    const StepRow& row = step_row(launch, team() + i * kTeams);
    tokens[i] =
        row.token != kLastSampled ? row.token : Arch::global(launch.buffers.last_tokens)[row.slot];
  }
  for (int pass = task.first; pass < task.first + task.count; pass += kPassTiles) {
    const Epilogue<kBatch> epilogue(launch, task, pass, /*takes_bias=*/false);
    const float factor = task.kind == TaskKind::kEmbed ? epilogue.op().factor : 1;
    Pair values[kRows] = {};
    if (const float* residuals = launch.model.table.residuals; residuals != nullptr) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (!epilogue.covers(team() + i * kTeams)) continue;
        values[i] =
            load<2>(residuals + tokens[i] * launch.model.hidden_stride + epilogue.feature());
      }
    } else {
      Vec<Bf16, 2> stored[kRows] = {};
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (!epilogue.covers(team() + i * kTeams)) continue;
        stored[i] = embedded_pair(launch.model.table, launch.model.hidden_stride, tokens[i],
                                  epilogue.feature());
      }
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        values[i] = {
            {wave::to_float(stored[i].at[0]) * factor, wave::to_float(stored[i].at[1]) * factor}};
      }
    }
    epilogue.template finish_hidden<kRows>(team(), values, {});
  }
}

/// kAddNorm.
template <Batch kBatch, class Tasks>
LONGWAVE_DEVICE void add_norm(const Launch& argument, Tasks& tasks) {
  constexpr bool kWide = kBatch == Batch::kWide;
  // Rows that are on their way together.
  constexpr int kRows = kBatch == Batch::kNarrow ? 1 : 2;
  using BranchSquares =
      std::conditional_t<kWide, Squares<wave::kWideRows, kTeamLanes, 1, 3>, RowSquares>;
  const Task& task = tasks.task();
  for (int pass = task.first; pass < task.first + task.count; pass += kPassTiles) {
    const Launch& launch = Arch::reread(argument);
    const Epilogue<kBatch> epilogue(launch, task, pass, /*takes_bias=*/false);
    const Pair weights =
        epilogue.covers(team()) ? epilogue.own_pair(epilogue.op().branch_norm) : Pair{};
    tasks.wait();
#pragma unroll 1
    for (int first = 0; first < launch.step.row_count; first += kRows * kTeams) {
      Pair values[kRows] = {};
      Pair residuals[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const int row = first + team() + i * kTeams;
        BranchSquares squares(launch, kMaxRows + row);
        squares.load();
        residuals[i] = epilogue.residual(row);
        if (epilogue.covers(row))
          values[i] = load<2>(launch.buffers.residual + epilogue.hidden_index(kMaxRows + row));
        const float scale = squares.inverse_rms(epilogue.op().epsilon) * epilogue.op().factor;
#pragma unroll
        for (int j = 0; j < 2; ++j) values[i].at[j] *= scale * weights.at[j];
      }
      epilogue.finish_hidden(first + team(), values, residuals);
    }
  }
}

/// Adds up a GEMM's splits, in order, for kRows rows in each team.
template <int kRows, class Tasks>
LONGWAVE_DEVICE void sum_splits_of(const Launch& launch, Tasks& tasks) {
  const Task& task = tasks.task();
  const int splits = launch.model.ops[task.op].k_splits;
  for (int pass = task.first; pass < task.first + task.count; pass += kPassTiles) {
    const Epilogue<Batch::kWide> epilogue(launch, task, pass);
    tasks.wait();
    Pair split_sums[kRows][kMaxSplitK] = {};
    Pair residuals[kRows];
    Pair sums[kRows] = {};
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row = team() + i * kTeams;
      residuals[i] = epilogue.residual(row);
#pragma unroll
      for (int split = 0; split < kMaxSplitK; ++split) {
        if (split >= splits || !epilogue.covers(row)) continue;
        split_sums[i][split] =
            load<2>(launch.buffers.split_sums + epilogue.hidden_index(split * kMaxRows + row));
      }
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (const Pair& part : split_sums[i]) {
        sums[i].at[0] += part.at[0];
        sums[i].at[1] += part.at[1];
      }
      for (float& sum : sums[i].at)
        sum = product(launch.step.rounds_sums != 0 ? rounded(sum) : sum, epilogue.op().factor);
    }
    epilogue.finish_hidden(team(), sums, residuals);
  }
}

template <class Tasks>
LONGWAVE_DEVICE void sum_splits(const Launch& launch, Tasks& tasks) {
  constexpr int kRows = kTeamRows<Batch::kWide>;
  launch.step.row_count <= kMaxRows / 2 ? sum_splits_of<kRows / 2>(launch, tasks)
                                        : sum_splits_of<kRows>(launch, tasks);
}

}  // namespace longwave::kernels
