// What attention does the same way on any cache: its queries, its softmax and its results' places.
#pragma once

#include <cstdint>

#include "kernels/activations.hpp"
#include "kernels/attention/attention_item.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

/// Of one of an item's queries, among all the step's heads.
LONGWAVE_DEVICE int head_index(const DeviceAttention& op, const AttentionItem& item, int head) {
  return (item.row - item.rows_back(head)) * op.heads + item.head_of(head);
}

LONGWAVE_DEVICE int partial_index(const DeviceAttention& op, const AttentionItem& item, int head) {
  return head_index(op, item, head) * op.max_splits + item.split;
}

/// In registers, if there is room.
template <int kHeadDim>
class QueryOperands {
 public:
  /// Of the first `count` queries, up to kTeams.
  LONGWAVE_DEVICE void load(const Bf16 (*queries)[kHeadDim], int count) {
    const int head = BlockGemm::operand_column();
    query_ = queries[head < count ? head : 0];
    if constexpr (kHolds) {
      if (head >= count) return;
#pragma unroll
      for (int i = 0; i < kHeadDim / kBlockCols; ++i)
        blocks_[i] = BlockGemm::load_operand(queries[head] + i * kBlockCols);
    }
  }

  LONGWAVE_DEVICE BlockGemm::Operand operator[](int block) const {
    return kHolds ? blocks_[block] : BlockGemm::load_operand(query_ + block * kBlockCols);
  }

 private:
  static constexpr bool kHolds = kHeadDim <= 128 || !Workgroup::kFewRegisters;

  const Bf16* query_ = nullptr;
  BlockGemm::Operand blocks_[kHeadDim / kBlockCols] = {};
};

/// One head's online softmax, in a group of kLanes lanes that takes kScores at a time. Every lane
/// of the wave must make each call.
template <int kLanes, int kScores>
class Softmax {
 public:
  /// Turns [unseen, count) of `row` into bf16 weights, and the rest of its first kTaken into zeros.
  /// Returns the factor that brings sums of earlier weights into line with these.
  template <int kTaken = kScores>
  LONGWAVE_DEVICE float weigh(float* row, int unseen, int count, const DeviceAttention& op) {
    constexpr int kPairs = kTaken / (2 * kLanes);
    const int lane = Arch::thread() % kLanes;
    auto* pairs = reinterpret_cast<Vec<float, 2>*>(row) + lane;
    // In place, so that the rest is one block of code.
    if (__builtin_expect(op.soft_cap > 0, false)) {
      const SoftCap capped(op.soft_cap);
#pragma unroll 2
      for (int i = 0; i < kTaken / 2; i += kLanes)
        pairs[i] = {{capped(pairs[i].at[0]), capped(pairs[i].at[1])}};
    }
    Vec<float, 2> scores[kPairs];
#pragma unroll
    for (int i = 0; i < kPairs; ++i) scores[i] = pairs[i * kLanes];
    const auto seen = static_cast<uint32_t>(wave::max(0, count - unseen));
    const int own = 2 * lane - unseen;
    float largest = largest_;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const bool counts = static_cast<uint32_t>(own + 2 * i * kLanes + j) < seen;
        scores[i].at[j] = counts ? product(scores[i].at[j], op.score_scale) : -kInfinity;
        largest = __builtin_fmaxf(largest, scores[i].at[j]);
      }
    }
    largest = wave::reduce<Lanes, kLanes>(largest, wave::Max{});
    Arch::sync_lanes();  // The weights overwrite other lanes' scores.
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const float low = Arch::exp2(scores[i].at[0] - largest);
      const float high = Arch::exp2(scores[i].at[1] - largest);
      sum += low + high;
      reinterpret_cast<uint32_t*>(row)[i * kLanes + lane] = Arch::pack_bf16(low, high);
    }
    const float rescale = Arch::exp2(largest_ - largest);
    largest_ = largest;
    sum_ = __builtin_fmaf(sum_, rescale, wave::reduce<Lanes, kLanes>(sum, wave::Sum{}));
    return rescale;
  }

  /// Before any other score: one that has no value.
  LONGWAVE_DEVICE void start_from(float sink) {
    largest_ = sink;
    sum_ = 1;
  }

  /// The weights are powers of two of the scores less this.
  [[nodiscard]] LONGWAVE_DEVICE float largest() const { return largest_; }
  [[nodiscard]] LONGWAVE_DEVICE float sum() const { return sum_; }

 private:
  float largest_ = -__FLT_MAX__;
  float sum_ = 0;
};

/// A split that lies wholly behind a window has a sum of 0, and values of 0.
LONGWAVE_DEVICE float inverse_sum(float sum) { return Arch::reciprocal(wave::max(sum, 0x1p-100F)); }

template <class AnyLaunch>
LONGWAVE_DEVICE void write_partial_weight(const AnyLaunch& launch, const DeviceAttention& op,
                                          const AttentionItem& item, int head, float largest,
                                          float sum) {
  store(launch.buffers.partial_weights + partial_index(op, item, head), largest + Arch::log2(sum));
}

}  // namespace longwave::kernels
