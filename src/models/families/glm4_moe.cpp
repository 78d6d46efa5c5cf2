// GLM-4.5: dense first layers, and then a sigmoid router and shared experts. RoPE turns half of
// each head.
#include <algorithm>
#include <string>

#include "models/builder.hpp"

namespace longwave {
namespace {

constexpr int kMostSpare = 64;  // shared experts, or layers that predict further tokens

Routing read_routing(const Builder& model) {
  const Fields& config = model.config();
  Routing routing = model.routing(128);
  routing.scores = Routing::Scores::kSigmoid;
  routing.shared = config.integer("n_shared_experts", 0, kMostSpare, 1);
  routing.renormalises = config.flag("norm_topk_prob", true);
  routing.factor = static_cast<float>(config.positive("routed_scaling_factor", 1));
  routing.groups = config.integer("n_group", 1, std::max(1, routing.experts / 2), 1);
  if (routing.experts % routing.groups != 0)
    config.reject("n_group",
                  "; it must divide the " + std::to_string(routing.experts) + " experts");
  const int least_groups = (routing.top_k - 1) / (routing.experts / routing.groups) + 1;
  routing.top_groups = config.integer("topk_group", least_groups, routing.groups);
  return routing;
}

void build(Builder& model) {
  const Fields& config = model.config();
  model.allow_partial_rope();
  model.assume_rope(R"({"partial_rotary_factor": 0.5})");
  const AttentionSpec spec = model.attention_spec(
      config.flag("use_qk_norm", false) ? QkNorm::Scope::kHead : QkNorm::Scope::kNone);
  const bool bias = config.flag("attention_bias", false);
  const op::Experts experts{.routing = read_routing(model),
                            .activation = model.activation("hidden_act")};
  const int dense_layers = config.integer("first_k_dense_replace", 0, kMaxPositions, 1);
  model.head(model.layers(model.embed(), [&](Value x, int layer) {
    x = model.add(x, model.attention(model.norm(x, "input_layernorm"), spec, {.input_bias = bias}));
    const Value normed = model.norm(x, "post_attention_layernorm");
    return model.add(x, layer < dense_layers
                            ? model.gated_mlp(normed, experts.activation)
                            : model.experts(normed, experts, "moe_intermediate_size"));
  }));
  model.pass_over_layers(config.integer("num_nextn_predict_layers", 0, kMostSpare, 1));
}

}  // namespace

extern const Family kGlm4Moe{"glm4_moe", R"({
  "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
  "moe_intermediate_size": 1408, "num_experts_per_tok": 8, "topk_group": 1})",
                             build, /*has_experts=*/true};

}  // namespace longwave
