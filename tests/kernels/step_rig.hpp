// Runs a synthetic model of any shape through the GPU back end's narrow, wide and prefill kernels.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "devices/gpu/backend.hpp"
#include "models/model.hpp"
#include "support/weights.hpp"

namespace longwave::test {

struct Case {
  const char* name;
  int hidden, mlp, heads, kv_heads, head_dim, vocab;
  int tokens;
  int workers;
  int pages_per_split;
  const char* more = "";  ///< Fields of the config, each after a comma.
};

/// Weights that keep every activation near 1, and scores sharp enough for each position to matter.
inline Model make_model(const Case& c) {
  const auto field = [](const char* name, int value) {
    return ",\"" + std::string(name) + "\":" + std::to_string(value);
  };
  Model model = load_model(
      "synthetic:qwen3-8b",
      R"({"num_hidden_layers":2,"attention_bias":true,"rope_theta":10000)" +
          field("hidden_size", c.hidden) + field("intermediate_size", c.mlp) +
          field("num_attention_heads", c.heads) + field("num_key_value_heads", c.kv_heads) +
          field("head_dim", c.head_dim) + field("vocab_size", c.vocab) + c.more + "}");
  embedding_weight(model).recipe.stddev = 1;
  for (int index = 0; index < model.layers; ++index) {
    const LayerWeights layer = layer_of(model, index);
    layer.attention.query_norm.weight.recipe.mean += 1;
    for (Projection* linear : {&layer.query, &layer.key, &layer.value, &layer.out, &layer.gate,
                               &layer.up, &layer.down}) {
      linear->weight.recipe.stddev = 1 / std::sqrt(static_cast<float>(linear->weight.cols));
      linear->bias.recipe.stddev = 0.3F;
    }
  }
  return model;
}

inline std::vector<int32_t> random_tokens(const Case& c) {
  std::mt19937 random(1);
  std::vector<int32_t> tokens(c.tokens);
  for (int32_t& token : tokens) token = static_cast<int32_t>(random() % c.vocab);
  return tokens;
}

inline std::unique_ptr<gpu::GpuBackend> make_backend(const Model& model, const Case& c,
                                                     std::unique_ptr<gpu::Driver> driver,
                                                     BackendOptions options = {}) {
  // In reverse, so that a kernel that ignores the table fails.
  const int each = ceil_div(c.tokens, kPageTokens);
  std::vector<int32_t> pages(static_cast<size_t>(each) * kernels::kMaxRows);
  std::iota(pages.rbegin(), pages.rend(), 0);
  options.workers = c.workers;
  options.max_rows = std::max(options.max_rows, kernels::kMaxRows);
  options.max_seq_length = c.tokens;
  options.wanted_pages = options.needed_pages = std::ssize(pages);
  auto backend = std::make_unique<gpu::GpuBackend>(std::move(driver), model, options);
  for (int slot = 0; slot < kernels::kMaxRows; ++slot) {
    for (int group = 0; group < std::ssize(model.kv_windows); ++group) {
      backend->map_pages(group, slot, 0, std::span(pages).subspan(int64_t{slot} * each, each));
    }
  }
  gpu::Tuning tuning = backend->megakernel().tuning(1);
  tuning.pages_per_split = c.pages_per_split;
  backend->megakernel().tune(tuning);
  return backend;
}

inline std::vector<float> run(gpu::GpuBackend& backend, const Case& c, int chunk) {
  const std::vector<int32_t> tokens = random_tokens(c);
  std::vector<float> logits(tokens.size() * c.vocab);
  for (int first = 0; first < c.tokens; first += chunk) {
    std::vector<Row> rows;
    std::vector<Output> outputs;
    for (int position = first; position < std::min(first + chunk, c.tokens); ++position) {
      rows.push_back({tokens[position], 1, position});
      outputs.push_back({{}, position - first});
    }
    backend.submit(rows, outputs);
    backend.collect();
    backend.read_logits(std::span(logits).subspan(int64_t{first} * c.vocab, rows.size() * c.vocab));
  }
  return logits;
}

/// Runs the tokens among other sequences of other lengths, which have no
/// outputs.
inline std::vector<float> run_among(gpu::GpuBackend& backend, const Case& c, int others,
                                    int chunk) {
  const std::vector<int32_t> tokens = random_tokens(c);
  std::vector<float> logits(tokens.size() * c.vocab);
  for (int first = 0; first < c.tokens; first += chunk) {
    std::vector<Row> rows;
    std::vector<Output> outputs;
    for (int slot = 1; slot <= others; ++slot) {
      rows.push_back({slot % c.vocab, slot, first / chunk / (1 + slot % 3)});
    }
    for (int position = first; position < std::min(first + chunk, c.tokens); ++position) {
      outputs.push_back({{}, static_cast<int32_t>(rows.size())});
      rows.push_back({tokens[position], 0, position});
    }
    backend.submit(rows, outputs);
    backend.collect();
    backend.read_logits(
        std::span(logits).subspan(int64_t{first} * c.vocab, outputs.size() * c.vocab));
  }
  return logits;
}

}  // namespace longwave::test
