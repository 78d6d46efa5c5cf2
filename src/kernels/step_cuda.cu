#include "kernels/step_cuda.hpp"
#include "kernels/worker.hpp"

namespace longwave::kernels {
namespace {

template <int kHeadDim, bool kTrace>
__global__ void __launch_bounds__(Workgroup::kLaunchThreads, 1)
    step(const __grid_constant__ Launch launch) {
  extern __shared__ __align__(1024) unsigned char shared[];
  run_step<kHeadDim, kTrace>(launch, *reinterpret_cast<SharedMemory<kHeadDim>*>(shared));
}

template <int kHeadDim, bool kTrace>
CudaKernel describe() {
  return {.head_dim = kHeadDim,
          .trace = kTrace,
          .entry = reinterpret_cast<const void*>(step<kHeadDim, kTrace>),
          .threads = Workgroup::kLaunchThreads,
          .shared_bytes = sizeof(SharedMemory<kHeadDim>),
          .tile_blocks = Workgroup::kWaves};
}

}  // namespace

std::span<const CudaKernel> cuda_step_kernels() {
  static const CudaKernel kKernels[] = {describe<64, false>(), describe<128, false>(),
                                        describe<64, true>(), describe<128, true>()};
  return kKernels;
}

}  // namespace longwave::kernels
