#include "kernels/flash_attention.hpp"
#include "kernels/flash_cuda.hpp"

namespace longwave::kernels {
namespace {

template <class Value, int kHeadDim, class Core = wave::Hopper::AttentionCore<Value, kHeadDim>>
__global__ void __launch_bounds__(Core::kLaunchThreads, 1)
    flash(const __grid_constant__ FlashLaunch launch) {
  extern __shared__ __align__(1024) unsigned char shared[];
  flash_attention<Value, Core>(launch, *reinterpret_cast<typename Core::Shared*>(shared));
}

template <class Value, int kHeadDim>
CudaFlashKernel describe() {
  using Core = wave::Hopper::AttentionCore<Value, kHeadDim>;
  return {.entry = reinterpret_cast<const void*>(flash<Value, kHeadDim>),
          .threads = Core::kLaunchThreads,
          .shared_bytes = sizeof(typename Core::Shared),
          .tile_tokens = Core::kKeys};
}

}  // namespace

CudaFlashKernel cuda_flash_kernel(int head_dim, bool f16) {
  if (head_dim == 64) return f16 ? describe<wave::F16, 64>() : describe<wave::Bf16, 64>();
  return f16 ? describe<wave::F16, 128>() : describe<wave::Bf16, 128>();
}

}  // namespace longwave::kernels
