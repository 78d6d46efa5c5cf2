// Reductions and scans over a workgroup, in two phases: within each wave, then over the waves.
#pragma once

#include "counter.hpp"
#include "reduce.hpp"

namespace longwave::wave {

/// Lives in shared memory. Every thread of a one-dimensional workgroup of kThreads must call; one
/// with no value passes Op::kIdentity. A barrier must come between two calls on one object.
template <class Arch, int kThreads, class T>
class Block {
 public:
  using Result = Widened<T>;

  /// Every thread gets the result.
  template <class Op>
  LONGWAVE_DEVICE Result reduce(T x, Op op) {
    share(wave::reduce_to_last<Arch>(x, op));
    return total(op);
  }

  /// Only thread 0 does, which spares the other waves the second phase.
  template <class Op>
  LONGWAVE_DEVICE Result reduce_to_first(T x, Op op) {
    const Result own = wave::reduce_to_last<Arch>(x, op);
    share(own);
    return Arch::thread() == 0 ? total(op) : own;
  }

  template <class Op>
  LONGWAVE_DEVICE Result inclusive_scan(T x, Op op) {
    const Result own = wave::inclusive_scan<Arch>(x, op);
    share(own);
    return after_earlier_waves(own, op);
  }

  template <class Op>
  LONGWAVE_DEVICE Result exclusive_scan(T x, Op op) {
    const Result own = wave::exclusive_scan<Arch>(x, op);
    share(op(own, widen<Arch>(x)));
    return after_earlier_waves(own, op);
  }

 private:
  static_assert(kThreads > 0 && kThreads % Arch::kWaveSize == 0, "a block is whole waves");
  static constexpr int kWaves = kThreads / Arch::kWaveSize;

  LONGWAVE_DEVICE void share(Result in_last_lane) {
    const auto thread = static_cast<unsigned>(Arch::thread());
    if (thread % Arch::kWaveSize == Arch::kWaveSize - 1) {
      of_wave_[thread / Arch::kWaveSize] = in_last_lane;
    }
    barrier<Arch>();
  }

  template <class Op>
  LONGWAVE_DEVICE Result total(Op op) const {
    Result result = of_wave_[0];
#pragma unroll
    for (int i = 1; i < kWaves; ++i) result = op(result, of_wave_[i]);
    return result;
  }

  template <class Op>
  LONGWAVE_DEVICE Result after_earlier_waves(Result own, Op op) const {
    // Every thread loads every wave's, so that the loads merge into wide ones.
    Result running = of_wave_[0];
    Result earlier = running;
#pragma unroll
    for (int i = 2; i < kWaves; ++i) {
      running = op(running, of_wave_[i - 1]);
      earlier = Arch::thread() >= i * Arch::kWaveSize ? running : earlier;
    }
    return Arch::thread() >= Arch::kWaveSize ? op(earlier, own) : own;
  }

  alignas(16) Result of_wave_[kWaves];
};

}  // namespace longwave::wave
