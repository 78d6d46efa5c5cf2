#include "devices/hip/prefill_kernels.hpp"

#include <algorithm>
#include <cassert>

#include <map>
#include <string_view>
#include <utility>
#include "abi/cdna_launch.hpp"
#include "devices/hip/code.hpp"
#include "devices/hip/generated_gemms.hpp"

namespace longwave::hip {
namespace {

class HipPrefillKernels final : public gpu::PrefillKernels {
 public:
  HipPrefillKernels(Runtime& runtime, Gemms gemms)
      : runtime_(runtime), device_(runtime.describe()) {
    if (gemms == Gemms::kGenerated) generated_ = std::make_unique<GeneratedGemms>(runtime);
  }

  [[nodiscard]] Abilities abilities() const override {
    return {.unpacks = false,
            .ends_gemms = false,
            .shared_bytes = kernels::kCdnaSharedBytes,
            .own_bytes = 0};
  }

  [[nodiscard]] int grouped_tile_rows(int /*mean_rows*/) const override {
    return kernels::LargeGemmLaunch::kRows;
  }

  gpu::GemmOutcome multiply(const gpu::LargeGemm& gemm) override {
    if (generated_ && gemm.wide_splits == gpu::kAnyOrder && !gemm.grouped()) {
      generated_->multiply(gemm);
      return {};
    }
    using Launch = kernels::LargeGemmLaunch;
    const int splits = std::max(1, gemm.wide_splits);
    // Each expert but one may leave a tile nearly empty.
    const int row_tiles =
        ceil_div(gemm.rows, Launch::kRows) + std::min(gemm.rows, gemm.groups.experts) - 1;
    for (int split = 0; split < splits; ++split) {
      run(gemm_, ceil_div(gemm.outputs, Launch::kOutputs) * row_tiles,
          Launch{.weights = {{}, gemm.weights, gemm.weight_rows(), gemm.cols, wave::kWideRows},
                 .input = {{}, gemm.input, gemm.rows, gemm.cols, wave::kWideRows},
                 .output = gemm.output,
                 .sums = splits > 1 ? gemm.sums.data() : nullptr,
                 .first_col = first_col(gemm.cols, split, splits),
                 .end_col = std::min(gemm.cols, first_col(gemm.cols, split + 1, splits)),
                 .outputs = gemm.outputs,
                 .groups = gemm.groups.tiles,
                 .blocks = gemm.blocks,
                 .format = gemm.format});
    }
    if (splits == 1) return {};
    return {kernels::GemmEnding::kSums, 1};
  }

  void attend(const kernels::FlashLaunch& problem) override {
    assert(problem.page_table == nullptr || problem.key.tokens % 16 == 0);
    kernels::FlashLaunch launch = problem;
    launch.workers = flash_workers(launch);
    run(sized(launch.f16 ? "flash_f16" : "flash_bf16", launch.whole_head_dim()), launch.workers,
        launch);
  }

  void attend(const kernels::QuantisedFlashLaunch& problem) override {
    kernels::QuantisedFlashLaunch launch = problem;
    launch.flash.workers = flash_workers(launch.flash);
    run(sized("quantised_flash", launch.flash.whole_head_dim()), launch.flash.workers, launch);
  }

  void attend(const kernels::SplitAttentionLaunch& problem) override {
    kernels::SplitAttentionLaunch launch = problem;
    launch.workers = std::min(device_.compute_units, launch.items);
    run(sized("split_attention", launch.head_dim), launch.workers, launch);
    if (launch.merged_rows > 0)
      run(merged_rows_, launch.merged_rows * launch.attention.kv_heads, launch);
  }

  void finish(const kernels::PrefillLaunch& launch, int workgroups) override {
    using enum kernels::RowJob;
    Kernel kernel = residual_rows_;
    if (launch.job == kHeads || launch.job == kKeepExact) {
      kernel = sized(launch.attention.kv.parts != nullptr ? "quantised_rows" : "qkv_rows",
                     launch.head_dim);
    }
    if (launch.job == kGate || launch.job == kAttentionGate) kernel = gate_up_rows_;
    if (launch.job == kConvolve || launch.job == kRecurrentGate) kernel = recurrent_rows_;
    if (launch.job == kDeltaRule) kernel = delta_rule_;
    if (launch.job == kMakeChunk) kernel = make_chunk_;
    if (launch.job == kScanChunks) kernel = scan_chunks_;
    if (launch.job == kLayerInputs || launch.job == kLayerGate) kernel = layer_input_rows_;
    if (launch.job == kProjectionNorm) kernel = projection_rows_;
    if (launch.job >= kRoute) kernel = expert_rows_;
    run(kernel, workgroups, launch);
  }

 private:
  [[nodiscard]] int flash_workers(const kernels::FlashLaunch& launch) const {
    constexpr int kResidentPerUnit = 2;
    return std::min(kResidentPerUnit * device_.compute_units,
                    launch.places(kernels::kCdnaFlashQueries) * launch.query.heads);
  }

  Kernel load(const std::string& name) {
    return runtime_.load(longwave_prefill_code(device_.target), "longwave_" + name);
  }
  Kernel sized(std::string_view name, int head_dim) {
    const std::pair key{name, head_dim};
    if (const auto found = sized_.find(key); found != sized_.end()) return found->second;
    return sized_[key] = load(std::string(name) + "_" + std::to_string(head_dim));
  }

  template <class Launch>
  void run(Kernel kernel, int workgroups, const Launch& launch) {
    runtime_.call(kernel,
                  {.grid = {static_cast<uint32_t>(workgroups)}, .block = {kernels::kCdnaThreads}},
                  launch);
  }

  Runtime& runtime_;
  DeviceDescription device_;
  std::unique_ptr<GeneratedGemms> generated_;
  Kernel gemm_ = load("large_gemm");
  Kernel residual_rows_ = load("residual_rows");
  Kernel merged_rows_ = load("merged_rows");
  Kernel gate_up_rows_ = load("gate_up_rows");
  Kernel recurrent_rows_ = load("recurrent_rows");
  Kernel delta_rule_ = load("delta_rule");
  Kernel make_chunk_ = load("make_chunk");
  Kernel scan_chunks_ = load("scan_chunks");
  Kernel layer_input_rows_ = load("layer_input_rows");
  Kernel expert_rows_ = load("expert_rows");
  Kernel projection_rows_ = load("projection_rows");
  std::map<std::pair<std::string_view, int>, Kernel> sized_;
};

}  // namespace

Gemms best_gemms(const Runtime& runtime) {
  return GeneratedGemms::tiles(runtime.describe()).empty() ? Gemms::kFixedTile : Gemms::kGenerated;
}

std::unique_ptr<gpu::PrefillKernels> make_prefill_kernels(Runtime& runtime, Gemms gemms) {
  return std::make_unique<HipPrefillKernels>(runtime, gemms);
}

}  // namespace longwave::hip
