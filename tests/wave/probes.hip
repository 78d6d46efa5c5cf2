// One primitive to a kernel, for check_disassembly.py to count against the plain copy.
#include <longwave/wave/wave.hpp>

using namespace longwave::wave;

#define PROBE(name, result)                                          \
  extern "C" LONGWAVE_KERNEL(64) name(const float* in, float* out) { \
    const float x = in[Native::thread()];                            \
    out[Native::thread()] = result;                                  \
  }

PROBE(copy, x)
PROBE(sum_to_last, reduce_to_last<Native>(x, Sum{}))
PROBE(sum_to_all, reduce<Native>(x, Sum{}))
PROBE(sum_scan, inclusive_scan<Native>(x, Sum{}))
PROBE(shuffle_lanes, (shuffle<Native, 64>(x, bit_cast<int>(x))))

/// The kernels of the header, as a user would name them.
template __attribute__((global)) void longwave::wave::rms_norm<RowShape<Bf16>>(Bf16*, const Bf16*,
                                                                               const Bf16*, int,
                                                                               float);
