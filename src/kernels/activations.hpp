// Functions of one value that step and prefill kernels share.
#pragma once

#include "abi/device_model.hpp"
#include "kernels/arch/arch.hpp"

namespace longwave::kernels {

/// A compiler may fuse `a * b` with a later sum in one kernel and not in another, but never this.
/// Code that several kernels must round alike uses it, or spells the fused form.
LONGWAVE_DEVICE float product(float a, float b) { return __builtin_fmaf(a, b, 0); }

LONGWAVE_DEVICE float sigmoid(float x) {
  return Arch::reciprocal(1 + Arch::exp2(x * -1.44269504F));
}

LONGWAVE_DEVICE float activate(float x, GateExponent gate) {
  return x * Arch::reciprocal(1 + Arch::exp2(x * __builtin_fmaf(gate.cubic * x, x, gate.linear)));
}

/// An expert's activation times its up, as GateClamp says. A NaN stays one.
LONGWAVE_DEVICE float clamped_gate(float gate, float up, GateExponent exponent,
                                   const DeviceRouting& routing) {
  const float limit = routing.gate_limit;
  up = up > limit ? limit : up < -limit ? -limit : up;
  return activate(gate > limit ? limit : gate, exponent) * (up + routing.up_offset);
}

/// cap tanh(x / cap), which reaches the cap where the exponential overflows.
class SoftCap {
 public:
  LONGWAVE_DEVICE explicit SoftCap(float cap)
      : cap_(cap), slope_(2.88539008F * Arch::reciprocal(cap)) {}

  LONGWAVE_DEVICE float operator()(float x) const {
    return __builtin_fmaf(-2 * cap_, Arch::reciprocal(1 + Arch::exp2(x * slope_)), cap_);
  }

 private:
  float cap_;
  float slope_;  // 2 log2(e) / cap
};

}  // namespace longwave::kernels
