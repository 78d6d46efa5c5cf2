#include "devices/cuda/prefill_kernels.hpp"

#include <algorithm>

#include "devices/cuda/flash.hpp"
#include "devices/cuda/large_gemms.hpp"
#include "devices/cuda/runtime.hpp"
#include "devices/cuda/target.hpp"

namespace longwave::cuda {
namespace {

class CudaPrefillKernels final : public gpu::PrefillKernels {
 public:
  CudaPrefillKernels(gpu::Driver& driver, int index, cudaStream_t stream)
      : index_(index), stream_(stream), target_(target_of(index)), gemms_(driver, target_, stream) {
    for (const kernels::StepVariant& variant : kernels::kStepVariants) {
      const kernels::CudaKernel kernel = target_.kernels.split_attention(variant.head_dim);
      shared_bytes_ = kernel.shared_bytes;
      load(target_.with_whole_ring(kernel), "to load the attention kernel");
    }
  }

  [[nodiscard]] Abilities abilities() const override {
    return {.unpacks = true,
            .ends_gemms = true,
            .shared_bytes = shared_bytes_,
            .own_bytes = gemms_.bytes()};
  }

  [[nodiscard]] int grouped_tile_rows(int mean_rows) const override {
    return gemms_.grouped_tile_rows(mean_rows);
  }

  gpu::GemmOutcome multiply(const gpu::LargeGemm& gemm) override {
    const OnDevice on(index_);
    return gemms_.multiply(gemm);
  }

  void attend(const kernels::FlashLaunch& launch) override {
    launch_flash(launch, index_, stream_);
  }

  void attend(const kernels::QuantisedFlashLaunch& launch) override {
    launch_flash(launch, index_, stream_);
  }

  void attend(const kernels::SplitAttentionLaunch& problem) override {
    kernels::SplitAttentionLaunch launch = problem;
    launch.workers = std::min(target_.workers, launch.items);
    run(target_.with_whole_ring(target_.kernels.split_attention(launch.head_dim)), launch.workers,
        &launch);
    if (launch.merged_rows > 0)
      run(target_.kernels.merge, launch.merged_rows * launch.attention.kv_heads, &launch);
  }

  void finish(const kernels::PrefillLaunch& launch, int workgroups) override {
    run(target_.kernels.rows(launch), workgroups, &launch);
  }

 private:
  void run(const kernels::CudaKernel& kernel, int workgroups, const void* launch) {
    const OnDevice on(index_);
    target_.launch(kernel, workgroups, launch, stream_);
  }

  int index_;
  cudaStream_t stream_;
  Target target_;
  int shared_bytes_ = 0;
  LargeGemms gemms_;
};

}  // namespace

std::unique_ptr<gpu::PrefillKernels> make_prefill_kernels(gpu::Driver& driver, int device_index,
                                                          cudaStream_t stream) {
  const OnDevice on(device_index);
  return std::make_unique<CudaPrefillKernels>(driver, device_index, stream);
}

}  // namespace longwave::cuda
