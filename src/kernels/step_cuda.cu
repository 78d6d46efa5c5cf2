#include "kernels/step_cuda_entry.hpp"

namespace longwave::kernels {

std::span<const CudaKernel> cuda_step_kernels() {
  static const auto kCoded = coded_step_kernels();
  static const CudaKernel kKernels[] = {describe<64, false, false>(),
                                        describe<128, false, false>(),
                                        describe<64, true, false>(),
                                        describe<128, true, false>(),
                                        describe<64, false, true>(),
                                        describe<128, false, true>(),
                                        describe<64, true, true>(),
                                        describe<128, true, true>(),
                                        kCoded[0],
                                        kCoded[1],
                                        kCoded[2],
                                        kCoded[3]};
  return kKernels;
}

}  // namespace longwave::kernels
