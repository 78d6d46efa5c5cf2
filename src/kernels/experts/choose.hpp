// How a row chooses its experts, and weighs their results. Step and prefill kernels share this, bit
// for bit.
#pragma once

#include <cstdint>

#include "abi/experts.hpp"
#include "kernels/activations.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

static_assert(kMostChoices <= kTeamLanes && kMostExpertGroups <= kTeamLanes);

/// One team's, with kRuns runs of experts in each lane. Whole waves must make each call.
template <int kRuns>
class Chooser {
 public:
  static constexpr int kRun = 4;
  static constexpr int kExperts = kRuns * kRun * kTeamLanes;

  LONGWAVE_DEVICE explicit Chooser(const DeviceRouting& routing) : routing_(routing) {}

  template <class Logits>
  LONGWAVE_DEVICE Choice choose(const float* bias, const Logits& logits) {
    const DeviceRouting& routing = routing_;
    load(logits);
    float largest = 0;
    float total = 1;
    if (__builtin_expect(routing.sigmoid, false)) {
      rank_by_sigmoids(bias);
    } else if (__builtin_expect(!routing.renormalises, false)) {
      largest = value_of_key(best_key());
      total = sum_of_exponentials(largest);
    }
    if (__builtin_expect(routing.top_groups < routing.groups, false)) keep_best_groups();

    int expert = routing.experts + team_lane() - routing.top_k;
#pragma unroll 1
    for (int place = 0; place < routing.top_k; ++place) {
      const int best = take_best();
      if (place == team_lane()) expert = best;
    }
    const bool routed = team_lane() < routing.top_k;
    const float logit =
        logits.template at<1>(routed                 ? expert
                              : routing.gates_shared ? routing.experts
                                                     : 0)
            .at[0];
    if (routing.renormalises) largest = wave::shuffle<Lanes, kTeamLanes>(logit, 0);
    const float score = routing.sigmoid ? sigmoid(logit) : exponential(logit - largest);
    // Sigmoids may all be 0.
    if (routing.renormalises)
      total = wave::reduce<Lanes, kMostChoices>(routed ? score : 0, wave::Sum{}) + 1e-20F;
    if (!routed) return {expert, routing.gates_shared ? sigmoid(logit) : 1};
    return {expert, score * routing.factor * Arch::reciprocal(total)};
  }

 private:
  /// Under the key of any float.
  static constexpr uint32_t kOut = 0;

  template <class T, class Op>
  static LONGWAVE_DEVICE T of_team(T value, Op op) {
    return wave::reduce<Lanes, kTeamLanes>(value, op);
  }
  static LONGWAVE_DEVICE float exponential(float x) { return Arch::exp2(x * kLog2E); }

  /// NaN would leave the keys with no order. It still reaches the result, through the weights.
  static LONGWAVE_DEVICE uint32_t key_of(float value) {
    return ordered_key(value != value ? kInfinity : value + 0.0F);
  }

  /// Calls `visit(first expert, keys)` for this lane's runs.
  template <class Visit>
  LONGWAVE_DEVICE void for_each_run(Visit visit) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      visit((run * kTeamLanes + team_lane()) * kRun, keys_[run]);
    }
  }

  /// Calls `visit(expert, key)` for this lane's experts, in order.
  template <class Visit>
  LONGWAVE_DEVICE void for_each(Visit visit) {
    for_each_run([&](int first, uint32_t (&keys)[kRun]) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) visit(first + i, keys[i]);
    });
  }

  template <class Logits>
  LONGWAVE_DEVICE void load(const Logits& logits) {
    for_each_run([&](int first, uint32_t (&keys)[kRun]) {
      const Vec<float, kRun> run = logits.template at<kRun>(first < routing_.experts ? first : 0);
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        keys[i] = first + i < routing_.experts ? key_of(run.at[i]) : kOut;
    });
  }

  LONGWAVE_DEVICE uint32_t best_key() {
    uint32_t best = kOut;
    for_each([&](int /*expert*/, uint32_t key) { best = wave::max(best, key); });
    return of_team(best, wave::Max{});
  }

  LONGWAVE_DEVICE float sum_of_exponentials(float largest) {
    float sum = 0;
    for_each([&](int /*expert*/, uint32_t key) {
      sum += key != kOut ? exponential(value_of_key(key) - largest) : 0;
    });
    return of_team(sum, wave::Sum{});
  }

  LONGWAVE_DEVICE void rank_by_sigmoids(const float* bias) {
    for_each([&](int expert, uint32_t& key) {
      if (key == kOut) return;
      key = key_of(sigmoid(value_of_key(key)) + (bias != nullptr ? Arch::global(bias)[expert] : 0));
    });
  }

  LONGWAVE_DEVICE void keep_best_groups() {
    const int size = routing_.experts / routing_.groups;
    const auto within = [&](int expert, int group) {
      return static_cast<uint32_t>(expert - group * size) < static_cast<uint32_t>(size);
    };
    uint32_t own_group = kOut;
#pragma unroll 1
    for (int group = 0; group < routing_.groups; ++group) {
      uint32_t best = kOut;
      uint32_t second = ordered_key(-kInfinity);
      for_each([&](int expert, uint32_t key) {
        if (!within(expert, group)) return;
        second = wave::max(second, wave::min(best, key));
        best = wave::max(best, key);
      });
      const uint32_t top = of_team(best, wave::Max{});
      const bool leads = team_lane() == first_lane_with(best == top);
      const uint32_t next = of_team(leads ? second : best, wave::Max{});
      if (group == team_lane()) own_group = key_of(value_of_key(top) + value_of_key(next));
    }
#pragma unroll 1
    for (int dropped = routing_.top_groups; dropped < routing_.groups; ++dropped) {
      const uint32_t worst = of_team(own_group != kOut ? own_group : ~0U, wave::Min{});
      const int group = of_team(own_group == worst ? team_lane() : 0, wave::Max{});
      if (group == team_lane()) own_group = kOut;
      for_each([&](int expert, uint32_t& key) { key = within(expert, group) ? kOut : key; });
    }
  }

  static LONGWAVE_DEVICE int first_lane_with(bool property) {
    return of_team(property ? team_lane() : kTeamLanes, wave::Min{});
  }

  /// Of equals, the first.
  LONGWAVE_DEVICE int take_best() {
    uint32_t best = kOut;
    int own = 0;
    for_each([&](int expert, uint32_t key) {
      own = key > best ? expert : own;
      best = wave::max(best, key);
    });
    const int taken = of_team(best == of_team(best, wave::Max{}) ? own : kMostExperts, wave::Min{});
    for_each([&](int expert, uint32_t& key) { key = expert == taken ? kOut : key; });
    return taken;
  }

  const DeviceRouting& routing_;
  uint32_t keys_[kRuns][kRun] = {};
};

/// Lane i of a team gets its row's i-th choice. `Logits::at<N>(first)` gives N of the row's. `bias`
/// is op::Experts::choice_bias, or null. Whole waves must call.
template <class Logits>
LONGWAVE_DEVICE Choice choose(const DeviceRouting& routing, const float* bias,
                              const Logits& logits) {
  if (routing.experts <= Chooser<1>::kExperts) return Chooser<1>(routing).choose(bias, logits);
  return Chooser<kMostExperts / Chooser<1>::kExperts>(routing).choose(bias, logits);
}

/// N features of a row's weighted sum. `result_of(place)` points at those of one of its `count`
/// choices, and `bias_of(expert)` gives an expert's.
template <int N, class ResultOf, class BiasOf>
LONGWAVE_DEVICE Vec<float, N> mix_results(const Choice* choices, int count, ResultOf result_of,
                                          BiasOf bias_of) {
  constexpr int kInFlight = 8;
  Vec<float, N> sum{};
#pragma unroll 1
  for (int first = 0; first < count; first += kInFlight) {
    Choice own[kInFlight];
    Vec<Bf16, N> results[kInFlight];
    Vec<float, N> biases[kInFlight];
    // Past the last choice, that one is read again, which spares a branch.
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int place = wave::min(first + i, count - 1);
      own[i] = Arch::global(choices)[place];
      results[i] = load<N>(result_of(place));
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) biases[i] = bias_of(own[i].expert);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const float weight = first + i < count ? own[i].weight : 0;
#pragma unroll
      for (int j = 0; j < N; ++j) {
        const float result = wave::to_float(results[i].at[j]) + biases[i].at[j];
        sum.at[j] = __builtin_fmaf(weight, result, sum.at[j]);
      }
    }
  }
  return sum;
}

/// One thread calls, once for each layer.
LONGWAVE_DEVICE void count_experts(const ExpertCounters& counters, int distinct) {
  ExpertCounts counts = *Arch::global(counters.on_device);
  ++counts.layers;
  counts.distinct += distinct;
  store(counters.on_device, counts);
  store(counters.on_host, counts);
}

}  // namespace longwave::kernels
