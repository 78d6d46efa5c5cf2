// Reductions over groups of lanes.
#pragma once

#include "types.hpp"

namespace longwave::wave {

struct Sum {
  template <class T>
  LONGWAVE_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  template <class T>
  LONGWAVE_DEVICE T operator()(T a, T b) const {
    return wave::max(a, b);
  }
};

struct Min {
  template <class T>
  LONGWAVE_DEVICE T operator()(T a, T b) const {
    return wave::min(a, b);
  }
};

/// Combines `x` over each aligned group of kLanes lanes. Every lane of the wave must call; every
/// lane gets its group's result.
template <class Arch, int kLanes = Arch::kWaveSize, class T, class Op>
LONGWAVE_DEVICE T reduce(T x, Op op) {
  static_assert(kLanes <= Arch::kWaveSize && (kLanes & (kLanes - 1)) == 0);
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2) x = op(x, Arch::shuffle_xor(x, step));
  return x;
}

}  // namespace longwave::wave
