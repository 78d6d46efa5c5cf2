// Flash attention's GEMMs with no matrix instructions, as a baseline: AMD Instinct Labs' tile of
// 16 queries, with a lane for each pair of keys. It plugs into the library's one algorithm.
#pragma once

#include "kernels/arch/arch.hpp"

namespace longwave::bench {

/// The contract is wave::WgmmaAttention's, for f16.
template <int kHeadDim, bool kDpp, bool kPrefetch>
class DotCore {
  using Arch = wave::Cdna;
  using Half = _Float16;
  using Halves = wave::Vec<Half, wave::kChunkValues>;
  using Stream = wave::HeadStream<wave::LdsWorkgroup, Half, kHeadDim, 1, kPrefetch>;

 public:
  static constexpr int kQueries = 16;
  static constexpr int kKeys = Stream::kTokens;
  static constexpr int kQueryLanes = kKeys / 2;
  static constexpr int kOwnQueries = kQueries * kQueryLanes / wave::LdsWorkgroup::kThreads;
  static constexpr int kLaneFeatures = kHeadDim / kQueryLanes;

  struct Shared {
    typename Stream::Ring ring;
    Halves queries[kQueries][kHeadDim / wave::kChunkValues];
    wave::Vec<float, 2> weights[kQueries][kQueryLanes];
  };
  struct Scores {
    float at[2 * kOwnQueries];
  };
  struct Output {
    float at[kLaneFeatures * kOwnQueries];
  };
  using Weights = Scores;

  static constexpr LONGWAVE_DEVICE int own_query(int i) { return i / 2 % kOwnQueries; }
  static LONGWAVE_DEVICE int query_in_tile(int own) {
    return Arch::thread() / kQueryLanes * kOwnQueries + own;
  }
  static LONGWAVE_DEVICE int key_in_block(int i) { return 2 * place() + i % 2; }
  static LONGWAVE_DEVICE int feature(int i) { return place() * kLaneFeatures + rank(i); }
  static LONGWAVE_DEVICE Weights to_weights(const Scores& scores) { return scores; }

  template <class Op>
  static LONGWAVE_DEVICE float across_query(float x, Op op) {
    if (kDpp) return wave::reduce<Arch, kQueryLanes>(x, op);
#pragma unroll
    for (int step = 1; step < kQueryLanes; step *= 2) {
      const int other =
          __builtin_amdgcn_ds_bpermute((Arch::lane() ^ step) * 4, wave::bit_cast<int>(x));
      x = op(x, wave::bit_cast<float>(other));
    }
    return x;
  }

  template <class ForEachTile, class Body>
  static LONGWAVE_DEVICE void run(Shared& shared, const wave::HeadTensor& queries,
                                  const wave::HeadTensor& keys, const wave::HeadTensor& values,
                                  ForEachTile for_each_tile, Body body) {
    DotCore core{shared, Stream(shared.ring, keys, values)};
    for_each_tile([&](const auto& tile) {
      core.stream_.open(tile.keys);
      core.load_queries(queries, tile.queries);
      body(core, tile);
    });
  }

  LONGWAVE_DEVICE void start_scores(Scores& scores) {
    const Half* keys = stream_.take_keys();
    scores = {};
    for (int chunk = 0; chunk < kHeadDim / wave::kChunkValues; ++chunk) {
#pragma unroll
      for (int i = 0; i < 2 * kOwnQueries; ++i) {
        const int key = key_in_block(i);
        const auto a =
            *reinterpret_cast<const Halves*>(keys + key * kHeadDim + wave::swizzled(key, chunk));
        const Halves b = shared_.queries[query_in_tile(own_query(i))][chunk];
#pragma unroll
        for (int j = 0; j < wave::kChunkValues; ++j)
          scores.at[i] += float{a.at[j]} * float{b.at[j]};
      }
    }
  }

  /// The lanes now split the features, so the weights change hands through LDS.
  LONGWAVE_DEVICE void start_values(Output& output, const Weights& weights, int count) {
#pragma unroll
    for (int own = 0; own < kOwnQueries; ++own) {
      shared_.weights[query_in_tile(own)][place()] = {
          {weights.at[2 * own], weights.at[2 * own + 1]}};
    }
    const Half* values = stream_.take_values();
    if (count <= 0) return;
    const int first = place() * kLaneFeatures;
#pragma unroll 4
    for (int key = 0; key < kKeys; ++key) {
      const auto row = *reinterpret_cast<const wave::Vec<Half, kLaneFeatures>*>(
          values + key * kHeadDim + wave::swizzled(key, first / wave::kChunkValues) +
          first % wave::kChunkValues);
#pragma unroll
      for (int i = 0; i < kLaneFeatures * kOwnQueries; ++i) {
        output.at[i] += shared_.weights[query_in_tile(own_query(i))][key / 2].at[key % 2] *
                        float{row.at[rank(i)]};
      }
    }
  }

  LONGWAVE_DEVICE void begin_tile() const {}
  template <bool kValuesStarted>
  LONGWAVE_DEVICE void finish_scores(Scores& /*scores*/) const {}
  LONGWAVE_DEVICE void finish_values(Output& /*output*/) const {}
  LONGWAVE_DEVICE void end_scores() const {}

 private:
  LONGWAVE_DEVICE DotCore(Shared& shared, const Stream& stream)
      : shared_(shared), stream_(stream) {}

  static LONGWAVE_DEVICE int place() { return Arch::thread() % kQueryLanes; }
  static constexpr LONGWAVE_DEVICE int rank(int i) { return i / (2 * kOwnQueries) * 2 + i % 2; }

  LONGWAVE_DEVICE void load_queries(const wave::HeadTensor& source, const wave::TokenRange& range) {
    if (place() >= kHeadDim / wave::kChunkValues) return;
#pragma unroll
    for (int own = 0; own < kOwnQueries; ++own) {
      const int token = range.first + wave::min(query_in_tile(own), range.count - 1);
      const Half* query = static_cast<const Half*>(source.data) +
                          range.outer * source.outer_stride + token * source.token_stride +
                          range.head * source.head_stride;
      shared_.queries[query_in_tile(own)][place()] =
          Arch::global(reinterpret_cast<const Halves*>(query))[place()];
    }
  }

  Shared& shared_;
  Stream stream_;
};

}  // namespace longwave::bench
