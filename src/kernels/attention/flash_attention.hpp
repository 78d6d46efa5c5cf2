// Flash attention's forward pass: the softmax runs online, in registers, between the two GEMMs,
// and each block's softmax overlaps the block before's second GEMM.
#pragma once

#include <cstdint>

#include "abi/flash_launch.hpp"
#include "kernels/activations.hpp"
#include "kernels/arch/arch.hpp"
#include "kernels/attention/flash_tiles.hpp"

namespace longwave::kernels {

template <class Core>
class OnlineSoftmax {
 public:
  LONGWAVE_DEVICE OnlineSoftmax(const FlashLaunch& launch, const FlashTile& tile)
      : launch_(launch),
        scale_(launch.score_scale),
        last_plain_key_(tile.visible - Core::kKeys),
        first_plain_key_(launch.soft_cap > 0 ? INT32_MAX
                                             : tile.visible + Core::kQueries - launch.window) {
#pragma unroll
    for (int own = 0; own < kOwn; ++own) {
      const int later = launch.causal ? Core::query_in_tile(own) : 0;
      visible_[own] = wave::min(tile.visible + later, tile.keys.count);
      largest_[own] = kLowest;
      sum_[own] = 0;
    }
  }

  /// Turns the scores of the block that starts at `first_key` into weights.
  LONGWAVE_DEVICE void weigh(typename Core::Scores& scores, int first_key) {
    // One test for all three, since each jump over their code would cost a block 3%.
    if (first_key > last_plain_key_ || first_key < first_plain_key_)
      cap_and_mask(scores, first_key);
    float largest[kOwn];
    float offset[kOwn];
    bool huge = false;
#pragma unroll
    for (int own = 0; own < kOwn; ++own) largest[own] = largest_[own];
    each(scores,
         [&](int /*i*/, int own, float& score) { largest[own] = larger(largest[own], score); });
#pragma unroll
    for (int own = 0; own < kOwn; ++own) {
      largest[own] = Core::across_query(largest[own], larger);
      rescale_[own] = Arch::exp2((largest_[own] - largest[own]) * scale_);
      largest_[own] = largest[own];
      sum_[own] *= rescale_[own];
      offset[own] = largest[own] * scale_;
      huge |= __builtin_fabsf(offset[own]) > kHugeExponent;
    }
    if (__builtin_expect(huge, false)) {
      each(scores, [&](int /*i*/, int own, float& score) { score -= largest[own]; });
#pragma unroll
      for (float& value : offset) value = 0;
    }
    each(scores, [&](int /*i*/, int own, float& score) {
      score = Arch::exp2(__builtin_fmaf(score, scale_, -offset[own]));
      sum_[own] += score;
    });
  }

  /// Brings sums of earlier blocks into line with the latest weights.
  LONGWAVE_DEVICE void rescale(typename Core::Output& output) const {
    each(output, [&](int /*i*/, int own, float& value) { value *= rescale_[own]; });
  }

  /// A query that saw no key gets zeros.
  LONGWAVE_DEVICE void normalise(typename Core::Output& output,
                                 const wave::TokenRange& queries) const {
    float inverse[kOwn];
#pragma unroll
    for (int own = 0; own < kOwn; ++own) {
      float sum = Core::across_query(sum_[own], wave::Sum{});
      if (launch_.sinks != nullptr && Core::query_in_tile(own) < queries.count) {
        const int at = (queries.first + Core::query_in_tile(own)) * launch_.sink_token_stride;
        sum += Arch::exp2(Arch::global(launch_.sinks)[at + queries.head] - largest_[own] * scale_);
      }
      inverse[own] = sum == 0 ? 0 : Arch::reciprocal(sum);
    }
    each(output, [&](int /*i*/, int own, float& value) { value *= inverse[own]; });
  }

 private:
  static constexpr int kOwn = Core::kOwnQueries;
  static constexpr float kLowest = -__FLT_MAX__;
  /// One fused multiply-add scales a score and subtracts the largest, but the latter is rounded
  /// first. Past this, that error would show, and the subtraction is done apart.
  static constexpr float kHugeExponent = 256;

  static LONGWAVE_DEVICE float larger(float a, float b) { return __builtin_fmaxf(a, b); }

  LONGWAVE_DEVICE void cap_and_mask(typename Core::Scores& scores, int first_key) const {
    if (launch_.soft_cap > 0) {
      const SoftCap capped(launch_.soft_cap);
      each(scores, [&](int /*i*/, int /*own*/, float& score) { score = capped(score); });
    }
    // A query sees the keys that are from 1 to `window` before its first unseen one.
    each(scores, [&](int i, int own, float& score) {
      const auto back =
          static_cast<uint32_t>(visible_[own] - 1 - first_key - Core::key_in_block(i));
      if (back >= static_cast<uint32_t>(launch_.window)) score = -__builtin_huge_valf();
    });
  }

  template <class Values, class Visit>
  static LONGWAVE_DEVICE void each(Values& values, Visit visit) {
#pragma unroll
    for (int i = 0; i < static_cast<int>(sizeof(values.at) / sizeof(float)); ++i) {
      visit(i, Core::own_query(i), values.at[i]);
    }
  }

  const FlashLaunch& launch_;
  float scale_;
  // Blocks that start between these are seen whole by every query, and have no cap.
  int last_plain_key_;
  int first_plain_key_;
  int visible_[kOwn];
  float largest_[kOwn];
  float sum_[kOwn];  // this lane's part
  float rescale_[kOwn];
};

template <class Value, class Core>
LONGWAVE_DEVICE void write_output(const FlashLaunch& launch, const wave::TokenRange& queries,
                                  const typename Core::Output& output) {
  const auto write = [&](auto* base, auto convert) {
#pragma unroll
    for (int own = 0; own < Core::kOwnQueries; ++own) {
      const int query = Core::query_in_tile(own);
      if (query >= queries.count) continue;
      auto* row = base + queries.outer * launch.output_outer_stride +
                  (queries.first + query) * launch.output_token_stride +
                  queries.head * launch.output_head_stride;
#pragma unroll
      for (int i = 0; i < static_cast<int>(sizeof(output.at) / sizeof(float)); i += 2) {
        if (Core::own_query(i) != own) continue;
        auto pair = convert(output.at[i], output.at[i + 1]);
        *Arch::global(reinterpret_cast<decltype(pair)*>(row + Core::feature(i))) = pair;
      }
    }
  };
  if (launch.f32_output) {
    write(static_cast<float*>(launch.output),
          [](float low, float high) { return wave::Vec<float, 2>{{low, high}}; });
  } else {
    write(static_cast<Value*>(launch.output),
          [](float low, float high) { return Arch::pack(Value{}, low, high); });
  }
}

template <class Value, class Core>
LONGWAVE_DEVICE void attend_tile(const FlashLaunch& launch, Core& core, const FlashTile& tile) {
  OnlineSoftmax<Core> softmax(launch, tile);
  typename Core::Output output{};
  typename Core::Scores scores;
  int first_key = (tile.keys.count - 1) / Core::kKeys * Core::kKeys;
  const int finite_keys = tile.visible + tile.queries.count > 0 ? tile.keys.count : 0;

  core.begin_tile();
  core.start_scores(scores);
  core.template finish_scores<false>(scores);
  softmax.weigh(scores, first_key);
  typename Core::Weights weights = Core::to_weights(scores);
  for (; first_key > 0; first_key -= Core::kKeys) {
    core.start_scores(scores);
    core.start_values(output, weights, finite_keys - first_key);
    core.template finish_scores<true>(scores);
    softmax.weigh(scores, first_key - Core::kKeys);
    core.finish_values(output);
    softmax.rescale(output);
    weights = Core::to_weights(scores);
  }
  core.end_scores();
  core.start_values(output, weights, finite_keys);
  core.finish_values(output);
  softmax.normalise(output, tile.queries);
  write_output<Value, Core>(launch, tile.queries, output);
}

/// Every launched thread calls this.
template <class Value, class Core>
LONGWAVE_DEVICE void flash_attention(const FlashLaunch& launch, typename Core::Shared& shared) {
  Core::run(shared, launch.query, launch.key, launch.value, FlashTiles<Core::kQueries>(launch),
            [&](Core& core, const FlashTile& tile) { attend_tile<Value>(launch, core, tile); });
}

}  // namespace longwave::kernels
