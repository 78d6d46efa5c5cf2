#include "abi/side_launch.hpp"
#include "kernels/cuda_kernels.hpp"
#include "kernels/drafts/between_steps.hpp"
#include "kernels/gemm/pack.hpp"
#include "kernels/kv/dequantise_pages.hpp"
#include "kernels/sampling/logits_processor.hpp"
#include "longwave/wave/all_reduce.hpp"

namespace longwave::kernels {
namespace {

__global__ void __launch_bounds__(kSideThreads, 1)
    process_logits(const __grid_constant__ LogitsLaunch launch) {
  __shared__ SampleScratch scratch;
  Arch::await_earlier_kernel();
  LogitsProcessor(launch, launch.jobs[Arch::workgroup()], scratch).run();
}

__global__ void __launch_bounds__(kSideThreads)
    between_steps(const __grid_constant__ DraftLaunch launch) {
  __shared__ float wave_sums[Workgroup::kWaves];
  Arch::await_earlier_kernel();
  serve_draft(launch, wave_sums);
}

__global__ void __launch_bounds__(kSideThreads)
    widen(const __grid_constant__ DequantiseLaunch launch) {
  Arch::await_earlier_kernel();
  dequantise_pages(launch);
}

__global__ void __launch_bounds__(kSideThreads) repack(const __grid_constant__ PackLaunch launch) {
  Arch::await_earlier_kernel();
  pack(launch);
}

// Left to choose, the assembler would spill on sm_120, to fit a third workgroup.
__global__ void __launch_bounds__(kSideThreads, kCudaArch == CudaArch::kPortable ? 2 : 0)
    all_reduce(const __grid_constant__ AllReduceLaunch launch) {
  wave::all_reduce<wave::DeviceSide<Lanes, kSideThreads>>(launch.mesh, launch.reduction,
                                                          Arch::workgroup());
}

}  // namespace

template <>
CudaSideKernels cuda_side_kernels<kCudaArch>() {
  return {.pack = cuda_kernel(repack, kSideThreads),
          .all_reduce = cuda_kernel(all_reduce, kSideThreads),
          .logits = cuda_kernel(process_logits, kSideThreads),
          .dequantise = cuda_kernel(widen, kSideThreads),
          .draft = cuda_kernel(between_steps, kSideThreads)};
}

}  // namespace longwave::kernels
