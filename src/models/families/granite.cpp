// Granite: Llama, with a multiplier on the embedding, the scores, each branch and the logits.
// GraniteMoE has experts in place of the MLP.
#include "models/builder.hpp"

namespace longwave {
namespace {

void build_with(Builder& model, const std::function<Value(Value normed)>& mlp) {
  const Fields& config = model.config();
  AttentionSpec spec = model.attention_spec();
  spec.scale = config.positive("attention_multiplier");
  const bool bias = config.flag("attention_bias", false);
  const double multiplier = config.positive("residual_multiplier");
  const auto add = [&](Value x, Value branch) {
    return model.add(x, model.scale(branch, multiplier));
  };
  const Value embedded = model.scale(model.embed(), config.positive("embedding_multiplier"));
  const Value logits = model.head(model.layers(embedded, [&](Value x, int /*layer*/) {
    x = add(x, model.attention(model.norm(x, "input_layernorm"), spec, {bias, bias}));
    return add(x, mlp(model.norm(x, "post_attention_layernorm")));
  }));
  model.scale(logits, 1 / config.positive("logits_scaling"));
}

void build(Builder& model) {
  const Activation activation = model.activation("hidden_act");
  const bool bias = model.config().flag("mlp_bias", false);
  build_with(model, [&](Value x) { return model.gated_mlp(x, activation, {bias, bias}); });
}

void build_with_experts(Builder& model) {
  const op::Experts experts{.routing = model.routing(8),
                            .activation = model.activation("hidden_act")};
  build_with(model, [&](Value x) {
    return model.experts(x, experts, "intermediate_size",
                         {.router = "block_sparse_moe.router.layer"});
  });
}

}  // namespace

extern const Family kGranite{"granite", R"({
  "max_position_embeddings": 2048, "attention_multiplier": 1, "embedding_multiplier": 1,
  "logits_scaling": 1, "residual_multiplier": 1})",
                             build};

extern const Family kGraniteMoe{"granitemoe", R"({
  "max_position_embeddings": 2048, "attention_multiplier": 1, "embedding_multiplier": 1,
  "logits_scaling": 1, "residual_multiplier": 1, "num_experts_per_tok": 2})",
                                build_with_experts, /*has_experts=*/true};

}  // namespace longwave
