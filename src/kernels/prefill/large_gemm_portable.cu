// The portable large GEMM. As on Hopper, the weights are widened into the matrix instruction's
// first operand. The sums take too many registers to leave any to feeding waves, so every wave
// copies.
#include <array>

#include "kernels/cuda_kernels.hpp"
#include "kernels/prefill/gemm_terms.hpp"

namespace longwave::kernels {
namespace {

using wave::LaneLoad;

/// Blocks of a tile's input, and of each wave's own strips. Those are free as soon as they are in
/// registers, so two slots keep two blocks in flight.
template <WeightFormat kFormat, int kRows>
struct Stages {
  static constexpr int kStripBytes =
      BlockFormat{kFormat, ScaleSpan::kHalfRow}.bytes();  ///< At most.
  using Weights = std::byte[kStrips][kPair][kStripBytes];
  using Input = Bf16[kRows * kBlockCols];
  static constexpr int kInputs =
      2 * sizeof(Weights) + 3 * sizeof(Input) <= Workgroup::kSharedBytes ? 3 : 2;

  Input inputs[kInputs];
  Weights weights[2];
};

/// Copies a term's blocks in turn. A wave takes its own strips; past the edges of the matrices, the
/// last rows repeat.
template <WeightFormat kFormat, int kRows>
class TermLoader {
 public:
  using Ring = Stages<kFormat, kRows>;

  LONGWAVE_DEVICE TermLoader(const CudaGemmLaunch& launch, const Term& term)
      : cols_(launch.input.cols),
        block_bytes_(BlockFormat{kFormat, launch.blocks.span}.bytes()),
        block_stride_(term.block_stride) {
    const int first_col = term.first_block * kBlockCols;
    input_ =
        launch.input.data + int64_t{term.first_row} * cols_ + first_col + chunk() * kChunkValues;
#pragma unroll
    for (int i = 0; i < kRows / kRowsAtOnce; ++i)
      rows_[i] = wave::min(row() + i * kRowsAtOnce, launch.input.rows - 1 - term.first_row) * cols_;
#pragma unroll
    for (int place = 0; place < kPair; ++place) {
      const int64_t strip =
          wave::min(term.first_weight_row / wave::kBlockRows + place * kStrips + Arch::wave(),
                    launch.weights.rows / wave::kBlockRows - 1);
      weights_[place] =
          kPlain ? reinterpret_cast<const std::byte*>(launch.weights.data +
                                                      strip * wave::kBlockRows * cols_ + first_col)
                 : launch.weight_blocks +
                       (strip * (cols_ / kBlockCols) + term.first_block) * block_bytes_;
    }
  }

  /// Each makes one group of copies, of the next block if that is `within` the term.
  LONGWAVE_DEVICE void request_input(typename Ring::Input& slot, bool within) {
    const uint32_t target = Arch::shared_address(slot) + input_place_;
#pragma unroll
    for (int i = 0; i < kRows / kRowsAtOnce; ++i)
      LaneLoad::chunk_if(within, target + i * kRowsAtOnce * kBlockCols * sizeof(Bf16),
                         input_ + rows_[i]);
    input_ += block_stride_ * kBlockCols;
    LaneLoad::commit();
  }

  LONGWAVE_DEVICE void request_weights(typename Ring::Weights& slot, bool within) {
#pragma unroll
    for (int place = 0; place < kPair; ++place) request_strip(slot, place, within);
  }

  /// The same in turns. The last closes the group.
  LONGWAVE_DEVICE void request_strip(typename Ring::Weights& slot, int place, bool within) {
    const uint32_t target = Arch::shared_address(slot[0][place]) + strip_place_;
    const std::byte*& source = weights_[place];
    if constexpr (kPlain) {
      if (within) LaneLoad::block(target, reinterpret_cast<const Bf16*>(source), cols_);
    } else {
      LaneLoad::run<Ring::kStripBytes>(target, source, within ? block_bytes_ : 0, own_);
    }
    source += block_stride_ * (kPlain ? int{kBlockCols * sizeof(Bf16)} : block_bytes_);
    if (place == kPair - 1) LaneLoad::commit();
  }

 private:
  static constexpr bool kPlain = kFormat == WeightFormat::kBf16;
  static constexpr int kRowLanes = kBlockCols / kChunkValues;
  static constexpr int kRowsAtOnce = Workgroup::kThreads / kRowLanes;

  static LONGWAVE_DEVICE int row() { return Arch::thread() / kRowLanes; }
  static LONGWAVE_DEVICE int chunk() { return Arch::thread() % kRowLanes; }

  uint32_t input_place_ =
      wave::kept((row() * kBlockCols + wave::swizzled(row(), chunk())) * sizeof(Bf16));
  uint32_t strip_place_ = wave::kept(Arch::wave() * kPair * Ring::kStripBytes);
  int own_ = static_cast<int>(wave::kept(Arch::lane() * sizeof(wave::Chunk)));
  int cols_;
  int block_bytes_;
  int block_stride_;
  const Bf16* input_;
  uint32_t rows_[kRows / kRowsAtOnce];  // in values from that
  const std::byte* weights_[kPair];
};

template <WeightFormat kFormat, int kRows>
LONGWAVE_DEVICE void sum_term(const CudaGemmLaunch& launch, const Term& term,
                              wave::StripSums<kRows> (&sums)[kPair]) {
  using Ring = Stages<kFormat, kRows>;
  constexpr int kInputs = Ring::kInputs;
  auto& stages = Workgroup::memory<Ring>();
  const wave::ReaderOf<kFormat> reader({kFormat, launch.blocks.span, launch.blocks.spills},
                                       Arch::wave() * sizeof(stages.weights[0][0]));
  const wave::InputReader input(Arch::lane());
  TermLoader<kFormat, kRows> loader(launch, term);
  // Two waves share a matrix core. One widens its weights before their barrier and the other after
  // it, so that each multiplies meanwhile.
  const bool leads = Arch::uniform(Arch::wave()) < Workgroup::kWaves / 2;
  const int rows = Arch::uniform(term.end_row - term.first_row);
  Workgroup::barrier();
  loader.request_weights(stages.weights[0], true);
#pragma unroll
  for (int i = 0; i + 1 < kInputs; ++i) loader.request_input(stages.inputs[i], i < term.blocks);
  loader.request_weights(stages.weights[1], 1 < term.blocks);
#pragma unroll 1
  for (int block = 0, slot = 0, free_slot = kInputs - 1; block < term.blocks; ++block) {
    LaneLoad::wait<kInputs - 1>();
    leads ? Arch::sync_lanes() : Workgroup::barrier();
    typename Ring::Weights& own = stages.weights[block & 1];
    const auto first = reader.fetch(Arch::shared_address(own[0][0]));
    const auto second = reader.fetch(Arch::shared_address(own[0][1]));
    const wave::BlockOperand weights[kPair] = {reader.widen(first, [] {}),
                                               reader.widen(second, [] {})};
    leads ? Workgroup::barrier() : Arch::sync_lanes();
    const auto request = [&](int piece) {
      if (piece == 0)
        loader.request_input(stages.inputs[free_slot], block + kInputs - 1 < term.blocks);
      if (piece == 1 || piece == 2) loader.request_strip(own, piece - 1, block + 2 < term.blocks);
    };
    input.multiply<true>(sums, weights, stages.inputs[slot], kPair, rows, request);
    free_slot = slot;
    slot = slot + 1 < kInputs ? slot + 1 : 0;
  }
}

template <WeightFormat kFormat, int kRows>
__global__ void __launch_bounds__(Workgroup::kThreads, 1)
    large_gemm(const __grid_constant__ CudaGemmLaunch launch) {
  const Seat first{Arch::workgroup(), static_cast<int>(gridDim.x), 0};
  for_each_term<kRows>(launch, first, launch.groups.tiles != nullptr, [&](Term term) {
    wave::StripSums<kRows> sums[kPair] = {};
    sum_term<kFormat>(launch, term, sums);
    const TileScales<kRows> scales(launch, term);
#pragma unroll
    for (int place = 0; place < kPair; ++place, term.first_output += kOutputs) {
      if (term.part == Term::kWhole ||
          join_terms(launch, {first.pair, first.pairs, place}, term, sums[place]))
        finish(launch, term, sums[place], scales);
    }
  });
}

template <WeightFormat kFormat, int kRows>
CudaKernel kernel() {
  return cuda_kernel(large_gemm<kFormat, kRows>, Workgroup::kThreads,
                     sizeof(Stages<kFormat, kRows>));
}

template <WeightFormat kFormat>
CudaKernel describe(int tile_rows) {
  return tile_rows == CudaGemmLaunch::kRowStep
             ? kernel<kFormat, CudaGemmLaunch::kRowStep>()
             : kernel<kFormat, CudaGemmLaunch::kMostPortableRows>();
}

}  // namespace

template <>
CudaKernel cuda_gemm_kernel<kCudaArch>(WeightFormat format, int tile_rows, bool /*grouped*/) {
  using enum WeightFormat;
  constexpr std::array kOfFormat{describe<kBf16>, describe<kPacked>, describe<kFp8>,
                                 describe<kInt8>, describe<kInt4>,   describe<kFp4>};
  return kOfFormat.at(static_cast<size_t>(format))(tile_rows);
}

}  // namespace longwave::kernels
