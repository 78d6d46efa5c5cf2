#include "devices/cuda/large_gemms.hpp"

#include <algorithm>

#include "devices/cuda/tensor_map.hpp"

namespace longwave::cuda {
namespace {

using kernels::GemmEnding;
using Launch = kernels::CudaGemmLaunch;

// What a workgroup's parts take on an H100, in ns, for a tile of so many rows.
constexpr double ending_ns(int rows) { return 12.0 * rows; }
constexpr double joining_ns(int rows) { return 3000 + 16.0 * rows; }
constexpr double kKernelNs = 4000;
constexpr double kSumNs = 0.0014;  // of the whole card, to store one and read it back

void encode_matrices(const gpu::LargeGemm& gemm, Launch& launch) {
  encode(launch.input, launch.input.tile_rows * wave::kBlockCols);
  if (gemm.format.format == WeightFormat::kBf16) {
    encode(launch.weights, Launch::kOutputs * wave::kBlockCols);
  } else {
    encode(launch.weights.tensor_map, gemm.blocks, gemm.format.bytes(), gemm.weight_rows(),
           gemm.cols, Launch::kOutputs);
  }
}

}  // namespace

LargeGemms::LargeGemms(gpu::Driver& driver, const Target& target, cudaStream_t stream)
    : target_(target),
      stream_(stream),
      shape_(target.is_hopper()
                 ? Shape{Launch::kPair, Launch::kMostHopperRows, Launch::kTallGroupRows, 400, 1.25}
                 : Shape{1, Launch::kMostPortableRows, Launch::kMostPortableRows, 450, 5.5}),
      pairs_(target.workers / shape_.pair_workgroups) {
  using enum WeightFormat;
  for (const WeightFormat format : {kBf16, kPacked, kFp8, kInt8, kInt4, kFp4}) {
    for (int rows = Launch::kRowStep; rows <= shape_.most_rows; rows += Launch::kRowStep) {
      for (const bool grouped : {false, true})
        load(target.kernels.gemm(format, rows, grouped), "to load the large GEMM");
    }
  }
  launch_.seats = pairs_ * Launch::kPair;
  const int64_t sharers = pairs_ / 2 * int64_t{Launch::kPair};
  arena_.reserve(launch_.parked, (launch_.seats + sharers) * shape_.most_rows * Launch::kOutputs);
  arena_.reserve(launch_.tickets, sharers * Launch::kWaves);
  arena_.commit(driver);
}

LargeGemms::Tiling LargeGemms::tiling(const gpu::LargeGemm& gemm, int rows, int splits) const {
  const int tiles =
      ceil_div(gemm.rows, rows) * ceil_div(gemm.outputs, Launch::kPair * Launch::kOutputs) * splits;
  const int blocks = gemm.cols / wave::kBlockCols / std::max(splits, gemm.wide_splits);
  const double block_ns = shape_.block_ns + shape_.row_ns * rows;
  const double joins = gemm.wide_splits == gpu::kAnyOrder ? 0 : joining_ns(rows);
  const double whole = blocks * block_ns + ending_ns(rows) + joins;
  const double half = blocks * block_ns / 2 + ending_ns(rows) + joining_ns(rows);
  const int left = tiles % pairs_;
  const bool shares = 2 * left <= pairs_ && blocks > 1 && half < whole;
  const int full_waves = tiles / pairs_;
  double cost = full_waves * whole + (left == 0 ? 0 : shares ? half : whole);
  if (splits < gemm.wide_splits) cost = gemm.wide_splits * (cost + kKernelNs);
  if (splits > 1) {
    cost += kSumNs * splits * gemm.rows * gemm.outputs;
    if (gemm.ending == GemmEnding::kGates) cost += kKernelNs;
  }
  return {rows, splits, tiles, shares ? left : 0, cost};
}

LargeGemms::Tiling LargeGemms::choose(const gpu::LargeGemm& gemm) const {
  // Only the device knows how many tiles there are.
  if (gemm.grouped()) return {gemm.groups.tile_rows, 1, pairs_, 0, 0};
  Tiling best = tiling(gemm, shape_.most_rows, 1);
  for (int splits = 1; splits <= kMaxSplitK; splits *= 2) {
    const bool allowed = gemm.wide_splits == gpu::kAnyOrder || splits == gemm.wide_splits;
    const bool fits = int64_t{splits} * gemm.rows * gemm.outputs <= std::ssize(gemm.sums) &&
                      splits * kSplitCols <= gemm.cols && gemm.ending != GemmEnding::kSums;
    if (splits > 1 && !(allowed && fits)) continue;
    for (int rows = Launch::kRowStep; rows <= shape_.most_rows; rows += Launch::kRowStep)
      best = std::ranges::min(best, tiling(gemm, rows, splits), {}, &Tiling::cost);
  }
  return best;
}

int LargeGemms::grouped_tile_rows(int mean_rows) const {
  // Many experts have more than the mean, and a second short tile costs more than a tall one.
  return 4 * mean_rows <= 3 * Launch::kRowStep ? Launch::kRowStep : shape_.tall_group_rows;
}

gpu::GemmOutcome LargeGemms::multiply(const gpu::LargeGemm& gemm) {
  const Tiling tiling = choose(gemm);
  const WeightFormat format = gemm.format.format;
  const kernels::CudaKernel kernel = target_.kernels.gemm(format, tiling.rows, gemm.grouped());

  launch_.input = {{}, gemm.input, gemm.rows, gemm.cols, tiling.rows / Launch::kPair};
  launch_.weights = {{}, gemm.weights, gemm.weight_rows(), gemm.cols, Launch::kOutputs};
  if (target_.is_hopper()) encode_matrices(gemm, launch_);
  launch_.weight_blocks = gemm.blocks;
  launch_.blocks = gemm.format;
  launch_.groups = gemm.groups.tiles;
  launch_.outputs = gemm.outputs;
  launch_.scales = gemm.scales;
  launch_.gate = gemm.gate;
  launch_.tiles = tiling.tiles;
  launch_.whole_tiles = tiling.tiles - tiling.shared_tiles;
  launch_.splits = std::max(tiling.splits, gemm.wide_splits);
  launch_.two_terms = gemm.wide_splits != gpu::kAnyOrder;
  launch_.ending = launch_.splits > 1 ? GemmEnding::kSums : gemm.ending;
  launch_.result = gemm.ending == GemmEnding::kStores ? gemm.output : gemm.result;
  if (launch_.splits > 1) launch_.result = gemm.sums.data();

  const gpu::GemmOutcome outcome{launch_.ending,
                                 launch_.ending == GemmEnding::kSums ? tiling.splits : 0};
  // Splits that are not side by side take turns, and add themselves to the first.
  for (launch_.first_split = 0; launch_.first_split < launch_.splits;
       launch_.first_split += tiling.splits) {
    target_.launch(kernel,
                   shape_.pair_workgroups * std::min(pairs_, tiling.tiles + tiling.shared_tiles),
                   &launch_, stream_);
    launch_.ending = GemmEnding::kAdds;
  }
  return outcome;
}

}  // namespace longwave::cuda
