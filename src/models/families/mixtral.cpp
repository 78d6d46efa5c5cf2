// Mixtral: Mistral, with experts in place of the MLP.
#include "models/builder.hpp"

namespace longwave {
namespace {

void build(Builder& model) {
  AttentionSpec spec = model.attention_spec();
  spec.window = model.window();
  const op::Experts experts{.routing = model.routing(8),
                            .activation = model.activation("hidden_act")};
  model.head(model.layers(model.embed(), [&](Value x, int /*layer*/) {
    x = model.add(x, model.attention(model.norm(x, "input_layernorm"), spec));
    return model.add(x, model.experts(model.norm(x, "post_attention_layernorm"), experts,
                                      "intermediate_size", {.router = "block_sparse_moe.gate"}));
  }));
}

}  // namespace

extern const Family kMixtral{"mixtral", R"({
  "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
  "rope_theta": 1000000, "num_experts_per_tok": 2})",
                             build, /*has_experts=*/true};

}  // namespace longwave
