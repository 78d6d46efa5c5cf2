#include "devices/cpu/panels.hpp"

#include "devices/cpu/tasks.hpp"
#include "distributed/collective/host_side.hpp"

namespace longwave::cpu {
namespace {

using collective::HostSide;

/// Writes whole tiles of one row, and their squares.
void keep_with_squares(std::span<const float> values, int first, float* row, float* squares) {
  const int count = static_cast<int>(values.size());
  std::ranges::copy(values, row + first);
  for (int tile = 0; tile < count; tile += kTileRows) {
    squares[(first + tile) / kTileRows] =
        sum_of_squares(&values[tile], std::min(kTileRows, count - tile));
  }
}

void keep(const Job& job, Workspace& work, int row, int first, std::span<const float> values) {
  for (const int place : job.weights.stage->kept_at)
    std::ranges::copy(values, work.kept[row] + place + first);
}

/// Each logit also bars the tokens from its own to the next one's, and the first those before it.
void spread(std::span<const int32_t> tokens, int first, std::span<const float> logits,
            std::span<float> all) {
  const size_t end = first + logits.size();
  std::fill(all.begin() + (first == 0 ? 0 : tokens[first]),
            end == tokens.size() ? all.end() : all.begin() + tokens[end], -INFINITY);
  for (size_t i = 0; i < logits.size(); ++i) all[tokens[first + i]] = logits[i];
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

}  // namespace

float norm_scale(const Workspace& work, const float* squares, float epsilon) {
  const int hidden = work.program.hidden;
  return inverse_rms(sum_over(ceil_div(hidden, kTileRows), [&](int tile) { return squares[tile]; }),
                     hidden, epsilon);
}

float input_scale(const Workspace& work, const TiledOp& op, int row) {
  return op.factor * (op.normalises ? norm_scale(work, work.squares[row], op.epsilon) : 1);
}

void sum_inputs(std::span<const std::byte* const> inputs, int cols, Buffer<float>& sums) {
  constexpr int kCols = QuantisedStrips::kSummedCols;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto* values = reinterpret_cast<const float*>(inputs[i]);
    for (int part = 0; part < round_up(cols, wave::kBlockCols) / kCols; ++part)
      sums[i][part] = sum_over(kCols, [&](int col) { return values[part * kCols + col]; });
  }
}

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

void set_residual(const Job& job, Workspace& work, int row, int first, std::span<float> values) {
  keep_with_squares(values, first, work.residual[row], work.squares[row]);
  keep(job, work, row, first, values);
  const float* residual = work.residual[row] + first;
  for (size_t view = 0; view <= job.weights.more_norms.size(); ++view) {
    const float* norm =
        &(view == 0 ? job.weights.next_norm : job.weights.more_norms[view - 1])[first];
    for (size_t i = 0; i < values.size(); ++i) values[i] = residual[i] * norm[i];
    work.normed[view].write(row, first, values);
  }
}

void finish_hidden(const Job& job, int first, int count, Workspace& work, Buffer<float>& panel) {
  for (int row = 0; row < std::ssize(work.rows); ++row) {
    const std::span values(panel[row], count);
    if (job.op.ending == Ending::kBranch) {
      Branch& branch = work.branches[job.op.branch];
      keep_with_squares(values, first, branch.values[row], branch.squares[row]);
      continue;
    }
    const float* residual = work.residual[row] + first;
    for (int i = 0; i < count && !job.op.starts; ++i) values[i] += residual[i];
    for (const float factor : job.weights.residual_factor) {
      for (float& value : values) value *= factor;
    }
    set_residual(job, work, row, first, values);
  }
}

void write_logits(const Job& job, Workspace& work, int output, int first, std::span<float> logits) {
  if (job.op.soft_cap > 0) work.kernels.soft_cap(logits, job.op.soft_cap);
  if (job.op.adds_features) {
    const float* earlier = work.features_of(work.outputs[output].row) + first;
    for (size_t i = 0; i < logits.size(); ++i) logits[i] += earlier[i];
  }
  if (const std::vector<int32_t>& tokens = job.weights.stage->tokens; !tokens.empty())
    return spread(tokens, first, logits, std::span(work.logits[output], work.program.vocab));
  std::ranges::copy(logits, work.logits[output] + first);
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
    } else if (job.op.ending == Ending::kLayerGated) {
      const std::span values(panel[row], count);
      const int own = job.weights.stage->layer * job.op.outputs;
      work.kernels.gate(values, work.layer_inputs[row] + own + first, job.op.activation);
      work.gated.of(job.op.outputs).write(row, first, values);
    } else if (!job.weights.stage->kept_at.empty()) {
      keep(job, work, row, first, std::span(panel[row], count));
    } else {
      std::copy_n(panel[row], count, work.projected[row] + first);
    }
  }
}

void project_channels(const Workspace& work, std::span<const Matrix> parts, int first, int count,
                      std::span<const std::byte* const> inputs, Scratch& scratch) {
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

}  // namespace longwave::cpu
