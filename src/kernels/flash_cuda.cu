#include "kernels/flash_attention.hpp"
#include "kernels/flash_cuda.hpp"

namespace longwave::kernels {
namespace {

template <class Value, class Core>
__global__ void __launch_bounds__(Core::kLaunchThreads, 1)
    flash(const __grid_constant__ FlashLaunch launch) {
  extern __shared__ __align__(1024) unsigned char shared[];
  flash_attention<Value, Core>(launch, *reinterpret_cast<typename Core::Shared*>(shared));
}

template <class Value, class Core>
CudaFlashKernel describe() {
  return {.entry = reinterpret_cast<const void*>(flash<Value, Core>),
          .threads = Core::kLaunchThreads,
          .shared_bytes = sizeof(typename Core::Shared),
          .queries = Core::kQueries,
          .keys = Core::kKeys};
}

template <class Value, int kHeadDim>
CudaFlashKernel choose(bool small) {
  return small ? describe<Value, wave::Hopper::AttentionCore<Value, kHeadDim, 1>>()
               : describe<Value, wave::Hopper::AttentionCore<Value, kHeadDim, 2>>();
}

}  // namespace

CudaFlashKernel cuda_flash_kernel(int head_dim, bool f16, bool small) {
  if (head_dim == 64) return f16 ? choose<wave::F16, 64>(small) : choose<wave::Bf16, 64>(small);
  return f16 ? choose<wave::F16, 128>(small) : choose<wave::Bf16, 128>(small);
}

}  // namespace longwave::kernels
