// Qwen3.5, Qwen3.6 and Qwen3-Next: gated DeltaNet in three layers of four, and gated attention in
// the fourth. Beside their experts is a shared one, with a gate of its own.
#include <functional>
#include <string>

#include "models/builder.hpp"

namespace longwave {
namespace {

using Mlp = std::function<Value(Value x, int layer)>;

void build_with(Builder& model, bool fused, const Mlp& mlp) {
  const Fields& config = model.config();
  model.allow_partial_rope();
  model.assume_rope(R"({"partial_rotary_factor": 0.25})");
  AttentionSpec spec = model.attention_spec(QkNorm::Scope::kHead);
  spec.gated = true;
  const Activation activation = model.activation("hidden_act");
  const bool bias = config.flag("attention_bias", false);
  const int period = config.integer("full_attention_interval", 1, kMaxPositions, 4);
  model.offset_norms(1);
  model.head(model.layers(model.embed(), [&](Value x, int layer) {
    const Value normed = model.norm(x, "input_layernorm");
    x = model.add(x, model.recurs(layer, (layer + 1) % period != 0)
                         ? model.delta_net(normed, activation, fused)
                         : model.attention(normed, spec, {bias, bias}));
    return model.add(x, mlp(model.norm(x, "post_attention_layernorm"), layer));
  }));
  model.pass_over("mtp.");
}

Value dense_mlp(Builder& model, Value x) {
  return model.gated_mlp(x, model.activation("hidden_act"));
}

/// The shared expert runs as slices of the others' width.
op::Experts read_experts(const Builder& model, int default_experts) {
  constexpr int kMostSlices = 64;
  const Fields& config = model.config();
  const int channels = config.integer("moe_intermediate_size", 1, kMaxPositions / kMostSlices);
  const int shared = config.integer("shared_expert_intermediate_size", 1, kMostSlices * channels);
  if (shared % channels != 0) {
    config.reject("shared_expert_intermediate_size",
                  "; it must be a multiple of moe_intermediate_size, " + std::to_string(channels));
  }
  Routing routing = model.routing(default_experts);
  routing.shared = shared / channels;
  routing.gates_shared = true;
  return {.routing = routing, .activation = model.activation("hidden_act")};
}

void build_dense(Builder& model) {
  build_with(model, /*fused=*/false, [&](Value x, int) { return dense_mlp(model, x); });
}

void build_mixture(Builder& model) {
  const op::Experts experts = read_experts(model, 256);
  build_with(model, /*fused=*/false,
             [&](Value x, int) { return model.experts(x, experts, "moe_intermediate_size"); });
}

void build_next(Builder& model) {
  op::Experts experts = read_experts(model, 512);
  experts.routing.renormalises = model.config().flag("norm_topk_prob", true);
  build_with(model, /*fused=*/true, [&](Value x, int layer) {
    return model.sparse(layer) ? model.experts(x, experts, "moe_intermediate_size")
                               : dense_mlp(model, x);
  });
}

}  // namespace

extern const Family kQwen35Text{"qwen3_5_text",     R"({
  "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32768,
  "linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_key_head_dim": 128,
  "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4})",
                                build_dense,        /*has_experts=*/false,
                                /*recurrent=*/true, /*has_mtp=*/true};

extern const Family kQwen35MoeText{"qwen3_5_moe_text", R"({
  "num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768,
  "linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_key_head_dim": 128,
  "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "moe_intermediate_size": 512,
  "shared_expert_intermediate_size": 512, "num_experts_per_tok": 8})",
                                   build_mixture,      /*has_experts=*/true,
                                   /*recurrent=*/true, /*has_mtp=*/true};

extern const Family kQwen3Next{"qwen3_next",       R"({
  "num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768,
  "linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_key_head_dim": 128,
  "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "moe_intermediate_size": 512,
  "shared_expert_intermediate_size": 512, "num_experts_per_tok": 10, "mlp_only_layers": []})",
                               build_next,         /*has_experts=*/true,
                               /*recurrent=*/true, /*has_mtp=*/true};

extern const Multimodal kQwen35{"qwen3_5", R"({"model_type": "qwen3_5_text"})"};
extern const Multimodal kQwen35Moe{"qwen3_5_moe", R"({"model_type": "qwen3_5_moe_text"})"};

}  // namespace longwave
