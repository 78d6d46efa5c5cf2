// NVIDIA Hopper: flash attention's two GEMMs on wgmma, and the bulk copies that feed them.
#pragma once

#include <cstdint>

#include "abi/heads.hpp"
#include "abi/tile.hpp"
#include "kernels/arch/query_lanes.hpp"
#include "longwave/wave/arch/hopper_wgmma.hpp"
#include "longwave/wave/arch/nvidia.hpp"
#include "longwave/wave/arch/nvidia_barrier.hpp"

namespace longwave::wave {

/// A workgroup's engine for a tile of kQueries queries against blocks of kBlockKeys keys. `Value`
/// is Bf16 or F16. Every computing thread makes each call, and for each tile they come in this
/// order:
///
///   begin_tile;  start_scores, finish_scores<false>;
///   then for each further block:  start_scores, start_values, finish_scores<true>, finish_values;
///   end_scores;  start_values, finish_values.
///
/// Blocks go from the last to the first. What lies between a start and its finish overlaps it.
/// With one of its two halves, a workgroup suits problems too small to fill the device.
/// Its blocks of keys leave registers for the output.
template <class Value, int kHeadDim, int kHalves = 2, int kBlockKeys = (kHeadDim <= 128 ? 128 : 64)>
class WgmmaAttention : public QueryLanes<Value, kBlockKeys, kHeadDim> {
  using Lanes = QueryLanes<Value, kBlockKeys, kHeadDim>;
  using Lanes::kWaveSize, Lanes::lane, Lanes::thread, Lanes::wave;

 public:
  using typename Lanes::Output, typename Lanes::Scores, typename Lanes::Weights;
  static constexpr int kQueries = kHalves * wgmma::kRows;
  static constexpr int kThreads = kHalves * wgmma::kThreads;
  static constexpr int kLaunchThreads = kThreads + wgmma::kThreads;
  static constexpr bool kTakesTensorMaps = true;

 private:
  static constexpr int kBlocks = kHeadDim / kBlockCols;
  static constexpr int kSlots = kHeadDim <= 128 ? 6 : 5;

  template <int kTokens>
  struct alignas(16) TileOf {
    Value blocks[kBlocks][kTokens][kBlockCols];
  };
  using Tile = TileOf<kBlockKeys>;

 public:
  /// Must start on a multiple of 1,024 bytes.
  struct Shared {
    Tile ring[kSlots];
    TileOf<kQueries> queries;
    Mbarrier landed[kSlots], released[kSlots];
    Mbarrier queries_landed, queries_released;
  };

  /// Every launched thread calls this once. `for_each_tile(visit)` calls `visit(tile)` for each of
  /// the workgroup's tiles, which have TokenRanges `queries` and `keys`, neither empty. Those
  /// threads that compute get `body(core, tile)` for each.
  template <class ForEachTile, class Body>
  static LONGWAVE_DEVICE void run(Shared& shared, const HeadTensor& queries, const HeadTensor& keys,
                                  const HeadTensor& values, ForEachTile for_each_tile, Body body) {
    if (thread() == kThreads) {
      asm volatile(
          "prefetch.tensormap [%0]; prefetch.tensormap [%1]; prefetch.tensormap [%2];" ::"l"(
              keys.tensor_map),
          "l"(queries.tensor_map), "l"(values.tensor_map));
    }
    run_roles<1, 40>(shared, for_each_tile, body, [&](WgmmaAttention& core) {
      if (lane() != 0) return;
      // One thread cannot look pages up and start their copies as fast as they are used.
      const auto owns = [](int slot) { return slot % kFillingWaves == wave() % wgmma::kWaves; };
      for_each_tile([&](const auto& tile) {
        core.produce(queries, tile, owns, [&](Tile& target, Mbarrier& landed, int part, int first) {
          copy(target, landed, part == 0 ? keys : values, tile.keys, first);
        });
      });
    });
  }

  /// The same for keys and values that no copy can fetch. `rows_of(tile)(part, token, take)` calls
  /// `take(chunk, values)` for each Chunk of one key (part 0) or value.
  template <class RowsOf, class ForEachTile, class Body>
  static LONGWAVE_DEVICE void run_on_rows(Shared& shared, const HeadTensor& queries,
                                          int /*kv_heads*/, RowsOf rows_of,
                                          ForEachTile for_each_tile, Body body) {
    static_assert(kBlockKeys <= wgmma::kThreads, "a producing thread has at most one row");
    run_roles<wgmma::kWaves, 88>(shared, for_each_tile, body, [&](WgmmaAttention& core) {
      const int row = thread() - kThreads;
      const auto owns = [](int /*slot*/) { return true; };
      for_each_tile([&](const auto& tile) {
        const auto rows = rows_of(tile);
        core.produce(queries, tile, owns, [&](Tile& target, Mbarrier& landed, int part, int first) {
          if (row < kBlockKeys && first + row < tile.keys.count) {
            rows(part, first + row, [&](int chunk, const Chunk& values) {
              *reinterpret_cast<Chunk*>(target.blocks[chunk >> 3][row] + swizzled(row, chunk & 7)) =
                  values;
            });
          }
          asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
          landed.arrive_as_wave();
        });
      });
    });
  }

  LONGWAVE_DEVICE void begin_tile() {
    shared_.queries_landed.wait(tile_parity_);
    tile_parity_ ^= 1;
  }

  /// The halves of the workgroup take turns to start their GEMMs, so that one's softmax runs
  /// under the other's.
  LONGWAVE_DEVICE void start_scores(Scores& scores) {
    keys_slot_ = acquire();
    const wgmma::Descriptor queries(shared_.queries.blocks[0][half_ * wgmma::kRows]);
    const wgmma::Descriptor keys(&shared_.ring[keys_slot_]);
    await_turn();
    wgmma::fence();
#pragma unroll
    for (int col = 0; col < kHeadDim; col += wgmma::kDepth) {
      const auto at = [&](int tokens) {
        return col / kBlockCols * tokens * kBlockCols + col % kBlockCols;
      };
      wgmma::multiply(Value{}, scores, queries.advanced(at(kQueries)),
                      keys.advanced(at(kBlockKeys)), col > 0);
    }
    wgmma::commit();
  }

  /// Adds weights x values of the block before the latest scores', or after end_scores() of that
  /// block itself. Only its first `count` values need be finite.
  LONGWAVE_DEVICE void start_values(Output& output, const Weights& weights, int count) {
    values_slot_ = acquire();
    Tile& tile = shared_.ring[values_slot_];
    if (count < kBlockKeys) clear_from(tile, count);
    const wgmma::Descriptor values(&tile, sizeof(tile.blocks[0]));
    wgmma::pin(output);
    wgmma::fence();
#pragma unroll
    for (int step = 0; step < kBlockKeys / wgmma::kDepth; ++step) {
      wgmma::multiply(Value{}, output, weights.steps[step],
                      values.advanced(step * wgmma::kDepth * kBlockCols), true);
    }
    wgmma::commit();
  }

  template <bool kValuesStarted>
  LONGWAVE_DEVICE void finish_scores(Scores& scores) {
    pass_turn();
    wgmma::wait<kValuesStarted ? 1 : 0>();
    wgmma::pin(scores);
    shared_.released[keys_slot_].arrive_as_wave();
  }

  LONGWAVE_DEVICE void finish_values(Output& output) {
    wgmma::wait<0>();
    wgmma::pin(output);
    shared_.released[values_slot_].arrive_as_wave();
  }

  LONGWAVE_DEVICE void end_scores() { shared_.queries_released.arrive_as_wave(); }

 private:
  // Of the four feeding waves, the last fetches the queries.
  static constexpr int kFillingWaves = wgmma::kWaves - 1;
  static constexpr int kQueriesThread = kThreads + kFillingWaves * kWaveSize;
  // Named barriers, one for each half.
  static constexpr int kTurnBarriers = 1;
  static constexpr int kHalfBarriers = 3;

  LONGWAVE_DEVICE explicit WgmmaAttention(Shared& shared) : shared_(shared) {}

  LONGWAVE_DEVICE void await_turn() const {
    if (kHalves == 1) return;
    asm volatile("bar.sync %0, %1;" ::"r"(kTurnBarriers + half_), "n"(kThreads) : "memory");
  }
  LONGWAVE_DEVICE void pass_turn() const {
    if (kHalves == 1) return;
    asm volatile("bar.arrive %0, %1;" ::"r"(kTurnBarriers + 1 - half_), "n"(kThreads) : "memory");
  }

  LONGWAVE_DEVICE int acquire() {
    const int slot = next_.slot;
    shared_.landed[slot].wait(next_.parity);
    next_.advance();
    return slot;
  }

  /// A weight of zero would not cancel a NaN that lies past a sequence's end. Each half clears all
  /// that it will read.
  LONGWAVE_DEVICE void clear_from(Tile& tile, int first_row) const {
    constexpr int kRowChunks = kBlockCols / kChunkValues;
#pragma unroll 1
    for (int i = first_row * kRowChunks + thread() % wgmma::kThreads; i < kBlockKeys * kRowChunks;
         i += wgmma::kThreads) {
#pragma unroll
      for (auto& block : tile.blocks) reinterpret_cast<Chunk*>(block)[i] = {};
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    asm volatile("bar.sync %0, %1;" ::"r"(kHalfBarriers + half_), "n"(wgmma::kThreads) : "memory");
  }

  /// `producer(core)` runs in the last four waves, which give all but kProducerRegisters of each
  /// thread's to the others. A tile of the ring has landed after kArrivals.
  template <int kArrivals, int kProducerRegisters, class ForEachTile, class Body, class Producer>
  static LONGWAVE_DEVICE void run_roles(Shared& shared, ForEachTile for_each_tile, Body body,
                                        Producer producer) {
    constexpr int kLaunchRegisters = 168;
    if (thread() < kSlots) {
      shared.landed[thread()].init(kArrivals);
      shared.released[thread()].init(kThreads / kWaveSize);
    } else if (thread() == kSlots) {
      shared.queries_landed.init(1);
      shared.queries_released.init(kThreads / kWaveSize);
    }
    __syncthreads();
    // Where the launch allows it, all up to here has overlapped the kernel before.
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
    WgmmaAttention core(shared);
    if (core.half_ < kHalves) {
      if (kHalves == 2)
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(
            (3 * kLaunchRegisters - kProducerRegisters) / 2));
      if (core.half_ == 1) core.pass_turn();
      for_each_tile([&](const auto& tile) { body(core, tile); });
    } else {
      if (kHalves == 2)
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProducerRegisters));
      producer(core);
    }
  }

  /// Keys run one block ahead of values. `fill(target, landed, part, first_token)` fills one tile,
  /// in a slot that this thread `owns`.
  template <class AnyTile, class Owns, class Fill>
  LONGWAVE_DEVICE void produce(const HeadTensor& queries, const AnyTile& tile, Owns owns,
                               Fill fill) {
    const int blocks = (tile.keys.count - 1) / kBlockKeys + 1;
#pragma unroll 1
    for (int i = 0; i < 2 * blocks; ++i) {
      const int part = i == 2 * blocks - 1 || (i > 0 && i % 2 == 0) ? 1 : 0;
      const int done = part == 0 ? (i + 1) / 2 : (i - 1) / 2;
      if (const int slot = next_.slot; owns(slot)) {
        shared_.released[slot].wait(next_.parity ^ 1);
        fill(shared_.ring[slot], shared_.landed[slot], part, (blocks - 1 - done) * kBlockKeys);
      }
      next_.advance();
      if (i > 0 || thread() != kQueriesThread) continue;
      tile_parity_ ^= 1;
      shared_.queries_released.wait(tile_parity_);
      copy(shared_.queries, shared_.queries_landed, queries, tile.queries, 0);
    }
  }

  template <int kTokens>
  static LONGWAVE_DEVICE void copy(TileOf<kTokens>& tile, Mbarrier& landed,
                                   const HeadTensor& source, const TokenRange& range, int first) {
    const int runs = (wave::min(kTokens, range.count - first) - 1) / source.run_tokens + 1;
    landed.arrive_expecting(runs * source.run_tokens * kHeadDim * static_cast<int>(sizeof(Value)));
#pragma unroll 1
    for (int run = 0; run < runs; ++run) {
      const int row = run * source.run_tokens;
      const bool paged = range.pages != nullptr;
      const int outer =
          paged ? Nvidia::global(range.pages)[(first + row) / source.tokens] : range.outer;
      const int token = paged ? (first + row) % source.tokens : range.first + first + row;
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        asm volatile(
            "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
            " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(
                Nvidia::shared_address(tile.blocks[block][row])),
            "l"(source.tensor_map), "r"(block * kBlockCols), "r"(token), "r"(range.head),
            "r"(outer), "r"(landed.address())
            : "memory");
      }
    }
  }

  Shared& shared_;
  // Read from one lane, which tells the compiler that a wave does not diverge on it.
  int half_ = __shfl_sync(~0U, thread() / wgmma::kThreads, 0);
  RingPlace<kSlots> next_;
  int keys_slot_ = 0;
  int values_slot_ = 0;
  uint32_t tile_parity_ = 0;
};

}  // namespace longwave::wave
