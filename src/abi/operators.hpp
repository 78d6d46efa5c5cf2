// What fused operators are made of, as every device reads it. Plain data: device code includes
// this.
#pragma once

#include <cstdint>

namespace longwave {

/// What becomes of an operator's results. RMSNorm is folded in: whoever writes `residual` also
/// writes `normed`, the same values times the next norm's weight, and `squares`, one sum of squares
/// a tile. The GEMM that reads `normed` then scales its result by 1 / rms.
enum class Ending : uint8_t {
  kResidual,   ///< Added to the residual.
  kBranch,     ///< Kept with their squares, for a norm that comes before the addition.
  kProjected,  ///< Kept for attention, a recurrent layer or routing.
  kGated,      ///< Outputs come in pairs: the activation of a gate, times its up.
  kLogits,
  /// Of kEmbed: a table's row joins a projection, and is kept for all the layers' gates.
  kLayerInputs,
  kLayerGated,  ///< Their activation, times the layer's own part of that.
};

/// x sigmoid(x (linear + cubic x^2)). That is SiLU, and also the tanh form of GELU, which written
/// this way cannot overflow.
struct Activation {
  float linear = 1;
  float cubic = 0;

  bool operator==(const Activation&) const = default;
};

inline constexpr Activation kSilu{};
inline constexpr Activation kGeluTanh{1.59576912F, 1.59576912F * 0.044715F};

/// Queries grow with their position, by 1 + rate ln(1 + floor(position / period)).
struct QueryGrowth {
  float rate = 0;
  int32_t period = 1;

  bool operator==(const QueryGrowth&) const = default;
};

/// How a device holds a matrix; see formats/. Those from kFp8 on are quantised.
enum class WeightFormat : uint8_t { kBf16, kPacked, kFp8, kInt8, kInt4, kFp4 };

constexpr bool is_quantised(WeightFormat format) { return format >= WeightFormat::kFp8; }

namespace kernels {

/// An Activation, as the power of two in its sigmoid.
struct GateExponent {
  float linear;
  float cubic;

  static constexpr GateExponent of(Activation activation) {
    constexpr float kLog2E = 1.44269504F;
    return {-activation.linear * kLog2E, -activation.cubic * kLog2E};
  }
};

}  // namespace kernels
}  // namespace longwave
