// The kernels between prefill's products, compiled for NVIDIA Hopper.
#pragma once

#include "plan/task.hpp"

namespace longwave::kernels {

struct CudaPrefillKernel {
  const void* entry = nullptr;  ///< Takes one PrefillLaunch.
  int threads = 0;
};

CudaPrefillKernel cuda_prefill_kernel(TaskKind kind, int head_dim);

}  // namespace longwave::kernels
