// The library's flash attention over five cores, each one step from the one before.
#include "dot_core.hpp"
#include "kernels/arch/cdna_kernel.hpp"
#include "kernels/attention/flash_attention.hpp"

namespace longwave::bench {

using kernels::FlashLaunch;
using wave::F16;

template <int kHeadDim, bool kPrefetch>
using MfmaCore =
    wave::MfmaAttention<F16, kHeadDim, 1,
                        wave::HeadStream<wave::LdsWorkgroup, F16, kHeadDim, 1, kPrefetch>>;

template <class Core>
LONGWAVE_DEVICE void run() {
  __attribute__((shared)) typename Core::Shared shared;
  kernels::flash_attention<F16, Core>(kernels::argument<FlashLaunch>(), shared);
}

#define STEPS(size)                                                                        \
  LONGWAVE_CDNA_KERNEL shuffle_##size(FlashLaunch) { run<DotCore<size, false, false>>(); } \
  LONGWAVE_CDNA_KERNEL dpp_##size(FlashLaunch) { run<DotCore<size, true, false>>(); }      \
  LONGWAVE_CDNA_KERNEL prefetch_##size(FlashLaunch) { run<DotCore<size, true, true>>(); }  \
  LONGWAVE_CDNA_KERNEL mfma_##size(FlashLaunch) { run<MfmaCore<size, false>>(); }          \
  LONGWAVE_CDNA_KERNEL all_##size(FlashLaunch) { run<MfmaCore<size, true>>(); }

STEPS(64)
STEPS(128)

}  // namespace longwave::bench
