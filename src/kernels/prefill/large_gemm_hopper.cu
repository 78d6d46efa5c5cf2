// Hopper's large GEMM. The weights are the matrix instruction's operand in registers, so any format
// is widened on its way from shared memory, and the input is its other. Each workgroup of a pair
// fetches half of the input's tile for both, without which the L2 could not keep up.
#include <array>

#include "kernels/cuda_kernels.hpp"
#include "kernels/prefill/gemm_terms.hpp"

namespace longwave::kernels {
namespace {

namespace wgmma = wave::wgmma;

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

LONGWAVE_DEVICE Seat own_seat() {
  return {Arch::workgroup() / kPair, static_cast<int>(gridDim.x / kPair), place_in_pair()};
}

LONGWAVE_DEVICE void meet_pair() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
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
LONGWAVE_DEVICE void produce(const CudaGemmLaunch& launch, Stages<kFormat, kRows>& stages) {
  using Ring = Stages<kFormat, kRows>;
  constexpr int kHalf = kRows / kPair;
  // A tile of a plain matrix is no taller than the matrix.
  const int half_bytes = wave::min(launch.input.rows, kHalf) * kBlockCols * sizeof(Bf16);
  const int strips = kFormat != WeightFormat::kBf16
                         ? kStrips
                         : wave::min(launch.weights.rows / wave::kBlockRows, int{kStrips});
  const int block_bytes = BlockFormat{kFormat, launch.blocks.span}.bytes();
  wave::RingPlace<Ring::kCount> place;
  for_each_term<kRows>(launch, own_seat(), kGrouped, [&](const Term& term) {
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

template <bool kGrouped, WeightFormat kFormat, int kRows>
LONGWAVE_DEVICE void compute(const CudaGemmLaunch& launch, Stages<kFormat, kRows>& stages) {
  using Ring = Stages<kFormat, kRows>;
  const BlockFormat blocks{kFormat, launch.blocks.span, launch.blocks.spills};
  const wave::ReaderOf<kFormat> reader(blocks, Arch::wave() * blocks.bytes());
  const auto operand_at = [&](const std::byte* weights) {
    return reader.widen(reader.fetch(Arch::shared_address(weights)), [] {});
  };
  wave::RingPlace<Ring::kCount> place;
  int held_slot = 0;
  const auto release = [&] {
    if (Arch::lane() < kPair) stages.released[held_slot].arrive_in_cluster(Arch::lane());
  };
  for_each_term<kRows>(launch, own_seat(), kGrouped, [&](const Term& term) {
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
    if (term.part == Term::kWhole || join_terms(launch, own_seat(), term, sums))
      finish(launch, term, sums, scales);
  });
}

template <WeightFormat kFormat, int kRows, bool kGrouped>
__global__ void __cluster_dims__(kPair) __launch_bounds__(Workgroup::kLaunchThreads, 1)
    large_gemm(const __grid_constant__ CudaGemmLaunch launch) {
  using Ring = Stages<kFormat, kRows>;
  extern __shared__ __align__(1024) unsigned char shared[];
  auto& stages = Arch::held(*reinterpret_cast<Ring*>(shared));
  if (Arch::thread() < Ring::kCount) {
    stages.landed[Arch::thread()].init(1);
    stages.released[Arch::thread()].init(kPair * Workgroup::kWaves);
  }
  meet_pair();
  Arch::await_earlier_kernel();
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
CudaKernel kernel() {
  return cuda_kernel(large_gemm<kFormat, kRows, kGrouped>, Workgroup::kLaunchThreads,
                     sizeof(Stages<kFormat, kRows>));
}

template <WeightFormat kFormat>
CudaKernel describe(int tile_rows, bool grouped) {
  constexpr int kStep = CudaGemmLaunch::kRowStep;
  if (grouped) {
    return tile_rows == kStep ? kernel<kFormat, kStep, true>()
                              : kernel<kFormat, CudaGemmLaunch::kTallGroupRows, true>();
  }
  constexpr std::array kOfRows{kernel<kFormat, kStep, false>, kernel<kFormat, 2 * kStep, false>,
                               kernel<kFormat, 3 * kStep, false>,
                               kernel<kFormat, CudaGemmLaunch::kMostHopperRows, false>};
  return kOfRows.at(tile_rows / kStep - 1)();
}

}  // namespace

template <>
CudaKernel cuda_gemm_kernel<kCudaArch>(WeightFormat format, int tile_rows, bool grouped) {
  using enum WeightFormat;
  constexpr std::array kOfFormat{describe<kBf16>, describe<kPacked>, describe<kFp8>,
                                 describe<kInt8>, describe<kInt4>,   describe<kFp4>};
  return kOfFormat.at(static_cast<size_t>(format))(tile_rows, grouped);
}

}  // namespace longwave::kernels
