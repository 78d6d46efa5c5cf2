#define LONGWAVE_PERSISTENT
#include "kernels/prefill/prefill_cuda.hpp"
#include "kernels/prefill/split_attention.hpp"

namespace longwave::kernels {
namespace {

template <int kHeadDim>
__global__ void __launch_bounds__(Workgroup::kLaunchThreads, 1)
    attend_splits(const __grid_constant__ SplitAttentionLaunch launch) {
  cudaGridDependencySynchronize();
  split_attention(launch, Arch::only_shared<SplitAttentionMemory<kHeadDim>>());
}

__global__ void merged_rows(const __grid_constant__ SplitAttentionLaunch launch) {
  cudaGridDependencySynchronize();
  merge_rows(launch);
}

}  // namespace

CudaPrefillKernel cuda_split_attention_kernel(int head_dim) {
  const void* entry = nullptr;
#define LONGWAVE_CASE(size) \
  if (head_dim == (size)) entry = reinterpret_cast<const void*>(attend_splits<size>);
  LONGWAVE_FOR_EACH_HEAD_DIM(LONGWAVE_CASE)
#undef LONGWAVE_CASE
  return {entry, Workgroup::kLaunchThreads, Workgroup::kSharedBytes};
}

CudaPrefillKernel cuda_merge_kernel() {
  return {reinterpret_cast<const void*>(merged_rows), Workgroup::kThreads};
}

}  // namespace longwave::kernels
