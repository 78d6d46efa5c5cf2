// A small mixture of experts whose routing a test decides.
#pragma once

#include <numeric>

#include "devices/small_model.hpp"

namespace longwave::test::routed {

inline constexpr int kExperts = 18;  // More than a tile of the router's.
inline constexpr int kTopK = 2;
inline constexpr int kRows = kExperts / kTopK;
inline constexpr int kVocab = 50;
inline constexpr int kHidden = 128;
inline constexpr int kChannels = 192;
inline constexpr const char* kMixture = "synthetic:qwen3-30b-a3b";
inline constexpr const char* kSizes = R"(
    "num_hidden_layers": 1, "hidden_size": 128, "moe_intermediate_size": 192, "num_experts": 18,
    "num_experts_per_tok": 2, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 64,
    "vocab_size": 50)";

inline std::string sizes(const std::string& more = "") { return "{" + (kSizes + more) + "}"; }

inline Projection& linear_named(Graph& graph, std::string_view name) {
  for (Node& node : graph.nodes) {
    auto* linear = node.as<op::Linear>();
    if (linear != nullptr && linear->name == name) return linear->parts[0];
  }
  throw std::invalid_argument("no such matrix");
}

inline void zero(Tensor& matrix) {
  matrix = matrix.select_rows(std::vector<int32_t>(matrix.rows, kZeros));
}

/// Attention adds nothing, so the experts make much of the logits. Each expert's row of the router
/// is a token's embedding, so token t chooses experts 2t and 2t + 1, by a wide margin.
inline Model routed_by_token(const ModelOptions& options = {.overrides = sizes()}) {
  Model model = load_model(kMixture, options);
  zero(linear_named(model, "out").weight);
  const Routing& routing = first_in<op::Experts>(model, 0).routing;
  std::vector<int32_t> tokens(routing.experts);
  for (int expert = 0; expert < routing.experts; ++expert) tokens[expert] = expert / routing.top_k;
  linear_named(model, "router").weight = embedding_weight(model).select_rows(tokens);
  return model;
}

inline std::vector<TokenId> first_tokens() {
  std::vector<TokenId> tokens(kRows);
  std::iota(tokens.begin(), tokens.end(), 0);
  return tokens;
}

/// Then every row chooses its last expert, and no other. `bias` must outlive it.
inline Model routed_to_one(std::vector<float>& bias) {
  Model model = routed_by_token({.overrides = sizes(R"(, "num_experts_per_tok": 1)")});
  bias.assign(kExperts, 0);
  bias.back() = 20;
  Tensor& held = linear_named(model, "router").bias = {.rows = 1, .cols = kExperts, .recipe = {}};
  point_at(held, bias);
  return model;
}

}  // namespace longwave::test::routed
