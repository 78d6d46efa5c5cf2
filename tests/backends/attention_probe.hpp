// A one-layer model whose logits are its attention's output, and whose queries, keys and values are
// the same on every back end, so that they all give a compressed cache the same vectors.
#pragma once

#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "backends/small_model.hpp"

namespace longwave::test {

/// Tokens are signs in the first half of the residual; attention writes the second, and the head
/// reads that. So a logit is an output over the residual's rms, which is about 0.7.
class AttentionProbe {
 public:
  static constexpr int kWidth = 256;

  explicit AttentionProbe(int head_dim)
      : model(load_model(
            "synthetic:llama-3.2-1b",
            R"({"num_hidden_layers": 1, "hidden_size": 512, "intermediate_size": 16, "vocab_size": 256,
                             "tie_word_embeddings": false, "attention_bias": true, "rms_norm_eps": 1e-12, "rope_scaling": null,
                             "rope_theta": 1e9, "head_dim": )" +
                std::to_string(head_dim) + R"(, "num_attention_heads": )" +
                std::to_string(kWidth / head_dim) + R"(, "num_key_value_heads": )" +
                std::to_string(kWidth / head_dim / 2) + "}")) {
    std::mt19937 random(1);
    for (size_t i = 0; i < kWidth; ++i) {
      for (size_t j = 0; j < kWidth; ++j)
        embedding_[i * 2 * kWidth + j] = random() % 2 == 0 ? 1 : -1;
      out_[(kWidth + i) * kWidth + i] = head_[i * 2 * kWidth + kWidth + i] = 1;
    }
    LayerWeights& layer = model.layers[0];
    point_at(model.embedding, embedding_);
    point_at(layer.out.weight, out_);
    point_at(model.head, head_);
    point_at(layer.key.bias, key_bias);
    for (Tensor* norm : {&layer.attention_norm, &model.final_norm}) norm->recipe = {.mean = 1};
    for (Tensor* zero : {&layer.down.weight, &layer.out.bias, &layer.query.bias, &layer.value.bias})
      zero->recipe = {};
    // Queries and keys have unit variance, and values a sixteenth.
    layer.query.weight.recipe.stddev = layer.key.weight.recipe.stddev = 0.0442F;
    layer.value.weight.recipe.stddev = 0.011F;
  }
  AttentionProbe(const AttentionProbe&) = delete;
  AttentionProbe& operator=(const AttentionProbe&) = delete;

  Model model;
  std::vector<float> key_bias = std::vector<float>(kWidth / 2);

 private:
  std::vector<float> embedding_ = std::vector<float>(2L * kWidth * kWidth);
  std::vector<float> out_ = embedding_;
  std::vector<float> head_ = embedding_;
};

/// Infinite if any value is NaN.
inline float largest_difference(std::span<const float> a, std::span<const float> b) {
  float largest = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const float difference = std::abs(a[i] - b[i]);
    largest = std::isnan(difference) ? INFINITY : std::max(largest, difference);
  }
  return largest;
}

}  // namespace longwave::test
