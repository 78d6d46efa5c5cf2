// GPT-OSS: experts with a clamped activation, attention sinks, a window in every other layer, and
// biases throughout.
#include "models/builder.hpp"

namespace longwave {
namespace {

void build(Builder& model) {
  if (!model.config().object("rope_parameters").has("rope_type")) {
    model.assume_rope(R"({
      "rope_type": "yarn", "factor": 32, "truncate": false,
      "original_max_position_embeddings": 4096})");
  }
  AttentionSpec spec = model.attention_spec();
  const bool bias = model.config().flag("attention_bias", true);
  // As in Transformers, neither hidden_act nor swiglu_limit is read.
  const op::Experts experts{.routing = model.routing(128),
                            .activation = {.linear = 1.702F},
                            .clamp = {.limit = 7, .up_offset = 1}};
  const ExpertLayout layout{.router = "mlp.router", .biases = true, .transposed = true};
  model.head(model.layers(model.embed(), [&](Value x, int layer) {
    spec.window = model.slides(layer, layer % 2 == 0) ? model.window() : kNoWindow;
    x = model.add(x, model.attention(model.norm(x, "input_layernorm"), spec,
                                     {.input_bias = bias, .output_bias = bias, .sinks = true}));
    return model.add(x, model.experts(model.norm(x, "post_attention_layernorm"), experts,
                                      "intermediate_size", layout));
  }));
}

}  // namespace

extern const Family kGptOss{"gpt_oss", R"({
  "num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072,
  "rms_norm_eps": 1e-5, "rope_theta": 150000, "sliding_window": 128, "num_experts_per_tok": 4})",
                            build, /*has_experts=*/true};

}  // namespace longwave
