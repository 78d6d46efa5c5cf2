#define LONGWAVE_PERSISTENT
#include "kernels/step_cuda_entry.hpp"

namespace longwave::kernels {

std::array<CudaKernel, 4> wide_step_kernels() {
  return {describe<64, true, false>(), describe<128, true, false>(), describe<64, true, true>(),
          describe<128, true, true>()};
}

}  // namespace longwave::kernels
