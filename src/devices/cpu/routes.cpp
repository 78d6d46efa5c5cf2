#include "devices/cpu/routes.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "devices/cpu/tasks.hpp"

namespace longwave::cpu {
namespace {

/// NaN would leave the keys with no order. It still reaches the result, through the weights.
float ordered(float key) { return std::isnan(key) ? INFINITY : key; }

/// Keeps the `count` indices with the highest keys, best first. Of equals, the lowest index wins.
void keep_best(std::vector<int>& indices, int count, const std::vector<float>& keys) {
  std::ranges::partial_sort(indices, indices.begin() + count, [&](int a, int b) {
    return keys[a] != keys[b] ? keys[a] > keys[b] : a < b;
  });
  indices.resize(count);
}

void count_up(std::vector<int>& indices, int count) {
  indices.resize(count);
  std::iota(indices.begin(), indices.end(), 0);
}

}  // namespace

Routes::Routes(int max_rows, int max_experts)
    : choices_(max_experts, max_rows),
      counts_(max_experts),
      scores_(max_experts),
      keys_(max_experts),
      group_keys_(max_experts),
      candidates_(max_experts),
      groups_(max_experts) {}

void Routes::choose(const Routing& routing, std::span<const float> bias,
                    const Buffer<float>& logits, int rows, std::span<const float> scales) {
  std::ranges::fill(counts_, 0);
  for (int row = 0; row < rows; ++row) {
    score(routing, bias, std::span(logits[row], routing.experts));
    count_up(candidates_, routing.experts);
    if (routing.top_groups < routing.groups) keep_best_groups(routing);
    keep_best(candidates_, routing.top_k, keys_);
    add_row(routing, row, routing.gates_shared ? sigmoid(logits[row][routing.experts]) : 1, scales);
  }
}

void Routes::score(const Routing& routing, std::span<const float> bias,
                   std::span<const float> logits) {
  if (routing.scores == Routing::Scores::kSigmoid) {
    for (size_t i = 0; i < logits.size(); ++i) {
      scores_[i] = sigmoid(logits[i]);
      keys_[i] = ordered(scores_[i] + (bias.empty() ? 0 : bias[i]));
    }
    return;
  }
  const float largest = std::ranges::max(logits);
  float total = 0;
  for (size_t i = 0; i < logits.size(); ++i) {
    keys_[i] = ordered(logits[i]);
    scores_[i] = std::exp(logits[i] - largest);
    total += scores_[i];
  }
  for (size_t i = 0; i < logits.size(); ++i) scores_[i] /= total;
}

void Routes::keep_best_groups(const Routing& routing) {
  const int size = routing.experts / routing.groups;
  for (int group = 0; group < routing.groups; ++group) {
    float best = -INFINITY;
    float second = -INFINITY;
    for (int expert = group * size; expert < (group + 1) * size; ++expert) {
      second = std::max(second, std::min(best, keys_[expert]));
      best = std::max(best, keys_[expert]);
    }
    group_keys_[group] = ordered(best + second);
  }
  count_up(groups_, routing.groups);
  keep_best(groups_, routing.top_groups, group_keys_);
  std::erase_if(candidates_, [&](int expert) {
    return std::ranges::find(groups_, expert / size) == groups_.end();
  });
}

void Routes::add_row(const Routing& routing, int row, float shared_weight,
                     std::span<const float> scales) {
  float total = 1e-20F;  // Sigmoids may all be 0.
  for (const int expert : candidates_) total += scores_[expert];
  const float scale = routing.renormalises ? routing.factor / total : routing.factor;
  int place = row * routing.experts_per_row();
  const auto add = [&](int expert, float weight) {
    choices_[expert][counts_[expert]++] = {row, place++, weight};
  };
  for (const int expert : candidates_)
    add(expert, scores_[expert] * scale * (scales.empty() ? 1 : scales[expert]));
  for (int expert = routing.experts; expert < routing.all_experts(); ++expert)
    add(expert, shared_weight);
}

}  // namespace longwave::cpu
