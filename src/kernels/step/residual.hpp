// The tasks that write the residual with no GEMM of their own.
#pragma once

#include <cstdint>

#include "kernels/gemm/epilogue.hpp"
#include "kernels/layout.hpp"
#include "kernels/step/embedding.hpp"

namespace longwave::kernels {

/// This thread's weights for the further norms of the residual, which only an extended kernel has.
template <bool kIsExtended>
class Views {
 public:
  LONGWAVE_DEVICE Views(const DeviceOp& op, int instance, int feature, bool covered) {
    if (!covered) return;
#pragma unroll
    for (int i = 0; kIsExtended && i < kMostViews; ++i) {
      if (i < op.views)
        weights_[i] = load<2>(op.norms.more + (instance * op.views + i) * op.rows + feature);
    }
  }

  template <class AnyEpilogue>
  LONGWAVE_DEVICE void write(const Launch& launch, const AnyEpilogue& epilogue, int row,
                             const Pair& values) const {
    if (!epilogue.covers(row)) return;
#pragma unroll
    for (int i = 0; kIsExtended && i < kMostViews; ++i) {
      if (i >= epilogue.op().views) break;
      store(launch.buffers.normed + epilogue.hidden_index((i + 1) * kMaxRows + row),
            Arch::pack_bf16(values.at[0] * weights_[i].at[0], values.at[1] * weights_[i].at[1]));
    }
  }

 private:
  Pair weights_[kMostViews] = {};
};

/// kRows rows in each team, from `first_row`.
template <Batch kBatch, bool kIsExtended, int kRows>
LONGWAVE_DEVICE void embed_rows(const Launch& launch, const Task& task, int first_row) {
  int32_t tokens[kRows] = {};
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (first_row + i * kTeams < launch.step.row_count)
      tokens[i] = token_of(launch, first_row + i * kTeams);
  }
  for (int pass = task.first; pass < task.first + task.count; pass += kPassTiles) {
    const Epilogue<kBatch> epilogue(launch, task, pass, /*takes_bias=*/false);
    const float factor = task.kind == TaskKind::kEmbed ? epilogue.op().factor : 1;
    Pair values[kRows] = {};
    if (const float* residuals = launch.model.table.residuals; residuals != nullptr) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (!epilogue.covers(first_row + i * kTeams)) continue;
        values[i] =
            load<2>(residuals + tokens[i] * launch.model.hidden_stride + epilogue.feature());
      }
    } else {
      Vec<Bf16, 2> stored[kRows] = {};
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (!epilogue.covers(first_row + i * kTeams)) continue;
        stored[i] = embedded_pair(launch.model.table, launch.model.hidden_stride, tokens[i],
                                  epilogue.feature());
      }
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        values[i] = {
            {wave::to_float(stored[i].at[0]) * factor, wave::to_float(stored[i].at[1]) * factor}};
      }
    }
    const Views<kIsExtended> views(epilogue.op(), task.instance, epilogue.feature(),
                                   epilogue.covers(team()));
    epilogue.template finish_hidden<kRows>(first_row, values, {});
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      views.write(launch, epilogue, first_row + i * kTeams, values[i]);
  }
}

/// kEmbed and kInput.
template <Batch kBatch, bool kIsExtended, class Tasks>
LONGWAVE_DEVICE void embed(const Launch& launch, Tasks& tasks) {
  constexpr bool kWide = kBatch == Batch::kWide;
  constexpr int kRows = kTeamRows<kBatch> / (kWide && Workgroup::kFewRegisters ? 2 : 1);
  const Task& task = tasks.task();
  if (!kWide && task.first == 0 && Arch::thread() < 2 * kDoubleRows) {
    store(launch.buffers.screen_bounds->keys[0] + Arch::thread(), uint32_t{0});
  }
  tasks.wait();
#pragma unroll 1
  for (int first = 0; first < most_rows(kBatch); first += kRows * kTeams)
    embed_rows<kBatch, kIsExtended, kRows>(launch, task, first + team());
}

/// kAddNorm. One that ends as a branch adds the two sides of a NormedSum.
template <Batch kBatch, bool kIsExtended, class Tasks>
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
    const DeviceOp& op = epilogue.op();
    const bool covered = epilogue.covers(team());
    const bool sides = kIsExtended && op.ending == Ending::kBranch;
    const Pair weights = covered ? epilogue.own_pair(op.norms.branch) : Pair{};
    const Pair second_weights = covered && sides ? epilogue.own_pair(op.norms.more) : Pair{};
    const Views<kIsExtended> views(op, task.instance, epilogue.feature(), covered);
    const float factor = kIsExtended && op.norms.residual_factors != nullptr
                             ? Arch::load_constant(op.norms.residual_factors + task.instance)
                             : 1;
    tasks.wait();
#pragma unroll 1
    for (int first = 0; first < launch.step.row_count; first += kRows * kTeams) {
      Pair values[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const int row = first + team() + i * kTeams;
        const auto branch_at = [&](int branch_row) {
          return epilogue.covers(row)
                     ? load<2>(launch.buffers.residual + epilogue.hidden_index(branch_row))
                     : Pair{};
        };
        const auto normalise = [&](Pair& pair, BranchSquares& squares, const Pair& by) {
          const float scale = squares.inverse_rms(op.epsilon) * op.factor;
#pragma unroll
          for (int j = 0; j < 2; ++j) pair.at[j] = product(pair.at[j], scale * by.at[j]);
        };
        const int own_row = (sides ? 2 : 1) * kMaxRows + row;
        BranchSquares squares(launch, own_row);
        BranchSquares second_squares(launch, own_row + kMaxRows);
        squares.load();
        if (sides) second_squares.load();
        Pair other = sides ? branch_at(own_row + kMaxRows) : epilogue.residual(row);
        values[i] = branch_at(own_row);
        normalise(values[i], squares, weights);
        if (sides) normalise(other, second_squares, second_weights);
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          const float sum = product(values[i].at[j] + other.at[j], factor);
          values[i].at[j] = kWide && sides && launch.step.rounds_sums != 0 ? rounded(sum) : sum;
        }
        views.write(launch, epilogue, row, values[i]);
      }
      epilogue.template finish_hidden<kRows>(first + team(), values, {});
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
