#include "kernels/step_cuda.hpp"
#include "kernels/worker.hpp"

namespace longwave::kernels {
namespace {

template <int kHeadDim, bool kWide, bool kTrace>
__global__ void __launch_bounds__(Workgroup::kLaunchThreads, 1)
    step(const __grid_constant__ Launch launch) {
  extern __shared__ __align__(1024) unsigned char shared[];
  run_step<kHeadDim, kWide, kTrace>(launch,
                                    *reinterpret_cast<SharedMemory<kHeadDim, kWide>*>(shared));
}

template <int kHeadDim, bool kWide, bool kTrace>
CudaKernel describe() {
  return {.choice = {kHeadDim, kWide, kTrace},
          .entry = reinterpret_cast<const void*>(step<kHeadDim, kWide, kTrace>),
          .threads = Workgroup::kLaunchThreads,
          .shared_bytes = sizeof(SharedMemory<kHeadDim, kWide>),
          .tile_values = Workgroup::kTileValues};
}

}  // namespace

std::span<const CudaKernel> cuda_step_kernels() {
  static const CudaKernel kKernels[] = {describe<64, false, false>(), describe<128, false, false>(),
                                        describe<64, true, false>(),  describe<128, true, false>(),
                                        describe<64, false, true>(),  describe<128, false, true>(),
                                        describe<64, true, true>(),   describe<128, true, true>()};
  return kKernels;
}

}  // namespace longwave::kernels
