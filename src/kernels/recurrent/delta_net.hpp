// The parts of gated DeltaNet (arXiv 2412.06464). Step and prefill kernels share them, bit for bit.
#pragma once

#include <cstdint>

#include "abi/recurrence.hpp"
#include "kernels/activations.hpp"
#include "kernels/attention/attention_inputs.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

static_assert(4 * kTeamLanes == kRecurrentDim, "a team holds a vector");

/// One value head of one layer.
struct RecurrentHead {
  enum Part : int { kQuery, kKey, kValue, kGate };

  const DeviceRecurrence& op;
  int instance;
  int head;

  [[nodiscard]] LONGWAVE_DEVICE int index() const { return instance * op.heads + head; }

  [[nodiscard]] LONGWAVE_DEVICE float* state(int32_t of_pool) const {
    return op.states + (int64_t{of_pool} * op.state_heads + index()) * kHeadStateFloats;
  }

  [[nodiscard]] LONGWAVE_DEVICE const Bf16* logit_weights(int cols) const {
    return op.logit_weights + int64_t{index()} * 2 * cols;
  }
  [[nodiscard]] LONGWAVE_DEVICE const float* convolutions() const {
    return op.convolutions + index() * kTaps * kHeadChannels;
  }
  [[nodiscard]] LONGWAVE_DEVICE Vec<float, 2> decay_weights() const {
    return load<2>(op.decays + 2 * index());
  }
  /// This lane's.
  [[nodiscard]] LONGWAVE_DEVICE Four norm_weights() const {
    return load<4>(op.norms + instance * kRecurrentDim + 4 * team_lane());
  }

  /// This lane's first in the projection.
  [[nodiscard]] LONGWAVE_DEVICE int channel(int part) const {
    const int key_heads = op.heads / op.group_heads;
    const int vector = part < kValue ? part * key_heads + head / op.group_heads
                                     : 2 * key_heads + (part - kValue) * op.heads + head;
    return vector * kRecurrentDim + 4 * team_lane();
  }
};

/// Every lane of the wave must call.
LONGWAVE_DEVICE float team_dot(const Four& a, const Four& b) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) sum = __builtin_fmaf(a.at[i], b.at[i], sum);
  return wave::reduce<Lanes, kTeamLanes>(sum, wave::Sum{});
}

/// A team's inputs to one row's convolution.
class Taps {
 public:
  Taps() = default;

  /// `projected(back)` is the projection of a row up to `earlier` back. The rest are in a state.
  template <class Projected>
  LONGWAVE_DEVICE Taps(const RecurrentHead& head, int earlier, int32_t from_state,
                       Projected projected) {
#pragma unroll
    for (int back = 0; back < kTaps; ++back) {
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        if (back <= earlier) {
          inputs_[back][part] = projected(back).template at<4>(head.channel(part));
        } else if (from_state != kNoState) {
          inputs_[back][part] = load<4>(kept(head, from_state, back - earlier, part));
        }
      }
    }
  }

  /// For the next row.
  LONGWAVE_DEVICE void keep(const RecurrentHead& head, int32_t to_state) const {
    if (to_state == kNoState) return;
#pragma unroll
    for (int back = 1; back < kTaps; ++back) {
#pragma unroll
      for (int part = 0; part < kParts; ++part)
        store(kept(head, to_state, back, part), inputs_[back - 1][part]);
    }
  }

  [[nodiscard]] LONGWAVE_DEVICE Four convolved(const RecurrentHead& head, int part) const {
    const float* weights = head.convolutions() + part * kRecurrentDim + 4 * team_lane();
    Four sums{};
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      const Four own = load<4>(weights + tap * kHeadChannels);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sums.at[i] = __builtin_fmaf(own.at[i], inputs_[kTaps - 1 - tap][part].at[i], sums.at[i]);
    }
    for (float& sum : sums.at) sum = activate(sum, head.op.activation);
    return sums;
  }

 private:
  static constexpr int kParts = kHeadChannels / kRecurrentDim;

  static LONGWAVE_DEVICE float* kept(const RecurrentHead& head, int32_t state, int back, int part) {
    return head.state(state) + kHeadStateFloats - back * kHeadChannels + part * kRecurrentDim +
           4 * team_lane();
  }

  Four inputs_[kTaps][kParts] = {};
};

/// Of a head's rate and its decay, before the 1 / rms of `normed`. Whole waves must call.
LONGWAVE_DEVICE Vec<float, 2> head_logits(const RecurrentHead& head, const Bf16* normed, int cols) {
  constexpr int kLoads = 4;
  constexpr int kStep = kTeamLanes * kChunkValues;
  using Values = Vec<Bf16, kChunkValues>;
  const auto chunk = [](const Bf16* at) { return load<4>(reinterpret_cast<const uint32_t*>(at)); };
  const Bf16* weights = head.logit_weights(cols);
  Vec<float, 2> sums{};
#pragma unroll 1
  for (int first = team_lane() * kChunkValues; first < cols; first += kLoads * kStep) {
    wave::Chunk chunks[kLoads][3] = {};
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int col = first + i * kStep;
      if (col >= cols) continue;
      chunks[i][0] = chunk(weights + col);
      chunks[i][1] = chunk(weights + cols + col);
      chunks[i][2] = chunk(normed + col);
    }
#pragma unroll
    for (const auto& own : chunks) {
#pragma unroll
      for (int i = 0; i < 2 * kChunkValues; ++i) {
        sums.at[i % 2] = __builtin_fmaf(
            wave::to_float(wave::bit_cast<Values>(own[i % 2]).at[i / 2]),
            wave::to_float(wave::bit_cast<Values>(own[2]).at[i / 2]), sums.at[i % 2]);
      }
    }
  }
  for (float& sum : sums.at) sum = wave::reduce<Lanes, kTeamLanes>(sum, wave::Sum{});
  return sums;
}

LONGWAVE_DEVICE float softplus(float x) {
  const float small = Arch::exp2(-__builtin_fabsf(x) * kLog2E);
  // The logarithm's error is absolute, and slow decays need it to be relative.
  const float series = __builtin_fmaf(__builtin_fmaf(small, 1.0F / 3, -0.5F), small, 1);
  const bool tiny = small < 0x1p-6F;
  return __builtin_fmaf(tiny ? series : Arch::log2(1 + small), tiny ? small : 1 / kLog2E,
                        x < 0 ? 0 : x);
}

/// Whole waves must call, and a team sets the vectors of `inputs`, and their overlap, unless that
/// is null.
LONGWAVE_DEVICE void convolve_row(const RecurrentHead& head, const Taps& taps,
                                  DeltaInputs* inputs) {
  Four query = taps.convolved(head, RecurrentHead::kQuery);
  Four key = taps.convolved(head, RecurrentHead::kKey);
  const Four value = taps.convolved(head, RecurrentHead::kValue);
  const auto scale_to = [](Four& vector, float length) {
    constexpr float kEpsilon = 1e-6F;
    const float factor = length * inverse_rms_of(team_dot(vector, vector), 1, kEpsilon);
    for (float& each : vector.at) each *= factor;
  };
  scale_to(query, head.op.query_scale);
  scale_to(key, 1);
  const float overlap = team_dot(query, key);
  if (inputs == nullptr) return;
  reinterpret_cast<Four*>(inputs->query)[team_lane()] = query;
  reinterpret_cast<Four*>(inputs->key)[team_lane()] = key;
  reinterpret_cast<Four*>(inputs->value)[team_lane()] = value;
  if (team_lane() == 0) inputs->scalars.overlap = overlap;
}

/// One thread sets the other scalars. `scale` is the 1 / rms of the layer's input.
LONGWAVE_DEVICE void weigh_row(Vec<float, 2> decay_weights, Vec<float, 2> logits, float scale,
                               int32_t to_state, DeltaInputs::Scalars& scalars) {
  scalars.decay = Arch::exp2(-decay_weights.at[1] *
                             softplus(__builtin_fmaf(logits.at[1], scale, decay_weights.at[0])));
  scalars.rate = sigmoid(product(logits.at[0], scale));
  scalars.to_state = to_state;
}

/// Some of a head's S, in a workgroup's registers. No value's part of it depends on another's.
/// Every computing thread must make each call.
template <int kParts>
class StateParts {
 public:
  static constexpr int kPartValues = kRecurrentDim / kRecurrentParts;

  LONGWAVE_DEVICE StateParts(const RecurrentHead& head, int first_part, int32_t from_state)
      : head_(head), first_value_(first_part * kPartValues + Arch::thread() / kLanes) {
    if (from_state == kNoState) return;
    for_each_run(head.state(from_state),
                 [](const float* place, Four& run) { run = load<4>(place); });
  }

  /// Takes it through one row, and calls `keep(value, result)` in one thread for each value.
  template <class Keep>
  LONGWAVE_DEVICE void advance(const DeltaInputs& inputs, Keep keep) {
    const int lane = Arch::thread() % kLanes;
    const DeltaInputs::Scalars scalars = inputs.scalars;
    Four query[kRuns];
    Four key[kRuns];
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      query[run] = reinterpret_cast<const Four*>(inputs.query)[run * kLanes + lane];
      key[run] = reinterpret_cast<const Four*>(inputs.key)[run * kLanes + lane];
    }
    float results[kParts];
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      // Both sums are of the old S, so that neither waits for the other.
      const float recalled = product(dot(runs_[part], key), scalars.decay);
      const float asked = product(dot(runs_[part], query), scalars.decay);
      const float change =
          (inputs.value[first_value_ + part * kPartValues] - recalled) * scalars.rate;
      results[part] = __builtin_fmaf(change, scalars.overlap, asked);
#pragma unroll
      for (int i = 0; i < 4 * kRuns; ++i) {
        float& own = runs_[part][i / 4].at[i % 4];
        own = __builtin_fmaf(key[i / 4].at[i % 4], change, product(own, scalars.decay));
      }
    }
    Arch::sync_lanes();
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      if (lane == 0) keep(first_value_ + part * kPartValues, results[part]);
    }
    if (scalars.to_state == kNoState) return;
    for_each_run(head_.state(scalars.to_state),
                 [](float* place, const Four& run) { store(place, run); });
  }

 private:
  /// That share a value.
  static constexpr int kLanes = Workgroup::kThreads / kPartValues;
  static constexpr int kRuns = kRecurrentDim / (4 * kLanes);

  static LONGWAVE_DEVICE float dot(const Four (&a)[kRuns], const Four (&b)[kRuns]) {
    float chains[2] = {};
#pragma unroll
    for (int i = 0; i < 4 * kRuns; ++i)
      chains[i % 2] = __builtin_fmaf(a[i / 4].at[i % 4], b[i / 4].at[i % 4], chains[i % 2]);
    return wave::reduce<Lanes, kLanes>(chains[0] + chains[1], wave::Sum{});
  }

  template <class Visit>
  LONGWAVE_DEVICE void for_each_run(float* state, Visit visit) {
    float* own = state + first_value_ * kRecurrentDim + Arch::thread() % kLanes * 4;
#pragma unroll
    for (int i = 0; i < kParts * kRuns; ++i) {
      visit(own + i / kRuns * kPartValues * kRecurrentDim + i % kRuns * kLanes * 4,
            runs_[i / kRuns][i % kRuns]);
    }
  }

  const RecurrentHead& head_;
  int first_value_;
  Four runs_[kParts][kRuns] = {};
};

/// A team's part of a head's normalised and gated result. Whole waves must call.
LONGWAVE_DEVICE Vec<uint32_t, 2> gated_result(const RecurrentHead& head, Four result,
                                              const Four& gates, const Four& weights) {
  const DeviceRecurrence& op = head.op;
  const float scale =
      inverse_rms_of(team_dot(result, result), op.inverse_value_size, op.norm_epsilon);
#pragma unroll
  for (int i = 0; i < 4; ++i)
    result.at[i] *= scale * weights.at[i] * activate(gates.at[i], GateExponent::of({}));
  return {
      {Arch::pack_bf16(result.at[0], result.at[1]), Arch::pack_bf16(result.at[2], result.at[3])}};
}

}  // namespace longwave::kernels
