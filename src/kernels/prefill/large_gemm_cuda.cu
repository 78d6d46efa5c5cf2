// The weights are the matrix instruction's operand in registers, so any format is widened on
// its way from shared memory, and the input is its other. Each workgroup of a pair fetches half
// of the input's tile for both, without which the L2 could not keep up.
#include <array>
#include <type_traits>

#include "kernels/gemm/epilogue.hpp"
#include "kernels/prefill/large_gemm_cuda.hpp"

namespace longwave::kernels {
namespace {

namespace wgmma = wave::wgmma;

constexpr int kOutputs = HopperGemmLaunch::kOutputs;
constexpr int kPair = HopperGemmLaunch::kPair;
constexpr int kStrips = Workgroup::kWaves;
static_assert(kStrips == HopperGemmLaunch::kWaves);

template <WeightFormat kFormat, int kRows>
struct Stages {
  static constexpr int kStripBytes =
      BlockFormat{kFormat, ScaleSpan::kHalfRow}.bytes();  ///< At most.
  static constexpr int kCount =
      Workgroup::kSharedBytes / (kRows * kBlockCols * sizeof(Bf16) + kStrips * kStripBytes + 16);
  Bf16 inputs[kCount][kRows * kBlockCols];
  alignas(128) std::byte weights[kCount][kStrips * kStripBytes];
  wave::Mbarrier landed[kCount];
  wave::Mbarrier released[kCount];  ///< By the waves of both workgroups.
};

LONGWAVE_DEVICE int place_in_pair() { return Arch::workgroup() % kPair; }

LONGWAVE_DEVICE void meet_pair() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/// What a workgroup sums in one go.
struct Term {
  enum Part : int { kWhole, kFirst, kSecond, kShared };

  int tile;
  int first_row;
  int end_row;  ///< It may be past the tile's.
  int first_output;
  int first_weight_row;
  int split;  ///< From the launch's first.
  int first_block;
  int block_stride;
  int blocks;
  Part part;
};

/// Rows vary first, so that weights are read from memory once.
/// An expert has few tiles of rows, so there outputs do, and the input is read once.
template <int kRows, bool kGrouped, class Visit>
LONGWAVE_DEVICE void for_each_term(const HopperGemmLaunch& launch, Visit visit) {
  const int cols = launch.input.cols;
  const int row_tiles = ceil_div(launch.input.rows, kRows);
  const int output_tiles = ceil_div(launch.outputs, kPair * kOutputs);
  const int items =
      kGrouped ? *launch.groups.count * output_tiles : 2 * launch.tiles - launch.whole_tiles;
  int second = 0;
#pragma unroll 1
  for (int item = Arch::workgroup() / kPair; item < items;) {
    const int shared = kGrouped ? -1 : item - launch.whole_tiles;
    Term term;
    term.tile = shared < 0 ? item : launch.whole_tiles + shared / 2;
    const ExpertTile rows = kGrouped
                                ? launch.groups.tiles[item / output_tiles]
                                : ExpertTile{0, term.tile % row_tiles * kRows, launch.input.rows};
    const int output_tile = (kGrouped ? item : term.tile / row_tiles) % output_tiles;
    term.first_row = rows.first_row;
    term.end_row = rows.end_row;
    term.first_output = (output_tile * kPair + place_in_pair()) * kOutputs;
    term.first_weight_row = rows.expert * launch.outputs + term.first_output;
    term.split = kGrouped ? 0 : term.tile / row_tiles / output_tiles;
    const int split = launch.first_split + term.split;
    const int begin = first_col(cols, split, launch.splits) / kBlockCols;
    const int blocks =
        wave::min(cols, first_col(cols, split + 1, launch.splits)) / kBlockCols - begin;
    const bool halves = shared >= 0 || (launch.two_terms && blocks > 1);
    const int odd = shared >= 0 ? shared % 2 : second;
    term.first_block = begin + odd;
    term.block_stride = halves ? 2 : 1;
    term.blocks = halves ? (blocks + 1 - odd) / 2 : blocks;
    term.part = shared >= 0 ? Term::kShared
                : !halves   ? Term::kWhole
                : odd == 0  ? Term::kFirst
                            : Term::kSecond;
    visit(term);
    second = term.part == Term::kFirst ? 1 : 0;
    if (second == 0) item += gridDim.x / kPair;
  }
}

/// Weights are the first to leave the L2. Otherwise they push out what the last kernel wrote, which
/// costs a small step a tenth of its time.
template <WeightFormat kFormat>
LONGWAVE_DEVICE void request_weights(const wave::Matrix& weights, int block_bytes, int first_output,
                                     int block, uint32_t target, uint32_t landed) {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  if constexpr (kFormat != WeightFormat::kBf16) {
    const int block_words = block_bytes / sizeof(uint64_t);
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(target),
        "l"(weights.tensor_map), "r"(block * block_words), "r"(first_output / wave::kBlockRows),
        "r"(landed), "l"(policy)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".L2::cache_hint [%0], [%1, {0, %2, %3}], [%4], %5;" ::"r"(target),
        "l"(weights.tensor_map), "r"(first_output), "r"(block), "r"(landed), "l"(policy)
        : "memory");
  }
}

/// One thread calls.
template <bool kGrouped, WeightFormat kFormat, int kRows>
LONGWAVE_DEVICE void produce(const HopperGemmLaunch& launch, Stages<kFormat, kRows>& stages) {
  using Ring = Stages<kFormat, kRows>;
  constexpr int kHalf = kRows / kPair;
  // A tile of a plain matrix is no taller than the matrix.
  const int half_bytes = wave::min(launch.input.rows, kHalf) * kBlockCols * sizeof(Bf16);
  const int strips = kFormat != WeightFormat::kBf16
                         ? kStrips
                         : wave::min(launch.weights.rows / wave::kBlockRows, int{kStrips});
  const int block_bytes = BlockFormat{kFormat, launch.blocks.span}.bytes();
  wave::RingPlace<Ring::kCount> place;
  for_each_term<kRows, kGrouped>(launch, [&](const Term& term) {
    const int halves = term.first_row + kHalf < term.end_row ? 2 : 1;
#pragma unroll 1
    for (int i = 0, block = term.first_block; i < term.blocks;
         ++i, block += term.block_stride, place.advance()) {
      wave::Mbarrier& landed = stages.landed[place.slot];
      stages.released[place.slot].wait(place.parity ^ 1);
      landed.arrive_expecting(halves * half_bytes + strips * block_bytes);
      request_weights<kFormat>(launch.weights, block_bytes, term.first_weight_row, block,
                               Arch::shared_address(stages.weights[place.slot]), landed.address());
      if (place_in_pair() >= halves) continue;
      const Bf16* half = stages.inputs[place.slot] + place_in_pair() * kHalf * kBlockCols;
      asm volatile(
          "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
          ".multicast::cluster [%0], [%1, {0, %2, %3}], [%4], 3;" ::"r"(Arch::shared_address(half)),
          "l"(launch.input.tensor_map), "r"(term.first_row + place_in_pair() * kHalf), "r"(block),
          "r"(landed.address())
          : "memory");
    }
  });
}

// These store under a predicate. Branches would keep the epilogue's chains from overlapping.
LONGWAVE_DEVICE void store_if(bool wanted, Bf16* target, Bf16 value) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b16 [%1], %2; }" ::"r"(int{wanted}),
      "l"(target), "h"(value.bits));
}

LONGWAVE_DEVICE void store_if(bool wanted, Bf16* target, uint32_t pair) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"(int{wanted}),
      "l"(target), "r"(pair));
}

LONGWAVE_DEVICE void store_if(bool wanted, float* target, float low, float high) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v2.f32 [%1], {%2, %3}; }" ::"r"(
                   int{wanted}),
               "l"(target), "f"(low), "f"(high));
}

/// Each sum is added to once, so no order varies. The L2 does it while this thread goes on.
LONGWAVE_DEVICE void add_if(bool wanted, float* target, float low, float high) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p red.global.add.v2.f32 [%1], {%2, %3}; }" ::"r"(
          int{wanted}),
      "l"(target), "f"(low), "f"(high));
}

/// The scales of a tile's rows, spread over a wave, so that one trip to memory fetches them all.
template <int kRows>
class TileScales {
 public:
  LONGWAVE_DEVICE TileScales(const HopperGemmLaunch& launch, const Term& term) {
    if (launch.ending != GemmEnding::kGates) return;
    const float* first = launch.scales + term.first_row + 2 * Arch::lane();
#pragma unroll
    for (int i = 0; i < 2 * kRows / kRowsOfWave; ++i)
      pairs_[i / 2].at[i % 2] = __ldg(first + i / 2 * kRowsOfWave + i % 2);
  }

  /// Of this thread's row that is `row`, a constant, past its first. Every lane must call.
  LONGWAVE_DEVICE float operator[](int row) const {
    return __shfl_sync(~0U, pairs_[row / kRowsOfWave].at[row % 2],
                       row % kRowsOfWave / 2 + Arch::lane() % 4);
  }

 private:
  static constexpr int kRowsOfWave = 2 * Arch::kWaveSize;

  Pair pairs_[kRows / kRowsOfWave] = {};
};

/// All the workgroups end their tiles together. What they add to would then keep them waiting on
/// memory, which until then has time to spare.
template <int kRows>
LONGWAVE_DEVICE void prefetch_addends(const HopperGemmLaunch& launch, const Term& term) {
  constexpr int kLineFloats = 32;
  const int row = term.first_row + Arch::thread();
  if (Arch::thread() >= kRows || row >= launch.input.rows) return;
  const float* addends = static_cast<float*>(launch.result) + int64_t{row} * launch.outputs;
#pragma unroll
  for (int i = 0; i < kOutputs; i += kLineFloats) {
    const int output = wave::min(term.first_output + i, launch.outputs - 1);
    asm volatile("prefetch.global.L2 [%0];" ::"l"(addends + output));
  }
}

/// A thread has two adjacent outputs of each of its rows.
template <int kRows>
LONGWAVE_DEVICE void finish(const HopperGemmLaunch& launch, const Term& term,
                            const wgmma::Accumulator<kRows>& sums,
                            const TileScales<kRows>& scales) {
  const int output = term.first_output + Arch::wave() * wave::kBlockRows + Arch::lane() / 4 * 2;
  if (output >= launch.outputs) return;
  const int own_row = term.first_row + sums.column(0);
  const int rows_left = term.end_row - own_row;
  const auto for_each_pair = [&](auto* result, int outputs_a_value, auto write) {
    const int width = launch.outputs / outputs_a_value;
    result += int64_t{term.split * launch.input.rows + own_row} * width + output / outputs_a_value;
#pragma unroll
    for (int i = 0; i < kRows / 4; ++i) {
      const int row = i / 2 * 8 + i % 2;
      const int first = i / 2 * 4 + i % 2;
      write(row, result + int64_t{row} * width, sums.at[first], sums.at[first + 2]);
    }
  };
  if (launch.ending == GemmEnding::kAdds) {
    for_each_pair(static_cast<float*>(launch.result), 1,
                  [&](int row, auto... pair) { add_if(row < rows_left, pair...); });
  } else if (launch.ending == GemmEnding::kSums) {
    for_each_pair(static_cast<float*>(launch.result), 1,
                  [&](int row, auto... pair) { store_if(row < rows_left, pair...); });
  } else if (launch.ending == GemmEnding::kGates) {
    for_each_pair(static_cast<Bf16*>(launch.result), 2,
                  [&](int row, Bf16* target, float gate, float up) {
                    // Rounded as if they had been stored.
                    const auto pair = wave::bit_cast<Vec<Bf16, 2>>(Arch::pack_bf16(gate, up));
                    const float scale = scales[row];
                    gate = product(wave::to_float(pair.at[0]), scale);
                    up = product(wave::to_float(pair.at[1]), scale);
                    store_if(row < rows_left, target, to_bf16(activate(gate, launch.gate) * up));
                  });
  } else {
    for_each_pair(static_cast<Bf16*>(launch.result), 1,
                  [&](int row, Bf16* target, float low, float high) {
                    store_if(row < rows_left, target, Arch::pack_bf16(low, high));
                  });
  }
}

/// Of a tile's two terms, the first to be done is parked and the other takes it in. Returns whether
/// the sums are then the tile's. Each wave goes its own way.
template <int kRows>
LONGWAVE_DEVICE bool join_terms(const HopperGemmLaunch& launch, const Term& term,
                                wgmma::Accumulator<kRows>& sums) {
  // A ticket gains one from each wave that comes, and one more once the first has parked.
  constexpr uint32_t kBothReady = 3;
  const bool shared = term.part == Term::kShared;
  const int sharer = (term.tile - launch.whole_tiles) * kPair + place_in_pair();
  uint32_t* ticket = launch.tickets + sharer * kStrips + Arch::wave();
  auto* parked = reinterpret_cast<float4*>(launch.parked) + Arch::thread() +
                 (shared ? launch.workgroups + sharer : Arch::workgroup()) *
                     (HopperGemmLaunch::kMostRows * kOutputs / 4);
  bool first = term.part == Term::kFirst;
  if (shared) first = __any_sync(~0U, Arch::lane() == 0 && atomicAdd(ticket, 1) == 0);
  if (first) {
#pragma unroll
    for (int i = 0; i < kRows / 2; i += 4) {
      __stcg(parked + i / 4 * Workgroup::kThreads,
             {sums.at[i], sums.at[i + 1], sums.at[i + 2], sums.at[i + 3]});
    }
    if (!shared) return false;
    __threadfence();
    Arch::sync_lanes();
    if (Arch::lane() == 0) atomicAdd(ticket, 1);
    return false;
  }
  if (shared) {
    // This needs no deadline: the other wave is running, and waits for nothing.
    while (*static_cast<volatile uint32_t*>(ticket) != kBothReady) {
    }
    __threadfence();
    Arch::sync_lanes();
    if (Arch::lane() == 0) *ticket = 0;
  }
#pragma unroll
  for (int i = 0; i < kRows / 2; i += 4) {
    if (i == 64) Arch::sync_lanes();  // The assembler would start more loads than it has room for.
    const float4 other = __ldcg(parked + i / 4 * Workgroup::kThreads);
    sums.at[i] += other.x;
    sums.at[i + 1] += other.y;
    sums.at[i + 2] += other.z;
    sums.at[i + 3] += other.w;
  }
  return true;
}

template <bool kGrouped, WeightFormat kFormat, int kRows>
LONGWAVE_DEVICE void compute(const HopperGemmLaunch& launch, Stages<kFormat, kRows>& stages) {
  using Ring = Stages<kFormat, kRows>;
  using Reader = std::conditional_t<
      is_quantised(kFormat), wgmma::QuantisedReader,
      std::conditional_t<kFormat == WeightFormat::kPacked, wgmma::PackedReader, wgmma::Bf16Reader>>;
  const BlockFormat blocks{kFormat, launch.blocks.span, launch.blocks.spills};
  const Reader reader(blocks, Arch::wave() * blocks.bytes());
  const auto operand_at = [&](const std::byte* weights) {
    const auto words = reader.fetch(Arch::shared_address(weights));
    if constexpr (kFormat == WeightFormat::kBf16) {
      return words;
    } else {
      return reader.widen(words, [] {});
    }
  };
  wave::RingPlace<Ring::kCount> place;
  int held_slot = 0;
  const auto release = [&] {
    if (Arch::lane() < kPair) stages.released[held_slot].arrive_in_cluster(Arch::lane());
  };
  for_each_term<kRows, kGrouped>(launch, [&](const Term& term) {
    constexpr int kPrefetchBlocks = 16;
    const int prefetching_block =
        launch.ending == GemmEnding::kAdds ? (term.blocks - kPrefetchBlocks) & ~1 : -1;
    wgmma::Accumulator<kRows> sums{};
    // A block is unpacked while the one before it is multiplied.
    const auto step = [&](bool follows) {
      stages.landed[place.slot].wait(place.parity);
      operand_at(stages.weights[place.slot])
          .template start<kRows>(sums, wgmma::Descriptor(stages.inputs[place.slot]));
      wgmma::wait<1>();
      if (follows) release();
      held_slot = place.slot;
      place.advance();
    };
    wgmma::pin(sums);
    // Two steps a turn, which gives their operands different registers.
#pragma unroll 1
    for (int block = 0;; block += 2) {
      step(block > 0);
      if (block == prefetching_block) prefetch_addends<kRows>(launch, term);
      if (block + 1 == term.blocks) break;
      step(true);
      if (block + 2 == term.blocks) break;
    }
    const TileScales<kRows> scales(launch, term);
    wgmma::wait<0>();
    wgmma::pin(sums);
    release();
    if (term.part == Term::kWhole || join_terms(launch, term, sums))
      finish(launch, term, sums, scales);
  });
}

template <WeightFormat kFormat, int kRows, bool kGrouped>
__global__ void __cluster_dims__(kPair) __launch_bounds__(Workgroup::kLaunchThreads, 1)
    large_gemm(const __grid_constant__ HopperGemmLaunch launch) {
  using Ring = Stages<kFormat, kRows>;
  extern __shared__ __align__(1024) unsigned char shared[];
  auto& stages = Arch::held(*reinterpret_cast<Ring*>(shared));
  if (Arch::thread() < Ring::kCount) {
    stages.landed[Arch::thread()].init(1);
    stages.released[Arch::thread()].init(kPair * Workgroup::kWaves);
  }
  meet_pair();
  cudaGridDependencySynchronize();
  if (Arch::uniform(Arch::wave()) < Workgroup::kWaves) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    compute<kGrouped>(launch, stages);
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (Arch::thread() == Workgroup::kThreads) produce<kGrouped>(launch, stages);
  }
  Arch::sync_lanes();
  meet_pair();  // Neither may leave while the other can still signal it.
}

template <WeightFormat kFormat, int kRows, bool kGrouped>
HopperGemm kernel() {
  return {reinterpret_cast<const void*>(large_gemm<kFormat, kRows, kGrouped>),
          Workgroup::kLaunchThreads, sizeof(Stages<kFormat, kRows>)};
}

template <WeightFormat kFormat>
HopperGemm describe(int tile_rows, bool grouped) {
  constexpr int kStep = HopperGemmLaunch::kRowStep;
  if (grouped) {
    return tile_rows == kStep ? kernel<kFormat, kStep, true>()
                              : kernel<kFormat, HopperGemmLaunch::kTallGroupRows, true>();
  }
  constexpr std::array kOfRows{kernel<kFormat, kStep, false>, kernel<kFormat, 2 * kStep, false>,
                               kernel<kFormat, 3 * kStep, false>,
                               kernel<kFormat, HopperGemmLaunch::kMostRows, false>};
  return kOfRows.at(tile_rows / kStep - 1)();
}

}  // namespace

HopperGemm hopper_gemm(WeightFormat format, int tile_rows, bool grouped) {
  using enum WeightFormat;
  constexpr std::array kOfFormat{describe<kBf16>, describe<kPacked>, describe<kFp8>,
                                 describe<kInt8>, describe<kInt4>,   describe<kFp4>};
  return kOfFormat.at(static_cast<size_t>(format))(tile_rows, grouped);
}

}  // namespace longwave::kernels
