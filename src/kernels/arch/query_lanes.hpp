// NVIDIA: which lanes hold which of flash attention's scores and results. A wave has 16 queries, on
// wgmma as on mma.sync.
#pragma once

#include "abi/tile.hpp"
#include "longwave/wave/arch/hopper_wgmma.hpp"
#include "longwave/wave/arch/nvidia.hpp"

namespace longwave::wave {

template <class Value, int kBlockKeys, int kHeadDim>
class QueryLanes : protected Nvidia {
 public:
  static constexpr int kKeys = kBlockKeys;

  /// Each value of a thread belongs to one of its kOwnQueries: value i to own_query(i).
  static constexpr int kOwnQueries = 2;
  using Scores = wgmma::Accumulator<kKeys>;
  using Output = wgmma::Accumulator<kHeadDim>;
  struct Weights {
    Chunk steps[kKeys / wgmma::kDepth];
  };

  static constexpr LONGWAVE_DEVICE int own_query(int i) { return i / 2 % 2; }
  static LONGWAVE_DEVICE int query_in_tile(int own) {
    return thread() / wgmma::kThreads * wgmma::kRows + Scores::row(2 * own);
  }
  static LONGWAVE_DEVICE int key_in_block(int i) { return Scores::column(i); }
  /// Of an Output's value. Values 2j and 2j + 1 are adjacent features.
  static LONGWAVE_DEVICE int feature(int i) { return Output::column(i); }

  /// Combines `x` among the lanes that share a query.
  template <class Op>
  static LONGWAVE_DEVICE float across_query(float x, Op op) {
    x = op(x, shuffle_xor(x, 1));
    return op(x, shuffle_xor(x, 2));
  }

  static LONGWAVE_DEVICE Weights to_weights(const Scores& scores) {
    Weights weights;
#pragma unroll
    for (int i = 0; i < kKeys / 2; i += 2) {
      weights.steps[i / 8].at[i % 8 / 2] = pack(Value{}, scores.at[i], scores.at[i + 1]);
    }
    return weights;
  }
};

}  // namespace longwave::wave
