// The two GEMMs of a mixture of experts. A tile of an expert takes all the rows that chose it, so
// each is read once.
#include <algorithm>

#include "devices/cpu/panels.hpp"
#include "devices/cpu/tasks.hpp"

namespace longwave::cpu {
namespace {

/// The left side of one expert's GEMM. It sets scratch.scales, and any input_sums.
std::span<const std::byte* const> inputs_of(const Job& job, const Workspace& work, int expert,
                                            Scratch& scratch) {
  const std::span<const Choice> choices = scratch.routes.of(expert);
  for (size_t i = 0; i < choices.size(); ++i) {
    const Choice& choice = choices[i];
    scratch.expert_inputs[i] = job.op.operand == Operand::kNormed
                                   ? work.normed[job.op.view].rows()[choice.row]
                                   : work.expert_gated.rows()[choice.place];
    scratch.scales[i] = scratch.row_scales[choice.row];
  }
  const auto inputs = std::span(scratch.expert_inputs).first(choices.size());
  const auto* quantised = std::get_if<StripMatrix>(&job.weights.experts[expert][0].values);
  if (quantised != nullptr && is_integer(quantised->format()))
    sum_inputs(inputs, job.op.inputs, scratch.input_sums);
  return inputs;
}

/// Calls visit(matrices, choices, inputs) for each chosen expert, in order.
template <class Visit>
void for_each_expert(const Job& job, const Workspace& work, Scratch& scratch, const Visit& visit) {
  for (int expert = 0; expert < job.op.routing.all_experts(); ++expert) {
    const std::span<const Choice> choices = scratch.routes.of(expert);
    if (!choices.empty())
      visit(job.weights.experts[expert], choices, inputs_of(job, work, expert, scratch));
  }
}

/// Among the first `experts`.
int distinct_experts(int experts, const Routes& routes) {
  int count = 0;
  for (int expert = 0; expert < experts; ++expert) count += routes.of(expert).empty() ? 0 : 1;
  return count;
}

void clamp_gate(const GateClamp& clamp, std::span<float> gate, float* up) {
  for (size_t i = 0; i < gate.size(); ++i) {
    gate[i] = std::min(gate[i], clamp.limit);
    up[i] = std::clamp(up[i], -clamp.limit, clamp.limit) + clamp.up_offset;
  }
}

/// A share of the chosen experts' tiles.
void multiply_gate_and_up(const Job& job, Workspace& work, Scratch& scratch) {
  constexpr int kTileChannels = kTileRows / 2;
  const int channels = job.op.outputs / 2;
  const int tiles = ceil_div(channels, kTileChannels);
  const int64_t all =
      int64_t{tiles} * distinct_experts(job.op.routing.all_experts(), scratch.routes);
  // From the first tile of the expert at hand.
  auto begin = static_cast<int>(all * job.task.first / job.task.count);
  auto end = static_cast<int>(all * (job.task.first + 1) / job.task.count);
  for (int expert = 0; end > 0; ++expert) {
    const std::span<const Choice> choices = scratch.routes.of(expert);
    if (choices.empty()) continue;
    const int own_first = std::max(0, begin) * kTileChannels;
    const int own_end = std::min(channels, end * kTileChannels);
    begin -= tiles;
    end -= tiles;
    if (own_first >= own_end) continue;
    const auto& matrices = job.weights.experts[expert];
    const auto inputs = inputs_of(job, work, expert, scratch);
    for_each_panel(own_first, own_end, [&](int first, int count) {
      project_channels(work, matrices, first, count, inputs, scratch);
      for (size_t i = 0; i < choices.size(); ++i) {
        const std::span values(scratch.panel[i], count);
        if (job.op.clamp.limit > 0) clamp_gate(job.op.clamp, values, scratch.up_panel[i]);
        work.kernels.gate(values, scratch.up_panel[i], job.op.activation);
        work.expert_gated.write(choices[i].place, first, values);
      }
    });
  }
}

/// A row's sum runs through its experts in their order, so other rows cannot change its bits.
void multiply_and_mix(const Job& job, Workspace& work, Scratch& scratch) {
  const auto rows = static_cast<int>(work.rows.size());
  const auto own_panels = [&](const auto& visit) {
    for_each_panel(job.task, kTileRows, job.op.outputs, visit);
  };
  own_panels([&](int first, int count) {
    for (int row = 0; row < rows; ++row) std::fill_n(scratch.mixed[row] + first, count, 0.0F);
  });
  for_each_expert(job, work, scratch, [&](const auto& matrices, auto choices, auto inputs) {
    own_panels([&](int first, int count) {
      project(work, matrices[0], first, count, inputs, scratch, scratch.panel);
      for (size_t i = 0; i < choices.size(); ++i) {
        const float weight = choices[i].weight;
        const float* results = scratch.panel[i];
        float* sums = scratch.mixed[choices[i].row] + first;
        for (int output = 0; output < count; ++output) sums[output] += weight * results[output];
      }
    });
  });
  own_panels([&](int first, int count) {
    for (int row = 0; row < rows; ++row)
      std::copy_n(scratch.mixed[row] + first, count, scratch.panel[row]);
    finish_panel(job, work, first, count, rows, scratch.panel);
  });
}

}  // namespace

void run_experts(const Task& task, Workspace& work, Scratch& scratch) {
  const Job job(task, work);
  const auto rows = static_cast<int>(work.rows.size());
  if (task.kind == TaskKind::kExperts) {
    scratch.routes.choose(job.op.routing, job.weights.choice_bias, work.projected, rows,
                          job.weights.expert_scales);
  }
  for (int row = 0; row < rows; ++row) scratch.row_scales[row] = input_scale(work, job.op, row);
  if (job.op.ending != Ending::kGated) return multiply_and_mix(job, work, scratch);
  if (task.first == 0) {
    ++work.expert_stats.layers;
    work.expert_stats.distinct += distinct_experts(job.op.routing.experts, scratch.routes);
  }
  multiply_gate_and_up(job, work, scratch);
}

}  // namespace longwave::cpu
