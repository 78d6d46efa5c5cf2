// The step kernels for AMD CDNA, as a code object.
#include "kernels/worker.hpp"

namespace longwave::kernels {

template <int kHeadDim>
LONGWAVE_DEVICE void step() {
  __attribute__((shared)) SharedMemory<kHeadDim> shared;
  // Read in place: indexing a by-value argument would copy it to scratch memory.
  run_step<kHeadDim, false>(*(const Launch*)__builtin_amdgcn_kernarg_segment_ptr(), shared);
}

#define LONGWAVE_STEP_KERNEL                                                               \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(Workgroup::kLaunchThreads, \
                                                                Workgroup::kLaunchThreads))) void

LONGWAVE_STEP_KERNEL longwave_step_64(Launch /*launch*/) { step<64>(); }
LONGWAVE_STEP_KERNEL longwave_step_128(Launch /*launch*/) { step<128>(); }

}  // namespace longwave::kernels
