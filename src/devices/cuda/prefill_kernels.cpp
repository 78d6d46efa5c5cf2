#include "devices/cuda/prefill_kernels.hpp"

#include <algorithm>

#include "devices/cuda/flash.hpp"
#include "devices/cuda/large_gemms.hpp"
#include "devices/cuda/runtime.hpp"
#include "kernels/prefill/prefill_cuda.hpp"

namespace longwave::cuda {
namespace {

int multiprocessors(int index) {
  int count = 0;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, index),
        "to describe the device");
  return count;
}

class CudaPrefillKernels final : public gpu::PrefillKernels {
 public:
  CudaPrefillKernels(gpu::Driver& driver, int index, cudaStream_t stream)
      : index_(index),
        stream_(stream),
        multiprocessors_(multiprocessors(index)),
        gemms_(driver, multiprocessors_, stream) {
    for (const kernels::StepVariant& variant : kernels::kStepVariants) {
      const auto kernel = kernels::cuda_split_attention_kernel(variant.head_dim);
      shared_bytes_ = kernel.shared_bytes;
      check(cudaFuncSetAttribute(kernel.entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 kernel.shared_bytes),
            "to load the attention kernel");
    }
  }

  [[nodiscard]] Abilities abilities() const override {
    return {.unpacks = true,
            .ends_gemms = true,
            .shared_bytes = shared_bytes_,
            .own_bytes = gemms_.bytes()};
  }

  [[nodiscard]] int grouped_tile_rows(int mean_rows) const override {
    return LargeGemms::grouped_tile_rows(mean_rows);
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
    launch.workers = std::min(multiprocessors_, launch.items);
    run(kernels::cuda_split_attention_kernel(launch.head_dim), launch.workers, &launch);
    if (launch.merged_rows > 0)
      run(kernels::cuda_merge_kernel(), launch.merged_rows * launch.attention.kv_heads, &launch);
  }

  void finish(const kernels::PrefillLaunch& launch, int workgroups) override {
    run(kernels::cuda_prefill_kernel(launch), workgroups, &launch);
  }

 private:
  void run(const kernels::CudaPrefillKernel& kernel, int workgroups, const void* launch) {
    const OnDevice on(index_);
    launch_overlapping(kernel.entry, workgroups, kernel.threads, kernel.shared_bytes, launch,
                       stream_);
  }

  int index_;
  cudaStream_t stream_;
  int multiprocessors_;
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
