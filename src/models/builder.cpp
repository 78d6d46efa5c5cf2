#include "models/builder.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/heads.hpp"
#include "models/delta_net_tensors.hpp"
#include "models/rope.hpp"

namespace longwave {
namespace {

// Far above any real model, and low enough that every width fits an int.
constexpr int kMaxLayers = 1 << 10;
constexpr int kMaxHeads = 1 << 10;
constexpr int kMaxHeadDim = 1 << 10;
constexpr int kMaxWidth = 1 << 20;
constexpr int kMaxExperts = 1 << 10;
constexpr int kMaxVocab = 1 << 24;

constexpr const char* kFull = "full_attention";
constexpr const char* kSliding = "sliding_attention";
constexpr const char* kLinear = "linear_attention";

AttentionSpec read_heads(const Fields& fields, int hidden) {
  AttentionSpec spec;
  spec.heads = fields.integer("num_attention_heads", 1, kMaxHeads);
  spec.kv_heads = fields.integer("num_key_value_heads", 1, kMaxHeads, spec.heads);
  if (spec.heads % spec.kv_heads != 0) {
    fields.reject("num_key_value_heads",
                  "; it must divide num_attention_heads, " + std::to_string(spec.heads));
  }
  spec.head_dim = fields.integer("head_dim", 2, kMaxHeadDim, hidden / spec.heads);
  if (spec.head_dim % 2 != 0 || spec.head_dim == 0 || spec.head_dim > kMaxHeadDim) {
    fields.reject("head_dim", "; a head's size must be even, from 2 to " +
                                  std::to_string(kMaxHeadDim) + ", not " +
                                  std::to_string(spec.head_dim));
  }
  spec.scale = 1 / std::sqrt(spec.head_dim);
  return spec;
}

void check_layer_types(const Fields& fields, const Family& family) {
  if (fields.has("layer_types") && !fields.raw("layer_types").is_array()) {
    fields.reject("layer_types", "; it must be a list");
  }
  for (const Json& type : fields.raw("layer_types")) {
    if (type == kFull || type == (family.recurrent ? kLinear : kSliding)) continue;
    fields.reject("layer_types", "; layers of type " + quote(type) + " are not supported");
  }
}

/// A checkpoint has each head's gate after its query.
void move_gates_last(const AttentionSpec& spec, std::vector<Projection>& parts) {
  const Projection both = parts[0];
  const auto half = [&](int first) {
    const std::vector<int32_t> places = runs(first, spec.head_dim, 2 * spec.head_dim, spec.heads);
    return Projection{both.weight.select_rows(places),
                      both.bias.present() ? both.bias.select_cols(places) : Tensor{}};
  };
  parts[0] = half(0);
  parts.push_back(half(spec.head_dim));
}

}  // namespace

Builder::Builder(const Config& config, TensorSource source, int max_seq_length)
    : fields_(config.fields()),
      source_(std::move(source)),
      max_seq_length_(max_seq_length),
      config_positions_(fields_.integer("max_position_embeddings", 1, kMaxPositions)),
      epsilon_(static_cast<float>(fields_.positive("rms_norm_eps", 1e-6))) {
  graph_.layers = fields_.integer("num_hidden_layers", 1, kMaxLayers);
  graph_.hidden = fields_.integer("hidden_size", 1, kMaxWidth);
  graph_.vocab = fields_.integer("vocab_size", 1, kMaxVocab);
  graph_.max_positions = config_positions_;
  check_layer_types(fields_, config.family());
}

AttentionSpec Builder::spec_with(const Fields& rope, double default_base, QkNorm::Scope qk_norm) {
  Json heads = amended_heads_;
  for (const char* key : {"num_attention_heads", "num_key_value_heads", "head_dim"}) {
    if (!heads.contains(key) && fields_.has(key)) heads[key] = fields_.raw(key);
  }
  AttentionSpec spec = read_heads(fields_.with(heads), graph_.hidden);
  if (!partial_rope_ && rope.raw("rope_type") != "proportional" &&
      rope.positive("partial_rotary_factor", 1) != 1) {
    rope.reject("partial_rotary_factor", "; this family turns the whole of each head");
  }
  ResolvedRope resolved =
      resolve_rope(rope, {spec.head_dim, config_positions_, max_seq_length_, default_base});
  spec.rope = std::move(resolved.rope);
  graph_.max_positions = std::max(graph_.max_positions, resolved.max_positions);
  if (!resolved.note.empty()) notes_.push_back(resolved.note);
  if (qk_norm == QkNorm::Scope::kHead)
    spec.norm = {qk_norm, epsilon_, spec.head_dim, spec.head_dim};
  if (qk_norm == QkNorm::Scope::kProjection)
    spec.norm = {qk_norm, epsilon_, spec.query_width(), spec.kv_width()};
  return spec;
}

AttentionSpec Builder::attention_spec(QkNorm::Scope qk_norm) {
  const Fields rope = fields_.object("rope_parameters");
  for (const char* type : {kFull, kSliding}) {
    if (rope.has(type)) rope.reject(type, "; this family has no RoPE by layer");
  }
  Json merged = assumed_rope_;
  merged.update(fields_.raw("rope_parameters"));
  return spec_with(rope.with(merged), fields_.positive("rope_theta", 10000), qk_norm);
}

AttentionSpec Builder::full_attention_spec(QkNorm::Scope qk_norm) {
  const Fields rope = fields_.object("rope_parameters");
  // Fields beside the entries can only be overrides, so they win.
  Json merged = rope.raw(kFull).is_object() ? rope.raw(kFull) : assumed_rope_;
  merged.update(fields_.raw("rope_parameters"));
  return spec_with(rope.with(merged), fields_.positive("rope_theta"), qk_norm);
}

AttentionSpec Builder::sliding_attention_spec(QkNorm::Scope qk_norm, double base) {
  AttentionSpec spec = spec_with(fields_.object("rope_parameters").object(kSliding), base, qk_norm);
  spec.window = window();
  return spec;
}

int Builder::window() const {
  return fields_.integer("sliding_window", 2, kMaxPositions, kNoWindow);
}

bool Builder::slides(int layer, bool by_default) const {
  return has_type(layer, kSliding, by_default);
}

bool Builder::recurs(int layer, bool by_default) const {
  return has_type(layer, kLinear, by_default);
}

bool Builder::sparse(int layer) const {
  const int period = fields_.integer("decoder_sparse_step", 1, kMaxPositions, 1);
  const Json& dense_layers = fields_.raw("mlp_only_layers");
  if (!dense_layers.is_array() || !std::ranges::all_of(dense_layers, &Json::is_number_integer))
    fields_.reject("mlp_only_layers", "; it must be a list of layers");
  return (layer + 1) % period == 0 && std::ranges::count(dense_layers, Json(layer)) == 0;
}

bool Builder::has_type(int layer, const char* type, bool by_default) const {
  if (!fields_.has("layer_types")) return by_default;
  const Json& types = fields_.raw("layer_types");
  if (layer >= std::ssize(types)) {
    fields_.reject("layer_types",
                   "; it must list all " + std::to_string(graph_.layers) + " layers");
  }
  return types[layer] == type;
}

Activation Builder::activation(const std::string& key) const {
  const std::string name = fields_.text(key, "silu");
  if (name == "silu" || name == "swish") return kSilu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return kGeluTanh;
  fields_.reject(key, "; only silu and gelu_pytorch_tanh are supported");
}

Routing Builder::routing(int default_experts, const char* top_k_key) const {
  Routing routing{.experts = default_experts};
  const char* named = nullptr;
  for (const char* key : kExpertCountKeys) {
    if (!fields_.has(key)) continue;
    const int count = fields_.integer(key, 1, kMaxExperts);
    if (named != nullptr && count != routing.experts)
      fields_.reject(key, "; it must agree with " + std::string(named) + ", " +
                              std::to_string(routing.experts));
    named = key;
    routing.experts = count;
  }
  routing.top_k = fields_.integer(top_k_key, 1, routing.experts);
  return routing;
}

void Builder::pass_over_layers(int count) {
  for (int layer = graph_.layers; layer < graph_.layers + count; ++layer)
    source_.pass_over("model.layers." + std::to_string(layer) + ".");
}

Value Builder::layers(Value x, const std::function<Value(Value x, int layer)>& body) {
  for (layer_ = 0; layer_ < graph_.layers; ++layer_) {
    prefix_ = "model.layers." + std::to_string(layer_) + ".";
    x = body(x, layer_);
  }
  prefix_ = "model.";
  return x;
}

Value Builder::add_node(Operator op, Value input, int width, Value branch) {
  return graph_.add(
      {.op = std::move(op), .input = input, .branch = branch, .width = width, .layer = layer_});
}

Tensor Builder::take_factors(const std::string& name, int size, float mean) {
  Tensor factors = source_.take(prefix_ + name, {size});
  factors.recipe.mean = mean;
  return factors;
}

Norm Builder::take_norm(std::string_view name, int size) {
  return {take_factors(std::string(name) + ".weight", size, 1 - norm_offset_), epsilon_,
          norm_offset_};
}

Projection Builder::take_projection(std::string_view name, int outputs, int inputs, bool has_bias) {
  const std::string stem = prefix_ + std::string(name);
  return {source_.take(stem + ".weight", {outputs, inputs}),
          has_bias ? source_.take(stem + ".bias", {outputs}) : Tensor{}};
}

Value Builder::linear_in(Value x, std::string_view name, const std::vector<Part>& parts,
                         const char* fused_name, Layout layout) {
  const int inputs = graph_.nodes[x].width;
  int width = 0;
  for (const Part& part : parts) width += part.outputs;
  const Projection stacked =
      layout.fused ? take_projection(fused_name, width, inputs, layout.input_bias) : Projection{};
  op::Linear linear{.name = name, .parts = {}};
  int first = 0;
  for (const Part& part : parts) {
    linear.parts.push_back(
        layout.fused ? Projection{stacked.weight.part(first, part.outputs, 0, inputs),
                                  layout.input_bias ? stacked.bias.part(0, 1, first, part.outputs)
                                                    : Tensor{}}
                     : take_projection(part.name, part.outputs, inputs, layout.input_bias));
    first += part.outputs;
  }
  return add_node(std::move(linear), x, width);
}

Value Builder::linear_out(Value x, std::string_view name, const char* tensor, Layout layout) {
  const Projection part =
      take_projection(tensor, hidden(), graph_.nodes[x].width, layout.output_bias);
  return add_node(op::Linear{name, {part}, op::Linear::Sharding::kInputs}, x, hidden());
}

Value Builder::embed() {
  embedding_ = source_.take("model.embed_tokens.weight", {graph_.vocab, hidden()});
  return add_node(op::Embedding{embedding_}, kNoValue, hidden());
}

Value Builder::norm(Value x, std::string_view name) {
  return add_node(op::RmsNorm{take_norm(name, hidden())}, x, hidden());
}

Value Builder::project_heads(Value x, const AttentionSpec& spec, Layout layout) {
  if (spec.borrows) {
    // Checkpoints may hold these, though nothing reads them.
    for (const char* name : {"k_proj.", "v_proj.", "k_norm."})
      pass_over(prefix_ + "self_attn." + name);
    return linear_in(x, "queries", {{"self_attn.q_proj", spec.query_width()}}, nullptr, layout);
  }
  const char* values = layout.keys_as_values ? "self_attn.k_proj" : "self_attn.v_proj";
  const Value qkv = linear_in(x, "QKV",
                              {{"self_attn.q_proj", spec.query_width() + spec.gate_width()},
                               {"self_attn.k_proj", spec.kv_width()},
                               {values, spec.kv_width()}},
                              "self_attn.qkv_proj", layout);
  if (spec.gated) move_gates_last(spec, std::get<op::Linear>(graph_.nodes[qkv].op).parts);
  return qkv;
}

Value Builder::attention(Value x, const AttentionSpec& spec, Layout layout) {
  const Value qkv = project_heads(x, spec, layout);
  op::Attention attention{.spec = spec};
  if (spec.borrows) {
    const std::vector<int> cached = graph_.cached_layers();
    attention.lender = static_cast<int>(std::ranges::find(cached, layout.lender) - cached.begin());
  }
  // A window changes nothing until a sequence outgrows it.
  if (spec.window >= (max_seq_length_ > 0 ? max_seq_length_ : graph_.max_positions)) {
    attention.spec.window = kNoWindow;
  }
  if (spec.norm.scope != QkNorm::Scope::kNone) {
    attention.query_norm = take_norm("self_attn.q_norm", spec.norm.query_size);
    if (!spec.borrows) attention.key_norm = take_norm("self_attn.k_norm", spec.norm.key_size);
  }
  if (layout.sinks) attention.sinks = source_.take(prefix_ + "self_attn.sinks", {spec.heads});
  const Value attended = add_node(std::move(attention), qkv, spec.query_width());
  spread_rope(graph_, attended);
  return linear_out(attended, "out", "self_attn.o_proj", layout);
}

Value Builder::delta_net(Value x, Activation activation, bool fused) {
  op::DeltaNet recurrent{.spec = read_delta_net(fields_, activation)};
  const DeltaNetSpec spec = recurrent.spec;
  op::Linear projection{
      "QKV/gate", take_delta_net(source_, prefix_ + "linear_attn.", hidden(), fused, recurrent)};
  // This norm has no offset, whatever the others have.
  recurrent.norm = {source_.take(prefix_ + "linear_attn.norm.weight", {spec.value_dim}), epsilon_};
  const Value projected = add_node(std::move(projection), x, spec.projected_width());
  return linear_out(add_node(std::move(recurrent), projected, spec.value_width()), "out",
                    "linear_attn.out_proj", {});
}

Value Builder::gated_mlp(Value x, Activation activation, Layout layout) {
  const int channels = fields_.integer("intermediate_size", 1, kMaxWidth) * layout.widening;
  const Value gate_up =
      linear_in(x, "gate/up", {{"mlp.gate_proj", channels}, {"mlp.up_proj", channels}},
                "mlp.gate_up_proj", layout);
  return linear_out(add_node(op::Gate{activation}, gate_up, channels), "down", "mlp.down_proj",
                    layout);
}

Value Builder::experts(Value x, op::Experts mixture, const std::string& channels_key,
                       const ExpertLayout& layout) {
  const int channels = fields_.integer(channels_key, 1, kMaxWidth);
  op::Linear router{"router", take_experts(source_, prefix_, hidden(), channels, layout, mixture),
                    op::Linear::Sharding::kWhole};
  const Value logits = add_node(std::move(router), x, mixture.routing.logits());
  return add_node(std::move(mixture), x, hidden(), logits);
}

Value Builder::normed_experts(Value residual, std::string_view norm_name, op::Experts mixture,
                              const std::string& channels_key) {
  const int channels = fields_.integer(channels_key, 1, kMaxWidth);
  const int count = mixture.routing.experts;
  const ExpertLayout layout{.router = "router.proj", .in_block = false};
  op::Linear router{"router", take_experts(source_, prefix_, hidden(), channels, layout, mixture),
                    op::Linear::Sharding::kWhole};
  mixture.scales = take_factors("router.per_expert_scale", count);
  const Value routed =
      add_node(op::RmsNorm{{take_factors("router.scale", hidden()), epsilon_}}, residual, hidden());
  const Value logits = scale(add_node(std::move(router), routed, count), 1 / std::sqrt(hidden()));
  return add_node(std::move(mixture), norm(residual, norm_name), hidden(), logits);
}

Value Builder::normed_sum(Value first, std::string_view first_norm, Value second,
                          std::string_view second_norm) {
  return add_node(op::NormedSum{take_norm(second_norm, hidden()), take_norm(first_norm, hidden())},
                  second, hidden(), first);
}

Value Builder::whole_linear(Value x, std::string_view name, const char* tensor, int outputs) {
  const Projection part = take_projection(tensor, outputs, graph_.nodes[x].width, false);
  return add_node(op::Linear{name, {part}, op::Linear::Sharding::kWhole}, x, outputs);
}

Value Builder::layer_inputs(Value embedded, int size) {
  const int width = graph_.layers * size;
  const int tokens = fields_.integer("vocab_size_per_layer_input", graph_.vocab, kMaxVocab);
  const Value projected =
      whole_linear(embedded, "layers' projection", "per_layer_model_projection", width);
  return add_node(
      op::LayerInputs{.table = source_.take("model.embed_tokens_per_layer.weight", {tokens, width}),
                      .norm = take_norm("per_layer_projection_norm", size),
                      .table_factor = std::sqrt(static_cast<float>(size)),
                      .factor = std::sqrt(0.5F)},
      scale(projected, 1 / std::sqrt(hidden())), width);
}

Value Builder::layer_input_mlp(Value x, Value inputs, Activation activation) {
  const int size = graph_.nodes[inputs].width / graph_.layers;
  const Value gate = whole_linear(x, "input gate", "per_layer_input_gate", size);
  return whole_linear(add_node(op::LayerGate{activation}, gate, size, inputs), "input down",
                      "per_layer_projection", hidden());
}

Value Builder::rescale(Value residual, std::string_view name) {
  return add_node(op::Rescale{take_factors(std::string(name), 1)}, residual, hidden());
}

Value Builder::add(Value residual, Value branch) {
  return add_node(op::Add{}, residual, hidden(), branch);
}

Value Builder::scale(Value x, double factor) {
  return add_node(op::Scale{static_cast<float>(factor)}, x, graph_.nodes[x].width);
}

Value Builder::soft_cap(Value x, const std::string& key) {
  if (!fields_.has(key)) return x;
  return add_node(op::SoftCap{static_cast<float>(fields_.positive(key))}, x, graph_.nodes[x].width);
}

Value Builder::head(Value x) {
  const Value normed = norm(x, "norm");
  const Tensor weight = source_.take_head(embedding_, fields_.flag("tie_word_embeddings", false));
  return add_node(op::Linear{"head", {{.weight = weight}}, op::Linear::Sharding::kVocabulary},
                  normed, graph_.vocab);
}

Graph Builder::finish() {
  if (graph_.attention_layers().empty())
    fields_.reject("num_hidden_layers", "; at least one of the layers must have full attention");
  assign_kv_groups(graph_);
  return std::move(graph_);
}

}  // namespace longwave
