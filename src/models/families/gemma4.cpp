// Gemma 4: Gemma 3's layers, with a norm on the values, larger heads in the global layers and a
// scale on each layer's result. One model has experts beside each MLP. The small ones have an
// embedding for each layer, and their last layers read earlier ones' keys and values.
#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string>

#include "models/builder.hpp"

namespace longwave {
namespace {

constexpr int kMostInputSize = 1 << 10;

/// As in Transformers, the last layer that the config lists is global, whatever it says.
bool slides(const Builder& model, int layer, int layers) {
  const Json& types = model.config().raw("layer_types");
  return model.slides(layer, (layer + 1) % 6 != 0) &&
         layer + 1 != (types.is_array() ? std::ssize(types) : layers);
}

/// Transformers saves what differs in a layer under its number, which it pads with zeros.
Json listed_heads(const Fields& config, int layer) {
  const Fields listed = config.object("per_layer_config");
  for (const auto& entry : config.raw("per_layer_config").items()) {
    const std::string& key = entry.key();
    if (key.empty() ||
        key.substr(std::min(key.find_first_not_of('0'), key.size() - 1)) != std::to_string(layer))
      continue;
    const Fields own = listed.object(key);
    for (const auto& field : entry.value().items()) {
      if (field.key() != "head_dim" && field.key() != "num_key_value_heads")
        own.reject(field.key(), "; only head_dim and num_key_value_heads may differ by layer");
    }
    if (entry.value().is_object()) return entry.value();
  }
  return Json::object();
}

Json heads_of(const Fields& config, int layer, bool sliding) {
  if (config.has("per_layer_config") || config.is_explicit_null("per_layer_config"))
    return listed_heads(config, layer);
  Json heads = Json::object();
  if (sliding) return heads;
  heads["head_dim"] = config.raw("global_head_dim");
  if (config.flag("attention_k_eq_v", false) && config.has("num_global_key_value_heads"))
    heads["num_key_value_heads"] = config.raw("num_global_key_value_heads");
  return heads;
}

class Layers {
 public:
  explicit Layers(Builder& model)
      : model_(model),
        config_(model.config()),
        count_(config_.integer("num_hidden_layers", 1, kMaxPositions)),
        first_borrower_(count_ - config_.integer("num_kv_shared_layers", 0, count_ - 1, 0)),
        activation_(model.activation("hidden_activation")) {}

  Value attention(Value x, int layer) {
    const bool sliding = slides(model_, layer, count_);
    model_.amend_heads(heads_of(config_, layer, sliding));
    AttentionSpec spec = sliding ? model_.sliding_attention_spec(QkNorm::Scope::kHead, 10000)
                                 : model_.full_attention_spec(QkNorm::Scope::kHead);
    spec.scale = 1;
    spec.normalises_values = true;
    std::optional<Lender>& lender = lenders_.at(sliding ? 1 : 0);
    if (layer < first_borrower_) lender = {layer, spec};
    if (!lender || lender->spec != spec) {
      config_.reject("num_kv_shared_layers", "; layer " + std::to_string(layer) +
                                                 " has no earlier one of its kind to share with");
    }
    spec.borrows = layer >= first_borrower_;
    const bool bias = config_.flag("attention_bias", false);
    return model_.attention(model_.norm(x, "input_layernorm"), spec,
                            {.input_bias = bias,
                             .output_bias = bias,
                             .keys_as_values = !sliding && config_.flag("attention_k_eq_v", false),
                             .lender = lender->layer});
  }

  Value mlp(Value x, int layer) {
    const bool doubled = layer >= first_borrower_ && config_.flag("use_double_wide_mlp", false);
    const Value dense = model_.gated_mlp(model_.norm(x, "pre_feedforward_layernorm"), activation_,
                                         {.widening = doubled ? 2 : 1});
    if (!config_.flag("enable_moe_block", false)) return dense;
    if (!config_.has("num_experts")) config_.reject("num_experts", ", but enable_moe_block is set");
    const Value mixed = model_.normed_experts(
        x, "pre_feedforward_layernorm_2",
        {.routing = model_.routing(0, "top_k_experts"), .activation = activation_},
        "moe_intermediate_size");
    return model_.normed_sum(dense, "post_feedforward_layernorm_1", mixed,
                             "post_feedforward_layernorm_2");
  }

  [[nodiscard]] Activation activation() const { return activation_; }

 private:
  struct Lender {
    int layer;
    AttentionSpec spec;
  };

  Builder& model_;
  const Fields& config_;
  int count_;
  int first_borrower_;
  Activation activation_;
  std::array<std::optional<Lender>, 2> lenders_;  // the latest global layer, and the latest sliding
};

void build(Builder& model) {
  model.assume_rope(R"({"rope_type": "proportional", "partial_rotary_factor": 0.25})");
  Layers layers(model);
  const int input_size = model.config().integer("hidden_size_per_layer_input", 0, kMostInputSize);
  const Value embedded = model.scale(model.embed(), std::sqrt(model.hidden()));
  const Value inputs = input_size > 0 ? model.layer_inputs(embedded, input_size) : kNoValue;
  const Value last = model.layers(embedded, [&](Value x, int layer) {
    x = model.add(x, model.norm(layers.attention(x, layer), "post_attention_layernorm"));
    x = model.add(x, model.norm(layers.mlp(x, layer), "post_feedforward_layernorm"));
    if (inputs != kNoValue) {
      const Value own = model.layer_input_mlp(x, inputs, layers.activation());
      x = model.add(x, model.norm(own, "post_per_layer_input_norm"));
    }
    return model.rescale(x, "layer_scalar");
  });
  model.soft_cap(model.head(last), "final_logit_softcapping");
}

}  // namespace

extern const Family kGemma4{"gemma4_text", R"({
  "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
  "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512,
  "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131072,
  "tie_word_embeddings": true, "sliding_window": 512, "rope_theta": 1000000,
  "vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256})",
                            build, /*has_experts=*/true};

extern const Multimodal kGemma4Multimodal{"gemma4", R"({"model_type": "gemma4_text"})"};

}  // namespace longwave
