// AMD CDNA: flash attention's two GEMMs on MFMA.
#pragma once

#include <cstdint>

#include "abi/heads.hpp"
#include "abi/tile.hpp"
#include "kernels/arch/head_stream.hpp"
#include "kernels/arch/lds_stream.hpp"
#include "longwave/wave/arch/cdna.hpp"

namespace longwave::wave {

/// The contract is WgmmaAttention's. Both GEMMs are transposed: keys x queries, then
/// features x queries. A lane then holds its scores just where the second GEMM wants its
/// weights, so they never pass through LDS, and a query's softmax takes two moves between lanes.
template <class Value, int kHeadDim, int kKeyParts = 1,
          class Stream = HeadStream<LdsWorkgroup, Value, kHeadDim, kKeyParts>>
class MfmaAttention : Cdna {
  static constexpr int kSide = 16;  // of the matrix instruction
  using Fragment = Vec<uint32_t, 2>;

 public:
  static constexpr int kOwnQueries = 2;
  static constexpr int kQueries = LdsWorkgroup::kWaves * kOwnQueries * kSide;
  static constexpr int kKeys = Stream::kTokens;
  static constexpr int kLaunchThreads = LdsWorkgroup::kThreads;

  using Shared = typename Stream::Ring;
  struct Scores {
    float at[kOwnQueries * kKeys / 4];
  };
  struct Output {
    float at[kOwnQueries * kHeadDim / 4];
  };
  struct Weights {
    Fragment strips[kOwnQueries][kKeys / kSide];
  };

  static constexpr LONGWAVE_DEVICE int own_query(int i) { return i / 2 % kOwnQueries; }
  static LONGWAVE_DEVICE int query_in_tile(int own) {
    return (wave() * kOwnQueries + own) * kSide + lane() % kSide;
  }
  static LONGWAVE_DEVICE int key_in_block(int i) {
    return rank(i) / 4 * kSide + 4 * quarter() + rank(i) % 4;
  }
  static LONGWAVE_DEVICE int feature(int i) { return quarter() * (kHeadDim / 4) + rank(i); }

  template <class Op>
  static LONGWAVE_DEVICE float across_query(float x, Op op) {
    x = op(x, shuffle_xor(x, kSide));
    return op(x, shuffle_xor(x, 2 * kSide));
  }

  static LONGWAVE_DEVICE Weights to_weights(const Scores& scores) {
    Weights weights;
#pragma unroll
    for (int i = 0; i < kOwnQueries * kKeys / 4; i += 2) {
      weights.strips[own_query(i)][rank(i) / 4].at[rank(i) / 2 % 2] =
          pack(Value{}, scores.at[i], scores.at[i + 1]);
    }
    return weights;
  }

  template <class ForEachTile, class Body>
  static LONGWAVE_DEVICE void run(Shared& shared, const HeadTensor& queries, const HeadTensor& keys,
                                  const HeadTensor& values, ForEachTile for_each_tile, Body body) {
    MfmaAttention core(Stream(shared, keys, values));
    for_each_tile([&](const auto& tile) {
      core.stream_.open(tile.keys);
      core.load_queries(reread(queries), reread(keys).heads, tile.queries);
      body(core, tile);
    });
  }

  template <class RowsOf, class ForEachTile, class Body>
  static LONGWAVE_DEVICE void run_on_rows(Shared& shared, const HeadTensor& queries, int kv_heads,
                                          RowsOf rows_of, ForEachTile for_each_tile, Body body) {
    for_each_tile([&](const auto& tile) {
      using Rows = RowStream<LdsWorkgroup, Value, kHeadDim, kKeyParts, decltype(rows_of(tile))>;
      MfmaAttention<Value, kHeadDim, kKeyParts, Rows> core(
          Rows(shared, rows_of(tile), tile.keys.count));
      core.load_queries(reread(queries), kv_heads, tile.queries);
      body(core, tile);
    });
  }

  LONGWAVE_DEVICE void start_scores(Scores& scores) {
    scores = {};
    add_scores<0>(scores);
    if constexpr (kKeyParts > 1) add_scores<1>(scores);
  }

  /// A lane reads kLaneFeatures adjacent features of four keys, and turns that patch over in its
  /// registers. Instruction j then takes feature j of every lane.
  LONGWAVE_DEVICE void start_values(Output& output, const Weights& weights, int count) {
    const Value* values = stream_.take_values();
    if (count <= 0) return;
    constexpr int kRun = kLaneFeatures < kChunkValues ? kLaneFeatures : kChunkValues;
#pragma unroll
    for (int run = 0; run < kLaneFeatures; run += kRun) {
      const int first = lane() % kSide * kLaneFeatures + run;
#pragma unroll
      for (int strip = 0; strip < kKeys / kSide; ++strip) {
        Vec<uint32_t, kRun / 2> patch[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int key = strip * kSide + 4 * quarter() + i;
          patch[i] = *reinterpret_cast<const Vec<uint32_t, kRun / 2>*>(
              values + key * kHeadDim + swizzled(key, first / kChunkValues) + first % kChunkValues);
        }
#pragma unroll
        for (int j = 0; j < kRun; ++j) {
          const uint32_t bytes = j % 2 == 0 ? 0x05040100 : 0x07060302;
          const Fragment column{
              {__builtin_amdgcn_perm(patch[1].at[j / 2], patch[0].at[j / 2], bytes),
               __builtin_amdgcn_perm(patch[3].at[j / 2], patch[2].at[j / 2], bytes)}};
#pragma unroll
          for (int own = 0; own < kOwnQueries; ++own) {
            mfma(output, own, run + j, kLaneFeatures, column, weights.strips[own][strip]);
          }
        }
      }
    }
  }

  /// The hardware runs a matrix instruction beside later work until its result is needed, so these
  /// have nothing to wait for.
  LONGWAVE_DEVICE void begin_tile() const {}
  template <bool kValuesStarted>
  LONGWAVE_DEVICE void finish_scores(Scores& /*scores*/) const {}
  LONGWAVE_DEVICE void finish_values(Output& /*output*/) const {}
  LONGWAVE_DEVICE void end_scores() const {}

 private:
  static constexpr int kLaneChunks = kHeadDim / (4 * kChunkValues);
  static constexpr int kLaneFeatures = kHeadDim / kSide;
  using Halves = Vec<Fragment, 2>;

  template <class, int, int, class>
  friend class MfmaAttention;

  LONGWAVE_DEVICE explicit MfmaAttention(const Stream& stream) : stream_(stream) {}

  static LONGWAVE_DEVICE int quarter() { return lane() / kSide; }

  /// Value i of a thread is the rank(i)-th of its query, and back.
  static constexpr LONGWAVE_DEVICE int rank(int i) { return i / (2 * kOwnQueries) * 2 + i % 2; }
  static constexpr LONGWAVE_DEVICE int index(int own, int rank) {
    return (rank / 2 * kOwnQueries + own) * 2 + rank % 2;
  }

  LONGWAVE_DEVICE void load_queries(const HeadTensor& source, int kv_heads,
                                    const TokenRange& range) {
#pragma unroll
    for (int own = 0; own < kOwnQueries; ++own) {
      const int token = range.first + wave::min(query_in_tile(own), range.count - 1);
      const Value* query = static_cast<const Value*>(source.data) +
                           range.outer * source.outer_stride + token * source.token_stride;
#pragma unroll
      for (int i = 0; i < kKeyParts * kLaneChunks; ++i) {
        const int head = query_part(source, kv_heads, range.head, i / kLaneChunks);
        queries_[own][i] = global(reinterpret_cast<const Halves*>(
            query + head * source.head_stride))[quarter() + i % kLaneChunks * 4];
      }
    }
  }

  /// A sum may take its terms in any order, so a lane's two fragments come from one chunk.
  template <int kPart>
  LONGWAVE_DEVICE void add_scores(Scores& scores) {
    const Value* keys = stream_.take_keys(kPart);
#pragma unroll
    for (int i = 0; i < kLaneChunks; ++i) {
#pragma unroll
      for (int strip = 0; strip < kKeys / kSide; ++strip) {
        const int key = strip * kSide + lane() % kSide;
        const Halves halves = *reinterpret_cast<const Halves*>(keys + key * kHeadDim +
                                                               swizzled(key, quarter() + i * 4));
#pragma unroll
        for (int step = 0; step < 2 * kOwnQueries; ++step) {
          const int own = step % kOwnQueries;
          const int half = step / kOwnQueries;
          mfma(scores, own, 4 * strip, 1, halves.at[half],
               queries_[own][kPart * kLaneChunks + i].at[half]);
        }
      }
    }
  }

  /// Adds a x b to a query's values of ranks first, first + step and so on.
  template <class Sums>
  static LONGWAVE_DEVICE void mfma(Sums& sums, int own, int first, int step, Fragment a,
                                   Fragment b) {
    using Floats = float __attribute__((ext_vector_type(4)));
    Floats c;
#pragma unroll
    for (int i = 0; i < 4; ++i) c[i] = sums.at[index(own, first + i * step)];
    if constexpr (__is_same(Value, F16)) {
      using Halfs = _Float16 __attribute__((ext_vector_type(4)));
      c = __builtin_amdgcn_mfma_f32_16x16x16f16(bit_cast<Halfs>(a), bit_cast<Halfs>(b), c, 0, 0, 0);
    } else {
      using Shorts = short __attribute__((ext_vector_type(4)));
      c = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(bit_cast<Shorts>(a), bit_cast<Shorts>(b), c, 0,
                                                    0, 0);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) sums.at[index(own, first + i * step)] = c[i];
  }

  Stream stream_;
  Halves queries_[kOwnQueries][kKeyParts * kLaneChunks];
};

}  // namespace longwave::wave
