#include "engine/drafts/speculator.hpp"

#include <algorithm>

namespace longwave {
namespace {

// One Zen 3 core with AVX2 measures 0.12. Too high a figure only forgoes a little gain.
// Quantised weights shorten the step, but not the row.
constexpr float kCpuRow = 0.2F;
// From an H100's steps of one row and of eight.
constexpr float kGpuRow = 0.01F;

/// Of a launch and a wait on a GPU, as a share of a step. The times are an H100's.
float gpu_pause(const BackendInfo& backend) {
  constexpr float kPauseNs = 30'000;
  constexpr float kSyncPointNs = 1'900;
  constexpr float kBytesPerNs = 3'000;
  // Any shorter step waits for the host whether or not it checks draft tokens.
  constexpr float kShortestStepNs = 600'000;
  const float step_ns = static_cast<float>(backend.weight_bytes_per_step) / kBytesPerNs +
                        static_cast<float>(backend.sync_points) * kSyncPointNs;
  return kPauseNs / std::max(step_ns, kShortestStepNs);
}

}  // namespace

DraftCosts draft_costs(const BackendInfo& target, const BackendInfo* draft) {
  const auto share = [&](int64_t bytes) {
    return static_cast<float>(bytes) / static_cast<float>(target.weight_bytes_per_step);
  };
  // A back end with layers on the CPU queues no steps ahead.
  const bool queues = target.queue_depth > 1;
  const float pause = queues ? gpu_pause(target) : 0;
  // A draft model is small, so its sync points cost it as much as its bytes, and it has a pause of
  // its own.
  const float draft_step =
      draft == nullptr ? 0 : share(draft->weight_bytes_per_step) + (queues ? gpu_pause(*draft) : 0);
  // A draft token may share no expert with the tokens before it, and leaves a state of its own.
  const float own_bytes =
      share(target.experts_per_token * target.expert_bytes + target.state_bytes);
  return {
      .step_rows = std::min({target.same_bits_rows, target.max_rows, target.max_outputs}),
      .row = queues ? kGpuRow + own_bytes : std::max(kCpuRow * target.quantised_ratio, own_bytes),
      .cached_token = share(target.kv_groups[0].bytes_per_token),
      .pause = pause,
      .draft_step = draft_step};
}

float Speculator::row_cost(const Draft& draft) const {
  return costs_.row + costs_.cached_token * static_cast<float>(draft.tokens.size());
}

bool Speculator::choose(std::span<Draft> drafts) {
  const auto sequences = static_cast<int>(drafts.size());
  if (sequences >= costs_.step_rows) return false;
  float time = 1;
  for (Draft& draft : drafts) {
    time += row_cost(draft);
    if (draft.room > 0) drafter_->assess(draft);
  }
  auto tokens = static_cast<float>(sequences);
  const float plain_rate = tokens / time;
  time += costs_.pause;

  // A draft model's step serves the whole batch.
  const auto cost = [&](const Draft& draft) {
    return row_cost(draft) + costs_.draft_step / static_cast<float>(sequences);
  };
  // Each spare row goes to the likeliest draft token of those that would raise the rate.
  for (int rows = sequences; rows < costs_.step_rows; ++rows) {
    Draft* best = nullptr;
    float best_chance = 0;
    for (Draft& draft : drafts) {
      if (draft.count == std::min(draft.room, costs_.draft_tokens)) continue;
      const float chance = draft.chances[draft.count];
      if (chance <= best_chance || chance * time <= tokens * cost(draft)) continue;
      best = &draft;
      best_chance = chance;
    }
    if (best == nullptr) break;
    ++best->count;
    tokens += best_chance;
    time += cost(*best);
  }
  return tokens / time > plain_rate;
}

}  // namespace longwave
