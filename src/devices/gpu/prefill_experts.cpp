#include "devices/gpu/prefill_experts.hpp"

#include <cmath>

namespace longwave::gpu {

using kernels::GemmEnding;
using kernels::RowJob;

PrefillExperts::PrefillExperts(PrefillKernels& kernels, const Weights& weights, int max_rows,
                               bool same_bits, Arena& arena)
    : kernels_(kernels), weights_(weights), same_bits_(same_bits) {
  const kernels::DeviceModel& model = weights.view();
  const kernels::DeviceRouting& routing = sorted_.routing = model.routing;
  const int64_t choices = int64_t{max_rows} * routing.choices;
  arena.reserve(sorted_.choices, int64_t{max_rows} * kernels::kMostChoices);
  arena.reserve(sorted_.tickets, int64_t{max_rows} * kernels::kMostChoices);
  arena.reserve(sorted_.places, int64_t{max_rows} * kernels::kMostChoices);
  arena.reserve(sorted_.counts, routing.all_experts);
  arena.reserve(sorted_.tiles, routing.all_experts + choices / wave::kWideRows);
  arena.reserve(sorted_.tile_count, 1);
  arena.reserve(sorted_.experts, choices);
  arena.reserve(sorted_.scales, choices + kScalePadding);
  arena.reserve(sorted_.hidden, choices * model.hidden_stride);
  arena.reserve(sorted_.gates_and_ups, choices * 2 * routing.channel_stride);
  arena.reserve(sorted_.gated, choices * routing.channel_stride);
}

LargeGemm PrefillExperts::gemm_of(const Stage& stage, int choices) const {
  const kernels::DeviceOp& op = weights_.view().ops[stage.op];
  const MatrixStack& stack = weights_.stack(stage.op);
  LargeGemm gemm{nullptr, nullptr, nullptr, choices, op.rows, op.cols};
  if (op.format(stage.instance) == WeightFormat::kBf16) {
    gemm.weights = stack.plain_of(stage.instance);
  } else {
    gemm.blocks = stack.blocks_of(stage.instance);
    gemm.format = op.block_format(stage.instance);
  }
  gemm.wide_splits = same_bits_ ? 1 : kAnyOrder;
  gemm.groups = {
      {sorted_.tiles, sorted_.tile_count}, sorted_.routing.all_experts, sorted_.tile_rows};
  return gemm;
}

const float* PrefillExperts::bias_of(const Stage& stage) const {
  const kernels::DeviceOp& op = weights_.view().ops[stage.op];
  if (op.experts.bias == nullptr) return nullptr;
  return op.experts.bias + int64_t{stage.instance} * sorted_.routing.all_experts * op.rows;
}

void PrefillExperts::submit(const Stage& gate_up, const Stage& down, kernels::PrefillLaunch launch,
                            int end_row) {
  const kernels::DeviceOp& first = weights_.view().ops[gate_up.op];
  const kernels::DeviceRouting& routing = sorted_.routing;
  const int rows = end_row - launch.first_row;
  const int choices = rows * routing.choices;
  const auto run = [&](RowJob job, int workgroups) {
    launch.job = job;
    launch.experts = sorted_;
    kernels_.finish(launch, workgroups);
  };
  sorted_.end_row = end_row;
  sorted_.counters = weights_.expert_counters();
  sorted_.tile_rows = kernels_.grouped_tile_rows(choices / routing.all_experts);
  const auto of_instance = [&](const float* vectors, int64_t stride) {
    return vectors != nullptr ? vectors + gate_up.instance * stride : nullptr;
  };
  sorted_.choice_bias = of_instance(first.experts.choice_bias, routing.experts);
  sorted_.expert_scales = of_instance(first.experts.scales, routing.logit_stride);
  run(RowJob::kRoute, ceil_div(rows, kernels::kNarrowRows));
  run(RowJob::kSort, rows);

  sorted_.bias = bias_of(gate_up);
  LargeGemm gemm = gemm_of(gate_up, choices);
  gemm.input = sorted_.hidden;
  gemm.output = sorted_.gates_and_ups;
  if (sorted_.bias == nullptr && std::isinf(routing.gate_limit) &&
      gemm.outputs == 2 * first.output_stride) {
    gemm.ending = GemmEnding::kGates;
    gemm.result = sorted_.gated;
    gemm.gate = first.gate;
    gemm.scales = sorted_.scales;
  }
  if (kernels_.multiply(gemm).ending != GemmEnding::kGates) {
    launch.projected_stride = first.rows;
    launch.gated_stride = first.output_stride;
    launch.gate = first.gate;
    run(RowJob::kExpertGate, choices);
  }

  sorted_.bias = bias_of(down);
  gemm = gemm_of(down, choices);
  gemm.input = sorted_.gated;
  gemm.output = sorted_.hidden;
  kernels_.multiply(gemm);
  run(RowJob::kMix, rows);
}

}  // namespace longwave::gpu
