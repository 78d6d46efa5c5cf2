// The step kernel of row LONGWAVE_VARIANT of the table, as CUDA launches it.
#if LONGWAVE_CROWDED  // It is short of registers. This would slow the others by 3 to 5%.
#define LONGWAVE_PERSISTENT
#endif
#include "kernels/cuda_kernels.hpp"
#include "kernels/step/worker.hpp"

namespace longwave::kernels {

static_assert(Workgroup::kTileValues == kCudaTileValues);

template <CudaArch, int kHeadDim, Batch kBatch, bool kFull, bool kQuantised, int kGroups>
__global__ void __launch_bounds__(Workgroup::kLaunchThreads, 1)
    step(const __grid_constant__ Launch launch) {
  using Memory = SharedMemory<kHeadDim, kBatch, kFull, kQuantised, kGroups>;
  run_step<kHeadDim, kBatch, kFull, kQuantised, kGroups>(launch, Workgroup::memory<Memory>());
}

template <>
CudaKernel cuda_step_kernel<kCudaArch, LONGWAVE_VARIANT>() {
  constexpr StepVariant kRow = kStepVariants[LONGWAVE_VARIANT];
  return cuda_kernel(step<kCudaArch, kRow.head_dim, kRow.batch, kRow.full(), kRow.quantised(),
                          kRow.query_groups()>,
                     Workgroup::kLaunchThreads, Workgroup::kSharedBytes);
}

}  // namespace longwave::kernels
