#include "devices/cuda/target.hpp"

#include <cstdint>
#include <utility>

#include "cards/nvidia.hpp"
#include "devices/cuda/runtime.hpp"

namespace longwave::cuda {
namespace {

using kernels::CudaArch;

/// A bit for each row of kStepVariants that was compiled.
constexpr uint64_t built_variants(CudaArch arch) {
  return arch == CudaArch::kHopper ? LONGWAVE_HOPPER_VARIANTS : LONGWAVE_PORTABLE_VARIANTS;
}

template <CudaArch kArch, int kVariant>
kernels::CudaKernel step_kernel() {
  if constexpr ((built_variants(kArch) >> kVariant & 1) != 0)
    return kernels::cuda_step_kernel<kArch, kVariant>();
  return {};
}

template <CudaArch kArch, int... kVariants>
const KernelSet* kernel_set(std::integer_sequence<int, kVariants...> /*variants*/) {
  if constexpr (built_variants(kArch) != 0) {
    static const KernelSet kSet{kArch,
                                {step_kernel<kArch, kVariants>()...},
                                kernels::cuda_side_kernels<kArch>(),
                                kernels::cuda_merge_kernel<kArch>(),
                                kernels::cuda_row_kernel<kArch>,
                                kernels::cuda_split_attention_kernel<kArch>,
                                kernels::cuda_flash_kernel<kArch>,
                                kernels::cuda_quantised_flash_kernel<kArch>,
                                kernels::cuda_gemm_kernel<kArch>};
    return &kSet;
  }
  return nullptr;
}

}  // namespace

Target target_of(int device_index) {
  const NvidiaUse use = choose_use(describe_card(device_index), NvidiaSettings::from_environment(),
                                   {.hopper = built_variants(CudaArch::kHopper) != 0,
                                    .portable = built_variants(CudaArch::kPortable) != 0});
  constexpr auto kVariants = std::make_integer_sequence<int, kernels::kStepVariantCount>();
  return {use.portable ? *kernel_set<CudaArch::kPortable>(kVariants)
                       : *kernel_set<CudaArch::kHopper>(kVariants),
          use.workers, use.shared_bytes};
}

void load(const kernels::CudaKernel& kernel, const char* doing) {
  check(cudaFuncSetAttribute(kernel.entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             kernel.shared_bytes),
        doing);
}

void Target::launch(const kernels::CudaKernel& kernel, int workgroups, const void* argument,
                    cudaStream_t stream) const {
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{
      dim3(workgroups), dim3(kernel.threads), static_cast<size_t>(kernel.shared_bytes), stream,
      &overlap,         is_hopper() ? 1U : 0U};
  void* arguments = const_cast<void*>(argument);
  check(cudaLaunchKernelExC(&config, kernel.entry, &arguments), "to launch a kernel");
}

}  // namespace longwave::cuda
