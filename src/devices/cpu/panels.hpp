// A GEMM goes panel by panel: the kernel fills the worker's own panel, and the task finishes it
// while it is in the cache.
#pragma once

#include <algorithm>
#include <span>

#include "abi/task.hpp"
#include "devices/cpu/workspace.hpp"

namespace longwave::cpu {

/// Calls visit(first, count) for the panels of [first, end).
template <class Visit>
void for_each_panel(int first, int end, const Visit& visit) {
  for (; first < end; first += kPanelRows) visit(first, std::min(kPanelRows, end - first));
}

template <class Visit>
void for_each_panel(const Task& task, int tile_size, int limit, const Visit& visit) {
  for_each_panel(task.first * tile_size, std::min((task.first + task.count) * tile_size, limit),
                 visit);
}

/// What a task's stage is made of.
struct Job {
  Job(const Task& of, const Workspace& work)
      : task(of), op(work.program.ops[of.op]), weights(work.weights.of(of)) {}

  const Task& task;
  const TiledOp& op;
  const StageWeights& weights;
};

/// Of one row of the residual or the branch, from its tiles' squares.
float norm_scale(const Workspace& work, const float* squares, float epsilon);

/// What multiplies a GEMM's results for one row of the step.
float input_scale(const Workspace& work, const TiledOp& op, int row);

/// The input_sums that a matrix of an integer format needs.
void sum_inputs(std::span<const std::byte* const> inputs, int cols, Buffer<float>& sums);

/// panel[i] = outputs [first, first + count) of `matrix` for input i, which scratch.scales scales.
void project(const Workspace& work, const Matrix& matrix, int first, int count,
             std::span<const std::byte* const> inputs, Scratch& scratch, Buffer<float>& panel);

/// Fills the panel with some channels' gates, and the up panel with their ups.
void project_channels(const Workspace& work, std::span<const Matrix> parts, int first, int count,
                      std::span<const std::byte* const> inputs, Scratch& scratch);

void set_residual(const Job& job, Workspace& work, int row, int first, std::span<float> values);
void write_logits(const Job& job, Workspace& work, int output, int first, std::span<float> logits);

/// Ends a panel as Ending::kResidual or kBranch says.
void finish_hidden(const Job& job, int first, int count, Workspace& work, Buffer<float>& panel);

/// Ends a panel of a GEMM that is not gated, or sends it to the other ranks.
void finish_panel(const Job& job, Workspace& work, int first, int count, int rows,
                  Buffer<float>& panel);

}  // namespace longwave::cpu
