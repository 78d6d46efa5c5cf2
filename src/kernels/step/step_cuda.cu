// The step kernel of row LONGWAVE_VARIANT of the table, as CUDA launches it.
#if LONGWAVE_CROWDED  // It is short of registers. This would slow the others by 3 to 5%.
#define LONGWAVE_PERSISTENT
#endif
#include "kernels/step/step_cuda.hpp"
#include "kernels/step/worker.hpp"

namespace longwave::kernels {

template <int kHeadDim, Batch kBatch, bool kFull, bool kQuantised>
__global__ void __launch_bounds__(Workgroup::kLaunchThreads, 1)
    step(const __grid_constant__ Launch launch) {
  run_step<kHeadDim, kBatch, kFull, kQuantised>(
      launch, Arch::only_shared<SharedMemory<kHeadDim, kBatch, kFull, kQuantised>>());
}

template <>
CudaKernel cuda_step_kernel<LONGWAVE_VARIANT>() {
  constexpr StepVariant kRow = kStepVariants[LONGWAVE_VARIANT];
  return {.entry = reinterpret_cast<const void*>(
              step<kRow.head_dim, kRow.batch, kRow.full(), kRow.quantised()>),
          .threads = Workgroup::kLaunchThreads,
          .shared_bytes = Workgroup::kSharedBytes,
          .tile_values = Workgroup::kTileValues};
}

}  // namespace longwave::kernels
