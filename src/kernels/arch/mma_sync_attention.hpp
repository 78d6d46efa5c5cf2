// NVIDIA, from sm_80 on: flash attention's two GEMMs on mma.sync.
#pragma once

#include <cstdint>

#include "kernels/arch/head_stream.hpp"
#include "kernels/arch/lane_load.hpp"
#include "kernels/arch/mma_sync_gemm.hpp"
#include "kernels/arch/query_lanes.hpp"

namespace longwave::wave {

/// A HeadStream's Workgroup.
template <int kWaveCount, int kBlockValues>
struct LoadingWaves : Nvidia {
  static constexpr int kWaves = kWaveCount;
  static constexpr int kTileValues = kBlockValues;

  static LONGWAVE_DEVICE void barrier() { __syncthreads(); }

  /// The contract is LdsLoad's. A wave's share of a block is one group.
  struct Load {
    static constexpr int kGroupBytes = kTileValues / kWaves * sizeof(Bf16);

    template <int kBytes, class OffsetOf>
    static LONGWAVE_DEVICE void start(void* target, const void* base, OffsetOf offset_of) {
      static_assert(kBytes == kGroupBytes && kBytes % LaneLoad::kWaveBytes == 0);
#pragma unroll
      for (int first = 0; first < kBytes; first += LaneLoad::kWaveBytes) {
        const uint32_t at = first + lane() * sizeof(Chunk);
        LaneLoad::chunk_if(true, shared_address(target) + at,
                           static_cast<const std::byte*>(base) + offset_of(at));
      }
      LaneLoad::commit();
    }

    template <int kBytes>
    static LONGWAVE_DEVICE void await_all_but() {
      LaneLoad::wait<kBytes / kGroupBytes>();
    }
  };
};

/// The contract is WgmmaAttention's. Queries stay in shared memory, since the output takes most of
/// the registers.
template <class Value, int kHeadDim, int kKeyParts, int kWaves, int kBlockKeys,
          class Stream =
              HeadStream<LoadingWaves<kWaves, kBlockKeys * kHeadDim>, Value, kHeadDim, kKeyParts>>
class MmaSyncAttention : public QueryLanes<Value, kBlockKeys, kHeadDim> {
  using Lanes = QueryLanes<Value, kBlockKeys, kHeadDim>;
  using Waves = LoadingWaves<kWaves, kBlockKeys * kHeadDim>;
  static constexpr int kSide = 16;  // of the matrix instruction

 public:
  using typename Lanes::Output, typename Lanes::Scores, typename Lanes::Weights;
  static constexpr int kQueries = kWaves * kSide;
  static constexpr int kLaunchThreads = kWaves * Nvidia::kWaveSize;
  static constexpr bool kTakesTensorMaps = false;

  using WaveQueries = Value[kKeyParts][kSide * kHeadDim];
  struct Shared {
    typename Stream::Ring ring;
    WaveQueries queries[kWaves];
  };

  template <class ForEachTile, class Body>
  static LONGWAVE_DEVICE void run(Shared& shared, const HeadTensor& queries, const HeadTensor& keys,
                                  const HeadTensor& values, ForEachTile for_each_tile, Body body) {
    Nvidia::await_earlier_kernel();
    MmaSyncAttention core(Stream(shared.ring, keys, values), shared.queries[Nvidia::wave()]);
    for_each_tile([&](const auto& tile) {
      core.stream_.open(tile.keys);
      core.load_queries(queries, keys.heads, tile.queries);
      body(core, tile);
    });
  }

  template <class RowsOf, class ForEachTile, class Body>
  static LONGWAVE_DEVICE void run_on_rows(Shared& shared, const HeadTensor& queries, int kv_heads,
                                          RowsOf rows_of, ForEachTile for_each_tile, Body body) {
    Nvidia::await_earlier_kernel();
    for_each_tile([&](const auto& tile) {
      using Rows = RowStream<Waves, Value, kHeadDim, kKeyParts, decltype(rows_of(tile))>;
      MmaSyncAttention<Value, kHeadDim, kKeyParts, kWaves, kBlockKeys, Rows> core(
          Rows(shared.ring, rows_of(tile), tile.keys.count), shared.queries[Nvidia::wave()]);
      core.load_queries(queries, kv_heads, tile.queries);
      body(core, tile);
    });
  }

  LONGWAVE_DEVICE void start_scores(Scores& scores) {
    const int lane = Nvidia::lane();
    scores = {};
#pragma unroll
    for (int part = 0; part < kKeyParts; ++part) {
      const uint32_t keys =
          line_of(stream_.take_keys(part), lane % 8 + lane / 16 * 8, lane / 8 % 2);
      const uint32_t queries = line_of(queries_[part], lane % 16, lane / 16);
#pragma unroll
      for (int feature = 0; feature < kHeadDim; feature += kSide) {
        const Chunk a = read(queries, 0, feature);
#pragma unroll
        for (int key = 0; key < kBlockKeys; key += kSide)
          multiply(scores.at + key / 2, a, read(keys, key, feature));
      }
    }
  }

  LONGWAVE_DEVICE void start_values(Output& output, const Weights& weights, int count) {
    const uint32_t values =
        line_of(stream_.take_values(), Nvidia::lane() % 16, Nvidia::lane() / 16);
    if (count <= 0) return;
#pragma unroll
    for (int key = 0; key < kBlockKeys; key += kSide) {
#pragma unroll
      for (int feature = 0; feature < kHeadDim; feature += kSide)
        multiply(output.at + feature / 2, weights.steps[key / kSide],
                 read<true>(values, key, feature));
    }
  }

  LONGWAVE_DEVICE void begin_tile() const {}
  template <bool kValuesStarted>
  LONGWAVE_DEVICE void finish_scores(Scores& /*scores*/) const {}
  LONGWAVE_DEVICE void finish_values(Output& /*output*/) const {}
  LONGWAVE_DEVICE void end_scores() const {}

 private:
  template <class, int, int, int, int, class>
  friend class MmaSyncAttention;

  LONGWAVE_DEVICE MmaSyncAttention(const Stream& stream, WaveQueries& queries)
      : stream_(stream), queries_(queries) {}

  /// What this lane names to ldmatrix, in a block's first square.
  static LONGWAVE_DEVICE uint32_t line_of(const Value* block, int row, int chunk) {
    return Nvidia::shared_address(block + row * kHeadDim + swizzled(row, chunk));
  }

  template <bool kTransposed = false>
  static LONGWAVE_DEVICE Chunk read(uint32_t line, int row, int feature) {
    const int turned = feature % kBlockCols;
    return MmaSyncGemm::load_matrices<kTransposed>(
        (line ^ turned * sizeof(Value)) + (row * kHeadDim + feature - turned) * sizeof(Value));
  }

  static LONGWAVE_DEVICE void multiply(float* sums, const Chunk& a, const Chunk& b) {
    MmaSyncGemm::mma<Value>(sums, a, b.at[0], b.at[1]);
    MmaSyncGemm::mma<Value>(sums + 4, a, b.at[2], b.at[3]);
  }

  /// Each wave takes its own. The stream's next barrier publishes them.
  LONGWAVE_DEVICE void load_queries(const HeadTensor& source, int kv_heads,
                                    const TokenRange& range) {
    constexpr int kRowChunks = kHeadDim / kChunkValues;
    Nvidia::sync_lanes();
#pragma unroll
    for (int part = 0; part < kKeyParts; ++part) {
      const Value* head = static_cast<const Value*>(source.data) +
                          range.outer * source.outer_stride +
                          query_part(source, kv_heads, range.head, part) * source.head_stride;
#pragma unroll 4
      for (int first = 0; first < kSide * kRowChunks; first += Nvidia::kWaveSize) {
        const int row = (first + Nvidia::lane()) / kRowChunks;
        const int chunk = (first + Nvidia::lane()) % kRowChunks;
        const int token = range.first + wave::min(Nvidia::wave() * kSide + row, range.count - 1);
        *reinterpret_cast<Chunk*>(queries_[part] + row * kHeadDim + swizzled(row, chunk)) =
            Nvidia::global(
                reinterpret_cast<const Chunk*>(head + token * source.token_stride))[chunk];
      }
    }
  }

  Stream stream_;
  WaveQueries& queries_;
};

}  // namespace longwave::wave
