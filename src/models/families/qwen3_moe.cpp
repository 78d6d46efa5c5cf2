// Qwen3-MoE: Qwen3, with experts in place of the MLP in some layers or in all.
#include "models/builder.hpp"

namespace longwave {
namespace {

void build(Builder& model) {
  const Fields& config = model.config();
  AttentionSpec spec = model.attention_spec(QkNorm::Scope::kHead);
  if (config.flag("use_sliding_window", false)) spec.window = model.window();
  const bool bias = config.flag("attention_bias", false);
  op::Experts experts{.routing = model.routing(128), .activation = model.activation("hidden_act")};
  experts.routing.renormalises = config.flag("norm_topk_prob", false);
  model.head(model.layers(model.embed(), [&](Value x, int layer) {
    x = model.add(x, model.attention(model.norm(x, "input_layernorm"), spec, {bias, bias}));
    const Value normed = model.norm(x, "post_attention_layernorm");
    return model.add(x, model.sparse(layer)
                            ? model.experts(normed, experts, "moe_intermediate_size")
                            : model.gated_mlp(normed, experts.activation));
  }));
}

}  // namespace

extern const Family kQwen3Moe{"qwen3_moe", R"({
  "num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096,
  "moe_intermediate_size": 768, "num_experts_per_tok": 8, "mlp_only_layers": []})",
                              build, /*has_experts=*/true};

}  // namespace longwave
