#define LONGWAVE_PERSISTENT
#include "kernels/step_cuda_entry.hpp"

namespace longwave::kernels {

std::array<CudaKernel, 4> coded_step_kernels() {
  return {describe<64, false, false, true>(), describe<128, false, false, true>(),
          describe<64, true, false, true>(), describe<128, true, false, true>()};
}

}  // namespace longwave::kernels
