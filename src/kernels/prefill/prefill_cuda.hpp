// The kernels between prefill's GEMMs, compiled for NVIDIA Hopper.
#pragma once

#include "abi/prefill_launch.hpp"

namespace longwave::kernels {

struct CudaPrefillKernel {
  const void* entry = nullptr;
  int threads = 0;
  int shared_bytes = 0;
};

CudaPrefillKernel cuda_prefill_kernel(const PrefillLaunch& launch);

/// Each of these takes one SplitAttentionLaunch.
CudaPrefillKernel cuda_split_attention_kernel(int head_dim);
CudaPrefillKernel cuda_merge_kernel();

}  // namespace longwave::kernels
