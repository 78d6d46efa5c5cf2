#include "devices/gpu/lowering.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <stdexcept>
#include <tuple>

#include "abi/prefill_launch.hpp"
#include "devices/gpu/arena.hpp"
#include "graph/fused_matrix.hpp"
#include "graph/heads.hpp"

namespace longwave::gpu {
namespace {

// One long row is cut into about this many attention items. It is no property of the card, so that
// a request's bits are not either.
constexpr int kItemsOfLongRow = 128;

// Taps follow the rows of the residual's views, and of its branches.
constexpr int kRowsBeforeTaps = 4 * kernels::kMaxRows;

int largest_head(const Graph& graph) {
  int size = 1;
  for (const AttentionSpec& spec : graph.attention_layers()) size = std::max(size, spec.head_dim);
  return size;
}

std::string unsupported_heads(const Program& program) {
  for (const Stage& stage : program.stages) {
    if (stage.kind != TaskKind::kAttend) continue;
    const AttentionSpec& spec = program.attentions[stage.op];
    const bool halves =
        !spec.gated && !stage.sinks.present() && spec.norm.scope != QkNorm::Scope::kProjection;
    if (const int most = (halves ? 2 : 1) * kernels::kExtendedHeadDim; spec.head_dim > most) {
      return "the GPU kernels take head sizes up to " + std::to_string(most) +
             (halves ? "" : " in this family") + ", and this model's head_dim is " +
             std::to_string(spec.head_dim);
    }
    const Stage& owner = program.owner_of_keys(stage);
    if (spec.borrows && &owner != program.instances(owner.op, /*of_attention=*/true).back())
      return "the GPU kernels need layers that share keys and values to take the last of a kind";
  }
  return {};
}

std::string unsupported_layer_inputs(const Program& program) {
  for (int op = 0; op < std::ssize(program.ops); ++op) {
    if (program.ops[op].ending != Ending::kLayerGated) continue;
    const std::vector<const Stage*> gates = program.instances(op);
    if (gates.back()->layer - gates.front()->layer != gates.back()->instance)
      return "the GPU kernels need the gates of every layer's embedding to be quantised alike";
  }
  return {};
}

bool has_routes(const TiledOp& op) { return op.routing.present() && !op.on_host; }

int group_blocks(const AttentionSpec& spec) {
  return std::max(1, ceil_div(spec.group_heads(), kernels::kNarrowRows));
}

float inverse(int size) { return size > 0 ? 1.0F / static_cast<float>(size) : 0; }

kernels::DeviceOp lower_op(const Program& program, int index) {
  const TiledOp& op = program.ops[index];
  kernels::DeviceOp lowered{};
  lowered.rows = round_up(op.outputs, wave::kWideRows);
  lowered.cols = round_up(op.inputs, wave::kBlockCols);
  lowered.factor = op.factor;
  lowered.epsilon = op.epsilon;
  lowered.gate = kernels::GateExponent::of(op.activation);
  lowered.output_stride =
      op.ending == Ending::kGated ? round_up(op.outputs / 2, wave::kBlockCols) : lowered.rows;
  if (op.ending == Ending::kBranch) lowered.first_result_row = (1 + op.branch) * kernels::kMaxRows;
  if (op.tap > 0) lowered.first_result_row = kRowsBeforeTaps + (op.tap - 1) * kernels::kMaxRows;
  lowered.k_splits = 1;
  lowered.routed = has_routes(op);
  if (lowered.routed) lowered.tiles = kernels::Divisor::of(lowered.rows / kTileRows);
  lowered.gates_layer = op.ending == Ending::kLayerGated;
  lowered.ending = lowered.gates_layer ? Ending::kProjected : op.ending;
  if (lowered.gates_layer) lowered.first_layer = program.instances(index)[0]->layer;
  lowered.normalises = op.normalises;
  lowered.exchanged = op.exchanged;
  lowered.all_reduces = program.all_reduces_of(index);
  for (const Stage* stage : program.instances(index))
    lowered.views = std::max<uint8_t>(lowered.views, stage->more_norms.size());
  return lowered;
}

/// Each kind of projection that lends gets rows of Buffers::projected past all the others'. A
/// borrower puts its queries over its lender's.
void place_lent_projections(const Program& program, kernels::DeviceModel& model) {
  for (int lending = 1; lending <= kernels::kMaxAttentions; ++lending) {
    int stride = 0;
    int taken = 0;
    for (int op = 0; op < std::ssize(program.ops); ++op) {
      const kernels::DeviceOp& other = model.ops[op];
      if (program.ops[op].lending == lending) stride = std::max(stride, other.rows);
      if (program.ops[op].lending < lending) taken = std::max(taken, projected_floats(other));
    }
    for (int op = 0; op < std::ssize(program.ops); ++op) {
      if (program.ops[op].lending != lending) continue;
      model.ops[op].output_stride = stride;
      model.ops[op].first_result_row = ceil_div(taken, stride);
    }
  }
}

kernels::DeviceAttention lower_attention(const AttentionSpec& spec,
                                         const kernels::DeviceOp& projection) {
  kernels::DeviceAttention lowered{};
  lowered.rope_magnitude = spec.rope.magnitude;
  lowered.growth = spec.growth;
  lowered.norm_epsilon = spec.norm.epsilon;
  lowered.inverse_query_size = inverse(spec.norm.query_size);
  lowered.inverse_key_size = inverse(spec.norm.key_size);
  lowered.other_widths[0] = spec.norm.other_queries;
  lowered.other_widths[1] = spec.norm.other_keys;
  lowered.score_scale = static_cast<float>(std::numbers::log2e * spec.scale);
  lowered.soft_cap = static_cast<float>(spec.soft_cap / spec.scale);
  lowered.window = spec.window;
  lowered.projected_stride = projection.output_stride;
  lowered.first_projected_row = projection.first_result_row;
  lowered.heads = spec.heads;
  lowered.kv_heads = spec.kv_heads;
  lowered.group_heads = spec.group_heads();
  lowered.group_blocks = kernels::Divisor::of(group_blocks(spec));
  lowered.head_blocks = kernels::Divisor::of(spec.kv_heads * group_blocks(spec));
  lowered.max_splits = max_splits(spec);
  lowered.gated = spec.gated;
  lowered.halved = spec.halved;
  lowered.normalises_values = spec.normalises_values;
  lowered.borrows = spec.borrows;
  lowered.sees_ahead = spec.sees_ahead;
  return lowered;
}

/// Null in a dense model.
const TiledOp* first_experts(const Program& program) {
  const auto found = std::ranges::find_if(program.ops, has_routes);
  return found != program.ops.end() ? &*found : nullptr;
}

kernels::DeviceRouting lower_routing(const TiledOp& gate_up) {
  const Routing& routing = gate_up.routing;
  const bool clamps = gate_up.clamp.limit > 0;
  return {.experts = routing.experts,
          .all_experts = routing.all_experts(),
          .top_k = routing.top_k,
          .choices = routing.experts_per_row(),
          .groups = routing.groups,
          .top_groups = routing.top_groups,
          .logit_stride = round_up(routing.logits(), wave::kWideRows),
          .channel_stride = round_up(gate_up.outputs / 2, kSplitCols),
          .factor = routing.factor,
          .gate_limit = clamps ? gate_up.clamp.limit : INFINITY,
          .up_offset = clamps ? gate_up.clamp.up_offset : 0,
          .sigmoid = routing.scores == Routing::Scores::kSigmoid,
          .renormalises = routing.renormalises,
          .gates_shared = routing.gates_shared};
}

std::string unsupported_experts(const Program& program) {
  const TiledOp* first = first_experts(program);
  if (first == nullptr) return {};
  const Routing& routing = first->routing;
  for (const auto& [what, count, most] :
       {std::tuple{"experts", routing.experts, kernels::kMostExperts},
        {"experts for each token", routing.experts_per_row(), kernels::kMostChoices},
        {"groups of experts", routing.groups, kernels::kMostExpertGroups}}) {
    if (count <= most) continue;
    return "the GPU kernels take up to " + std::to_string(most) + " " + what +
           ", and this model has " + std::to_string(count);
  }
  for (const TiledOp& op : program.ops) {
    if (!has_routes(op)) continue;
    const int64_t tiles = round_up(op.outputs, wave::kWideRows) / kTileRows;
    if (routing.all_experts() * tiles * tiles >= int64_t{1} << kernels::Divisor::kBits)
      return "this model's experts are too large for the GPU kernels";
    if (op.routing != routing ||
        (op.ending == Ending::kGated && (op.outputs != first->outputs || op.clamp != first->clamp)))
      return "the GPU kernels need every layer's experts to be of one size, and routed alike";
  }
  for (const Stage& stage : program.stages) {
    if (stage.kind != TaskKind::kGemm) continue;
    const TiledOp& op = program.ops[stage.op];
    for (int shared = op.routing.experts; shared < op.routing.all_experts(); ++shared) {
      const WeightFormat own = quantised_layout(stage.parts_of(shared, routing), op.ending).format;
      if (is_quantised(op.quantised.format) && own != op.quantised.format)
        return "the GPU kernels need shared experts to be quantised as the others are";
    }
  }
  return {};
}

/// Its projection is the stage before it.
const Stage* first_recurrent(const Program& program) {
  const auto found = std::ranges::find(program.stages, TaskKind::kRecur, &Stage::kind);
  return found != program.stages.end() ? &*found : nullptr;
}

kernels::DeviceRecurrence lower_recurrence(const Program& program, const Stage& first) {
  const DeltaNetSpec& spec = first.recurrent.spec;
  const bool padded = spec.unpadded_key_dim > 0;
  const auto layers = std::ranges::count(program.stages, TaskKind::kRecur, &Stage::kind);
  kernels::DeviceRecurrence lowered{};
  lowered.state_heads = static_cast<int32_t>(layers * spec.value_heads);
  lowered.heads = spec.value_heads;
  lowered.group_heads = spec.group_heads();
  lowered.projected_stride = spec.projected_width();
  lowered.query_scale = std::sqrt(inverse(padded ? spec.unpadded_key_dim : spec.key_dim));
  lowered.inverse_value_size = inverse(padded ? spec.unpadded_value_dim : spec.value_dim);
  lowered.norm_epsilon = first.recurrent.norm.epsilon;
  lowered.input_epsilon = program.ops[(&first - 1)->op].epsilon;
  lowered.activation = kernels::GateExponent::of(spec.activation);
  return lowered;
}

std::string unsupported_recurrence(const Program& program) {
  if (program.recurrences.empty()) return {};
  const DeltaNetSpec& spec = program.recurrences[0];
  if (std::max(spec.key_dim, spec.value_dim) > kernels::kRecurrentDim ||
      spec.taps > kernels::kTaps) {
    return "the GPU kernels take recurrent heads of up to " +
           std::to_string(kernels::kRecurrentDim) + ", and convolutions of up to " +
           std::to_string(kernels::kTaps) + " taps";
  }
  if (program.recurrences.size() > 1)
    return "the GPU kernels need all recurrent layers to be alike";
  return program.attentions.empty() ? "the GPU kernels need a layer of attention" : "";
}

std::string unsupported(const Program& program) {
  for (const auto check :
       {unsupported_heads, unsupported_recurrence, unsupported_experts, unsupported_layer_inputs}) {
    if (std::string reason = check(program); !reason.empty()) return reason;
  }
  if (program.ops.size() <= kernels::kMaxOps &&
      program.attentions.size() <= kernels::kMaxAttentions)
    return {};
  return "the GPU kernels take " + std::to_string(kernels::kMaxOps) +
         " kinds of fused operator and " + std::to_string(kernels::kMaxAttentions) +
         " of attention, and this model has " + std::to_string(program.ops.size()) + " and " +
         std::to_string(program.attentions.size());
}

}  // namespace

std::string unsupported(const Graph& graph) {
  if (graph.hidden > kernels::kMostFeatures) {
    return "the GPU kernels take a hidden_size up to " + std::to_string(kernels::kMostFeatures) +
           ", and this model's is " + std::to_string(graph.hidden);
  }
  return unsupported(fuse(graph));
}

Graph with_kernel_heads(const Graph& graph) {
  if (const std::string reason = unsupported(graph); !reason.empty())
    throw std::invalid_argument(reason);
  return pad_heads(pad_recurrent_heads(graph, kernels::kRecurrentDim),
                   needs_extended_kernels(fuse(graph))
                       ? kernels::kExtendedHeadDim
                       : kernels::kernel_head_dim(largest_head(graph)));
}

Graph with_halved_heads(const Graph& graph) {
  return halve_heads(with_kernel_heads(graph), kernels::kExtendedHeadDim);
}

bool needs_extended_kernels(const Program& program) {
  const auto extends_attention = [](const AttentionSpec& spec) {
    return !spec.reads_qkv() || spec.normalises_values || spec.head_dim > kernels::kExtendedHeadDim;
  };
  const auto extends_stage = [](const Stage& stage) {
    return stage.kind == TaskKind::kRecur || !stage.more_norms.empty() ||
           stage.residual_factor.present() || stage.expert_scales.present();
  };
  return std::ranges::any_of(program.attentions, extends_attention) ||
         std::ranges::any_of(program.stages, extends_stage);
}

int head_dim_of(const Program& program) {
  return program.attentions.empty() ? kernels::kernel_head_dim(1) : program.attentions[0].head_dim;
}

int projected_floats(const kernels::DeviceOp& op) {
  if (op.ending != Ending::kProjected) return 0;
  return (op.first_result_row + kernels::kMaxRows) * op.output_stride;
}

int max_splits(const AttentionSpec& spec) {
  const int head_blocks = spec.kv_heads * group_blocks(spec);
  return static_cast<int>(
      std::bit_floor(static_cast<unsigned>(std::max(1, kItemsOfLongRow / head_blocks))));
}

kernels::DeviceModel lower(const Program& program) {
  // Padding and sharding can give matrices of mixed formats more operators.
  if (const std::string reason = unsupported(program); !reason.empty())
    throw std::invalid_argument(reason);
  kernels::DeviceModel model{};
  model.screened_op = kernels::kNoOp;
  model.inverse_hidden = inverse(program.hidden);
  if (program.head() != nullptr) model.logit_cap = program.ops[program.head()->op].soft_cap;
  model.hidden_stride = round_up(program.hidden, wave::kBlockCols);
  model.vocab = program.vocab;
  model.logit_stride = round_up(program.vocab, wave::kWideRows);
  if (const Stage* first = first_recurrent(program))
    model.recurrence = lower_recurrence(program, *first);
  if (const TiledOp* gate_up = first_experts(program)) model.routing = lower_routing(*gate_up);
  for (int op = 0; op < std::ssize(program.ops); ++op) {
    model.ops[op] = lower_op(program, op);
    if (const TiledOp& inputs = program.ops[op]; inputs.ending == Ending::kLayerInputs) {
      const Tensor& norm = program.instances(op)[0]->branch_norm.weight;
      model.layer_inputs = {nullptr, static_cast<int32_t>(norm.elements()), inputs.outputs,
                            inputs.table_factor};
    }
    if (program.ops[op].kind == TaskKind::kGemm && !program.ops[op].on_host)
      model.gemm_ops |= 1U << op;
  }
  place_lent_projections(program, model);
  for (int op = 0; op < std::ssize(program.attentions); ++op) {
    const Stage* projection = program.instances(op, /*of_attention=*/true)[0] - 1;
    model.attentions[op] = lower_attention(program.attentions[op], model.ops[projection->op]);
  }
  return model;
}

}  // namespace longwave::gpu
