#include "kernels/attention/flash_attention.hpp"
#include "kernels/cuda_kernels.hpp"
#include "kernels/prefill/quantised_prefill.hpp"

namespace longwave::kernels {
namespace {

template <class Value, class Core>
__global__ void __launch_bounds__(Core::kLaunchThreads, 1)
    flash(const __grid_constant__ FlashLaunch launch) {
  extern __shared__ __align__(1024) unsigned char shared[];
  flash_attention<Value, Core>(launch, *reinterpret_cast<typename Core::Shared*>(shared));
}

template <int kHeadDim, class Core>
__global__ void __launch_bounds__(Core::kLaunchThreads, 1)
    quantised_flash(const __grid_constant__ QuantisedFlashLaunch launch) {
  extern __shared__ __align__(1024) unsigned char shared[];
  quantised_flash_attention<kHeadDim, Core>(launch,
                                            *reinterpret_cast<typename Core::Shared*>(shared));
}

template <class Core, class Launch>
CudaFlashKernel describe(void (*entry)(Launch)) {
  static_assert(sizeof(typename Core::Shared) <= Workgroup::kSharedBytes);
  return {cuda_kernel(entry, Core::kLaunchThreads, sizeof(typename Core::Shared)), Core::kQueries,
          Core::kKeys, Core::kTakesTensorMaps};
}

template <class Value, int kHeadDim, int kKeyParts = 1>
CudaFlashKernel choose(bool short_tiles) {
  using Short = Arch::AttentionCore<Value, kHeadDim, kKeyParts, true>;
  using Tall = Arch::AttentionCore<Value, kHeadDim, kKeyParts, false>;
  return short_tiles ? describe<Short>(flash<Value, Short>) : describe<Tall>(flash<Value, Tall>);
}

template <int kHeadDim, int kKeyParts = 1>
CudaFlashKernel choose_quantised() {
  // The largest heads leave tall tiles too few registers, beside producers that dequantise.
  using Core = Arch::AttentionCore<wave::Bf16, kHeadDim, kKeyParts, (kHeadDim > 128)>;
  return describe<Core>(quantised_flash<kHeadDim, Core>);
}

}  // namespace

template <>
CudaFlashKernel cuda_flash_kernel<kCudaArch>(const FlashLaunch& launch, bool short_tiles) {
  const int head_dim = launch.query.head_dim;
  if (launch.halved) return choose<wave::Bf16, kExtendedHeadDim, 2>(short_tiles);
  if (launch.f16)
    return head_dim == 64 ? choose<wave::F16, 64>(short_tiles)
                          : choose<wave::F16, 128>(short_tiles);
#define LONGWAVE_CASE(size) \
  if (head_dim == (size)) return choose<wave::Bf16, size>(short_tiles);
  LONGWAVE_FOR_EACH_HEAD_DIM(LONGWAVE_CASE)
#undef LONGWAVE_CASE
  return {};
}

template <>
CudaFlashKernel cuda_quantised_flash_kernel<kCudaArch>(const FlashLaunch& launch) {
  if (launch.halved) return choose_quantised<kExtendedHeadDim, 2>();
#define LONGWAVE_CASE(size) \
  if (launch.query.head_dim == (size)) return choose_quantised<size>();
  LONGWAVE_FOR_EACH_HEAD_DIM(LONGWAVE_CASE)
#undef LONGWAVE_CASE
  return {};
}

}  // namespace longwave::kernels
