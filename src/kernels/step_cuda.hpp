// The step kernels that are compiled for NVIDIA Hopper.
#pragma once

#include <span>

namespace longwave::kernels {

struct CudaKernel {
  int head_dim = 0;
  bool trace = false;
  const void* entry = nullptr;  ///< Takes one Launch.
  int threads = 0;
  int shared_bytes = 0;
  int tile_blocks = 0;  ///< How many blocks wide a tensor map's box must be.
};

std::span<const CudaKernel> cuda_step_kernels();

}  // namespace longwave::kernels
