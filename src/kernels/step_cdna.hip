// The step kernels for AMD CDNA, as a code object.
#include "kernels/worker.hpp"

namespace longwave::kernels {

template <int kHeadDim, bool kWide>
LONGWAVE_DEVICE void step() {
  __attribute__((shared)) SharedMemory<kHeadDim, kWide> shared;
  // Read in place: indexing a by-value argument would copy it to scratch memory.
  run_step<kHeadDim, kWide, false>(*(const Launch*)__builtin_amdgcn_kernarg_segment_ptr(), shared);
}

#define LONGWAVE_STEP_KERNEL                                                               \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(Workgroup::kLaunchThreads, \
                                                                Workgroup::kLaunchThreads))) void

LONGWAVE_STEP_KERNEL longwave_step_64(Launch /*launch*/) { step<64, false>(); }
LONGWAVE_STEP_KERNEL longwave_step_128(Launch /*launch*/) { step<128, false>(); }
LONGWAVE_STEP_KERNEL longwave_wide_step_64(Launch /*launch*/) { step<64, true>(); }
LONGWAVE_STEP_KERNEL longwave_wide_step_128(Launch /*launch*/) { step<128, true>(); }

}  // namespace longwave::kernels
