// The checking kernels for NVIDIA, compiled for each architecture.
#include <map>

#include "abi/tile.hpp"
#include "longwave/wave/arch/hopper_wgmma.hpp"
#include "selftest/wave_cuda.hpp"
#include "selftest/wave_kernels.hpp"

namespace longwave::selftest {

using kernels::CudaArch, kernels::kCudaArch;

/// The waves beyond the instruction's four repeat their work.
template <class T>
LONGWAVE_DEVICE void run_wgmma(const Job& job) {
  namespace wgmma = wave::wgmma;
  constexpr int kValues = kMatrixSide * kMatrixSide;
  __shared__ __align__(1024) T a[kValues];
  __shared__ __align__(1024) T b[kValues];
  const T* in = static_cast<const T*>(job.in);
  for (int i = Arch::thread(); i < kValues; i += kThreads) {
    const int row = i / kMatrixSide;
    const int k = i % kMatrixSide;
    const int at = row * kMatrixSide + wave::swizzled(row, k / 8) + k % 8;
    a[at] = in[i];
    b[at] = in[kValues + k * kMatrixSide + row];
  }
  asm volatile("fence.proxy.async;" ::: "memory");
  wave::barrier<Arch>();
  wgmma::Accumulator<kMatrixSide> c{};
  wgmma::pin(c);
  wgmma::fence();
#pragma unroll
  for (int k = 0; k < 2 * kMatrixSide; k += wgmma::kDepth) {
    wgmma::multiply(T{}, c, wgmma::Descriptor(a).advanced(k % kMatrixSide),
                    wgmma::Descriptor(b).advanced(k % kMatrixSide), true);
  }
  wgmma::commit();
  wgmma::wait<0>();
  wgmma::pin(c);
#pragma unroll
  for (int i = 0; i < kMatrixSide / 2; ++i) {
    static_cast<float*>(job.out)[c.row(i) * kMatrixSide + c.column(i)] = c.at[i];
  }
}

template <class T>
LONGWAVE_DEVICE void run_gemms(const Job& job) {
  if (job.count == 0) run_gemm<T, 16, 16, 16>(job);
  if (job.count == 1) run_gemm<T, 16, 8, 16>(job);
  if constexpr (kCudaArch == CudaArch::kHopper) {
    if (job.count == 2) run_wgmma<T>(job);
  }
}

namespace {

#define LONGWAVE_CUDA_KERNEL(name) \
  LONGWAVE_KERNEL(kThreads) check_##name(Job job) { name(job); }
LONGWAVE_CHECKING_KERNELS(LONGWAVE_CUDA_KERNEL)

}  // namespace

template <>
const void* cuda_checking_kernel<kCudaArch>(const std::string& name) {
#define LONGWAVE_NAME_KERNEL(name) {#name, check_##name},
  const std::map<std::string, void (*)(Job)> kernels{
      LONGWAVE_CHECKING_KERNELS(LONGWAVE_NAME_KERNEL)};
  return reinterpret_cast<const void*>(kernels.at(name));
}

}  // namespace longwave::selftest
