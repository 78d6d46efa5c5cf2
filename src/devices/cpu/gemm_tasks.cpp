// The tasks that stream weights, and the one that starts a step.
#include <algorithm>

#include "devices/cpu/panels.hpp"
#include "devices/cpu/tasks.hpp"
#include "distributed/collective/host_side.hpp"

namespace longwave::cpu {
namespace {

using collective::HostSide;

/// The left side of a GEMM. It sets scratch.scales, one a row, and any input_sums.
std::span<const std::byte* const> inputs_of(const Job& job, const Workspace& work,
                                            Scratch& scratch) {
  const bool head = job.op.ending == Ending::kLogits;
  const size_t count = head ? work.outputs.size() : work.rows.size();
  for (size_t i = 0; i < count; ++i)
    scratch.scales[i] = input_scale(work, job.op, head ? work.outputs[i].row : static_cast<int>(i));
  const std::span<const std::byte* const> inputs =
      head ? std::span(work.output_rows).first(count) : work.operand(job.op).rows().first(count);
  if (is_integer(job.op.quantised.format)) sum_inputs(inputs, job.op.inputs, scratch.input_sums);
  return inputs;
}

/// A tile has half as many channels as rows.
void multiply_gated(const Job& job, Workspace& work, Scratch& scratch) {
  const auto inputs = inputs_of(job, work, scratch);
  for_each_panel(job.task, kTileRows / 2, job.op.outputs / 2, [&](int first, int count) {
    project_channels(work, job.weights.parts, first, count, inputs, scratch);
    for (int row = 0; row < std::ssize(work.rows); ++row) {
      const std::span values(scratch.panel[row], count);
      work.kernels.gate(values, scratch.up_panel[row], job.op.activation);
      work.gated.of(job.op.outputs / 2).write(row, first, values);
    }
  });
}

/// `embedded` are some of the table's values. A task sums the squares of every layer that it
/// touches.
void set_layer_inputs(const Job& job, Workspace& work, int row, int first,
                      std::span<const float> embedded) {
  const std::vector<float>& norm = job.weights.branch_norm;
  const auto size = static_cast<int>(norm.size());
  const float* projected = work.projected[row];
  float scale = 0;
  for (int at = first; at < first + std::ssize(embedded); ++at) {
    if (at == first || at % size == 0)
      scale = inverse_rms(sum_of_squares(projected + at - at % size, size), size, job.op.epsilon);
    work.layer_inputs[row][at] =
        (projected[at] * scale * norm[at % size] + embedded[at - first] * job.op.table_factor) *
        job.op.factor;
  }
}

}  // namespace

void run_embed(const Task& task, Workspace& work, Scratch& scratch) {
  const Job job(task, work);
  const auto& table = std::get<Tensor>(job.weights.parts[0].values);
  for (int row = 0; row < std::ssize(work.rows); ++row) {
    const int64_t token = work.token_of(row);
    for_each_panel(task, kTileRows, job.op.outputs, [&](int first, int count) {
      const std::span values(scratch.panel[0], count);
      read_f32(table, token * table.cols + first, values);
      if (job.op.ending == Ending::kLayerInputs)
        return set_layer_inputs(job, work, row, first, values);
      for (float& value : values) value *= job.op.factor;
      set_residual(job, work, row, first, values);
    });
  }
}

void run_gemm(const Task& task, Workspace& work, Scratch& scratch) {
  const Job job(task, work);
  if (job.op.routing.present()) return run_experts(task, work, scratch);
  if (job.op.ending == Ending::kGated) return multiply_gated(job, work, scratch);
  const auto inputs = inputs_of(job, work, scratch);
  int offset = 0;  // Of each part among the outputs.
  for (const Matrix& part : job.weights.parts) {
    for_each_panel(std::max(task.first * kTileRows - offset, 0),
                   std::min((task.first + task.count) * kTileRows - offset, part.rows),
                   [&](int first, int count) {
                     project(work, part, first, count, inputs, scratch, scratch.panel);
                     finish_panel(job, work, offset + first, count, static_cast<int>(inputs.size()),
                                  scratch.panel);
                   });
    offset += part.rows;
  }
}

void run_add_norm(const Task& task, Workspace& work, Scratch& scratch) {
  const Job job(task, work);
  const bool sums_two = job.op.ending == Ending::kBranch;
  const Branch& branch = work.branches[sums_two ? 1 : 0];
  const Branch& second = work.branches.back();
  for (size_t row = 0; row < work.rows.size(); ++row) {
    scratch.scales[row] = job.op.factor * norm_scale(work, branch.squares[row], job.op.epsilon);
    if (sums_two) scratch.row_scales[row] = norm_scale(work, second.squares[row], job.op.epsilon);
  }
  for_each_panel(task, kTileRows, job.op.outputs, [&](int first, int count) {
    for (size_t row = 0; row < work.rows.size(); ++row) {
      for (int i = 0; i < count; ++i) {
        scratch.panel[row][i] = branch.values[row][first + i] * scratch.scales[row] *
                                job.weights.branch_norm[first + i];
      }
      for (int i = 0; sums_two && i < count; ++i) {
        scratch.panel[row][i] += second.values[row][first + i] * scratch.row_scales[row] *
                                 job.weights.second_norm[first + i];
      }
    }
    finish_hidden(job, first, count, work, scratch.panel);
  });
}

void run_sum(const Task& task, Workspace& work, Scratch& scratch) {
  const Job job(task, work);
  const uint32_t round = work.exchange.round(job.weights.stage->all_reduce);
  for_each_panel(task, kTileRows, job.op.outputs, [&](int first, int count) {
    for (int row = 0; row < std::ssize(work.rows); ++row) {
      float* values = scratch.panel[row];
      for (int i = 0; i < count; i += 2) {
        HostSide::Pair sums[1];
        receive_sums<HostSide>(work.exchange, round, row, 1, row + 1, first + i, sums);
        std::ranges::copy(sums[0].at, values + i);
      }
      for (int i = 0; i < count; ++i) values[i] += job.weights.late_bias[first + i];
    }
    finish_hidden(job, first, count, work, scratch.panel);
  });
}

void run_gather(const Task& task, Workspace& work, Scratch& scratch) {
  const Job job(task, work);
  for_each_panel(task, kTileRows, work.program.vocab, [&](int first, int count) {
    for (int output = 0; output < std::ssize(work.outputs); ++output) {
      for (int i = 0; i < count; i += 2) {
        std::ranges::copy(receive_logits<HostSide>(work.exchange, output, first + i).at,
                          scratch.panel[0] + i);
      }
      write_logits(job, work, output, first, std::span(scratch.panel[0], count));
    }
  });
}

}  // namespace longwave::cpu
