#define LONGWAVE_PERSISTENT
#include "kernels/cuda_kernels.hpp"
#include "kernels/prefill/split_attention.hpp"

namespace longwave::kernels {
namespace {

template <int kHeadDim>
__global__ void __launch_bounds__(Workgroup::kLaunchThreads, 1)
    attend_splits(const __grid_constant__ SplitAttentionLaunch launch) {
  Arch::await_earlier_kernel();
  split_attention(launch, Workgroup::memory<SplitAttentionMemory<kHeadDim>>());
}

__global__ void merged_rows(const __grid_constant__ SplitAttentionLaunch launch) {
  Arch::await_earlier_kernel();
  merge_rows(launch);
}

}  // namespace

template <>
CudaKernel cuda_split_attention_kernel<kCudaArch>(int head_dim) {
#define LONGWAVE_CASE(size) \
  if (head_dim == (size))   \
    return cuda_kernel(attend_splits<size>, Workgroup::kLaunchThreads, Workgroup::kSharedBytes);
  LONGWAVE_FOR_EACH_HEAD_DIM(LONGWAVE_CASE)
#undef LONGWAVE_CASE
  return {};
}

template <>
CudaKernel cuda_merge_kernel<kCudaArch>() {
  return cuda_kernel(merged_rows, Workgroup::kThreads);
}

}  // namespace longwave::kernels
