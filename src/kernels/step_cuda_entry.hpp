// The step kernel as CUDA launches it. Three files instantiate it, so that they compile side by
// side, and so that the plain narrow kernels are spared LONGWAVE_PERSISTENT, which costs small
// models 3%.
#pragma once

#include <array>

#include "kernels/step_cuda.hpp"
#include "kernels/worker.hpp"

namespace longwave::kernels {

template <int kHeadDim, bool kWide, bool kTrace, bool kCoded = false>
__global__ void __launch_bounds__(Workgroup::kLaunchThreads, 1)
    step(const __grid_constant__ Launch launch) {
  extern __shared__ __align__(1024) unsigned char shared[];
  auto& memory = *reinterpret_cast<SharedMemory<kHeadDim, kWide, kCoded>*>(shared);
  // The others have no register to spare for it.
  run_step<kHeadDim, kWide, kTrace, kCoded>(launch, kWide || kCoded ? memory : Arch::held(memory));
}

template <int kHeadDim, bool kWide, bool kTrace, bool kCoded = false>
CudaKernel describe() {
  return {.choice = {kHeadDim, kWide, kTrace, kCoded},
          .entry = reinterpret_cast<const void*>(step<kHeadDim, kWide, kTrace, kCoded>),
          .threads = Workgroup::kLaunchThreads,
          .shared_bytes = sizeof(SharedMemory<kHeadDim, kWide, kCoded>),
          .tile_values = Workgroup::kTileValues};
}

std::array<CudaKernel, 4> wide_step_kernels();
std::array<CudaKernel, 4> coded_step_kernels();

}  // namespace longwave::kernels
