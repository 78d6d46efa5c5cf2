// The tasks that stream weights, and the one that starts a step. A GEMM goes panel by panel:
// the kernel fills the worker's own panel, and the task finishes it while it is in the cache.
#include <algorithm>

#include "devices/cpu/tasks.hpp"
#include "distributed/collective/host_side.hpp"

namespace longwave::cpu {
namespace {

using collective::HostSide;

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
float norm_scale(const Workspace& work, const float* squares, float epsilon) {
  const int hidden = work.program.hidden;
  return inverse_rms(sum_over(ceil_div(hidden, kTileRows), [&](int tile) { return squares[tile]; }),
                     hidden, epsilon);
}

void sum_inputs(std::span<const std::byte* const> inputs, int cols, Buffer<float>& sums) {
  constexpr int kCols = QuantisedStrips::kSummedCols;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto* values = reinterpret_cast<const float*>(inputs[i]);
    for (int part = 0; part < round_up(cols, wave::kBlockCols) / kCols; ++part)
      sums[i][part] = sum_over(kCols, [&](int col) { return values[part * kCols + col]; });
  }
}

/// The left side of a GEMM. It sets scratch.scales, one a row, and any input_sums.
std::span<const std::byte* const> inputs_of(const Job& job, const Workspace& work,
                                            Scratch& scratch) {
  const bool head = job.op.ending == Ending::kLogits;
  const size_t count = head ? work.outputs.size() : work.rows.size();
  for (size_t i = 0; i < count; ++i) {
    const float* squares = work.squares[head ? work.outputs[i].row : i];
    scratch.scales[i] =
        job.op.factor * (job.op.normalises ? norm_scale(work, squares, job.op.epsilon) : 1);
  }
  const std::span<const std::byte* const> inputs =
      head ? std::span(work.output_rows).first(count) : work.operand(job.op).rows().first(count);
  if (is_integer(job.op.quantised.format)) sum_inputs(inputs, job.op.inputs, scratch.input_sums);
  return inputs;
}

/// panel[i] = outputs [first, first + count) of `matrix` for input i.
void project(const Workspace& work, const Matrix& matrix, int first, int count,
             std::span<const std::byte* const> inputs, Scratch& scratch, Buffer<float>& panel) {
  Gemm gemm{.rows = count,
            .cols = matrix.cols,
            .inputs = inputs,
            .out = panel[0],
            .out_stride = panel.stride()};
  if (const auto* packed = std::get_if<PackedMatrix>(&matrix.values)) {
    work.kernels.packed_gemm(gemm, &packed->pairs[first / 2], scratch.unpacked[0]);
  } else if (const auto* quantised = std::get_if<StripMatrix>(&matrix.values)) {
    QuantisedStrips strips = quantised->strips(first);
    strips.input_sums = scratch.input_sums[0];
    strips.sums_stride = scratch.input_sums.stride();
    work.kernels.quantised_gemm(quantised->format())(gemm, strips);
  } else {
    const auto& dense = std::get<Tensor>(matrix.values);
    gemm.weights = dense.data + first * dense.cols * dtype_bytes(dense.dtype);
    (work.bf16_inputs ? work.kernels.bf16_gemm
                      : work.kernels.gemm[static_cast<size_t>(dense.dtype)])(gemm);
  }
  const float* bias = &matrix.bias[first];
  for (size_t row = 0; row < inputs.size(); ++row) {
    const float scale = scratch.scales[row];
    float* values = panel[row];
    for (int i = 0; i < count; ++i) values[i] = values[i] * scale + bias[i];
  }
}

/// Writes whole tiles of one row, and their squares.
void keep_with_squares(std::span<const float> values, int first, float* row, float* squares) {
  const int count = static_cast<int>(values.size());
  std::ranges::copy(values, row + first);
  for (int tile = 0; tile < count; tile += kTileRows) {
    squares[(first + tile) / kTileRows] =
        sum_of_squares(&values[tile], std::min(kTileRows, count - tile));
  }
}

void set_residual(const Job& job, Workspace& work, int row, int first, std::span<float> values) {
  keep_with_squares(values, first, work.residual[row], work.squares[row]);
  for (size_t i = 0; i < values.size(); ++i) values[i] *= job.weights.next_norm[first + i];
  work.normed.write(row, first, values);
}

/// Ends a panel as Ending::kResidual or kBranch says.
void finish_hidden(const Job& job, int first, int count, Workspace& work, Buffer<float>& panel) {
  for (int row = 0; row < std::ssize(work.rows); ++row) {
    const std::span values(panel[row], count);
    if (job.op.ending == Ending::kBranch) {
      keep_with_squares(values, first, work.branch[row], work.branch_squares[row]);
      continue;
    }
    const float* residual = work.residual[row] + first;
    for (int i = 0; i < count; ++i) values[i] += residual[i];
    set_residual(job, work, row, first, values);
  }
}

void write_logits(const Job& job, Workspace& work, int output, int first, std::span<float> logits) {
  if (job.op.soft_cap > 0) work.kernels.soft_cap(logits, job.op.soft_cap);
  std::ranges::copy(logits, work.logits[output] + first);
}

/// A last output with no partner takes the spare place after it.
void send_panel(const Job& job, Workspace& work, int first, int count, int rows,
                const Buffer<float>& panel) {
  for (int row = 0; row < rows; ++row) {
    for (int i = 0; i < count; i += 2) {
      const HostSide::Pair pair{{panel[row][i], panel[row][i + 1]}};
      if (job.op.ending == Ending::kLogits) {
        send_logits<HostSide>(work.exchange, row, first + i, pair);
      } else {
        send_sums<HostSide>(work.exchange, work.exchange.round(job.weights.stage->all_reduce), row,
                            first + i, pair);
      }
    }
  }
}

void finish_panel(const Job& job, Workspace& work, int first, int count, int rows,
                  Buffer<float>& panel) {
  if (job.op.exchanged) return send_panel(job, work, first, count, rows, panel);
  if (job.op.ending == Ending::kResidual || job.op.ending == Ending::kBranch) {
    return finish_hidden(job, first, count, work, panel);
  }
  for (int row = 0; row < rows; ++row) {
    if (job.op.ending == Ending::kLogits) {
      write_logits(job, work, row, first, std::span(panel[row], count));
    } else {
      std::copy_n(panel[row], count, work.projected[row] + first);
    }
  }
}

/// Fills the panel with some channels' gates, and the up panel with their ups.
void project_channels(const Job& job, const Workspace& work, int first, int count,
                      std::span<const std::byte* const> inputs, Scratch& scratch) {
  const std::vector<Matrix>& parts = job.weights.parts;
  if (parts.size() == 2) {
    project(work, parts[0], first, count, inputs, scratch, scratch.panel);
    project(work, parts[1], first, count, inputs, scratch, scratch.up_panel);
    return;
  }
  project(work, parts[0], 2 * first, 2 * count, inputs, scratch, scratch.panel);
  for (size_t row = 0; row < inputs.size(); ++row) {
    float* values = scratch.panel[row];
    for (int i = 0; i < count; ++i) {
      scratch.up_panel[row][i] = values[2 * i + 1];
      values[i] = values[2 * i];
    }
  }
}

/// A tile has half as many channels as rows.
void multiply_gated(const Job& job, Workspace& work, Scratch& scratch) {
  const auto inputs = inputs_of(job, work, scratch);
  for_each_panel(job.task, kTileRows / 2, job.op.outputs / 2, [&](int first, int count) {
    project_channels(job, work, first, count, inputs, scratch);
    for (int row = 0; row < std::ssize(work.rows); ++row) {
      const std::span values(scratch.panel[row], count);
      work.kernels.gate(values, scratch.up_panel[row], job.op.activation);
      work.gated.write(row, first, values);
    }
  });
}

}  // namespace

void run_embed(const Task& task, Workspace& work, Scratch& scratch) {
  const Job job(task, work);
  const auto& table = std::get<Tensor>(job.weights.parts[0].values);
  for (int row = 0; row < std::ssize(work.rows); ++row) {
    int64_t token = work.rows[row].token;
    if (token == kLastSampled) token = std::max(work.last_sampled[work.rows[row].slot], 0);
    for_each_panel(task, kTileRows, job.op.outputs, [&](int first, int count) {
      const std::span values(scratch.panel[0], count);
      read_f32(table, token * table.cols + first, values);
      for (float& value : values) value *= job.op.factor;
      set_residual(job, work, row, first, values);
    });
  }
}

void run_gemm(const Task& task, Workspace& work, Scratch& scratch) {
  const Job job(task, work);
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
  for (size_t row = 0; row < work.rows.size(); ++row) {
    scratch.scales[row] =
        job.op.factor * norm_scale(work, work.branch_squares[row], job.op.epsilon);
  }
  for_each_panel(task, kTileRows, job.op.outputs, [&](int first, int count) {
    for (size_t row = 0; row < work.rows.size(); ++row) {
      for (int i = 0; i < count; ++i) {
        scratch.panel[row][i] =
            work.branch[row][first + i] * scratch.scales[row] * job.weights.branch_norm[first + i];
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
