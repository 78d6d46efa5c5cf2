// What attention does the same way on any cache: its queries, its softmax and its results' places.
#pragma once

#include <cstdint>

#include "kernels/attention_item.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

/// Of one of an item's heads, among all the step's.
LONGWAVE_DEVICE int head_index(const Launch& launch, const AttentionItem& item, int head) {
  return item.row * launch.model.heads + item.first_head + head;
}

LONGWAVE_DEVICE int partial_index(const Launch& launch, const AttentionItem& item, int head) {
  return head_index(launch, item, head) * launch.buffers.max_splits + item.split;
}

template <int kHeadDim>
struct QueryOperands {
  LONGWAVE_DEVICE QueryOperands(const AttentionItem& item,
                                const AttentionScratch<kHeadDim>& scratch) {
    const int head = BlockProduct::operand_column();
    if (head >= item.heads) return;
#pragma unroll
    for (int i = 0; i < kHeadDim / kBlockCols; ++i) {
      blocks[i] = BlockProduct::load_operand(scratch.queries[head] + i * kBlockCols);
    }
  }

  BlockProduct::Operand blocks[kHeadDim / kBlockCols] = {};
};

/// One item's online softmax, with a team for each head.
template <int kHeadDim>
class Softmax {
 public:
  LONGWAVE_DEVICE Softmax(const AttentionItem& item, AttentionScratch<kHeadDim>& scratch)
      : item_(item), scratch_(scratch) {}

  /// Turns the first `count` scores of each head into weights, and the rest into zeros.
  LONGWAVE_DEVICE void weigh(int count, float score_scale) {
    if (Arch::wave() * Arch::kWaveSize >= item_.heads * kTeamLanes) return;
    constexpr int kPairs = kRoundPositions / (2 * kTeamLanes);
    float* row = scratch_.scores[team()];
    Vec<float, 2> scores[kPairs];
    float largest = largest_;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const int pair = i * kTeamLanes + team_lane();
      scores[i] = reinterpret_cast<const Vec<float, 2>*>(row)[pair];
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        scores[i].at[j] = 2 * pair + j < count ? scores[i].at[j] * score_scale : -kInfinity;
        largest = __builtin_fmaxf(largest, scores[i].at[j]);
      }
    }
    largest = wave::reduce<Arch, kTeamLanes>(largest, wave::Max{});
    Arch::sync_lanes();  // The weights overwrite other lanes' scores.
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const float low = Arch::exp2(scores[i].at[0] - largest);
      const float high = Arch::exp2(scores[i].at[1] - largest);
      sum += low + high;
      reinterpret_cast<uint32_t*>(row)[i * kTeamLanes + team_lane()] = Arch::pack_bf16(low, high);
    }
    const float rescale = Arch::exp2(largest_ - largest);
    largest_ = largest;
    sum_ = sum_ * rescale + wave::reduce<Arch, kTeamLanes>(sum, wave::Sum{});
    if (team_lane() == 0) {
      scratch_.rescales[team()] = rescale;
      scratch_.inverse_sums[team()] = Arch::reciprocal(sum_);
    }
  }

  LONGWAVE_DEVICE void write_partial_weight(const Launch& launch) const {
    if (item_.splits == 1 || team() >= item_.heads || team_lane() != 0) return;
    store(launch.buffers.partial_weights + partial_index(launch, item_, team()),
          largest_ + Arch::log2(sum_));
  }

 private:
  const AttentionItem& item_;
  AttentionScratch<kHeadDim>& scratch_;
  float largest_ = -kInfinity;
  float sum_ = 0;
};

}  // namespace longwave::kernels
