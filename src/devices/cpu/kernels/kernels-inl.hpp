// Every kernel, for the vector layer in namespace LONGWAVE_TARGET. There is no include guard, since
// Highway compiles its includer once for each instruction set. The layer provides:
//
//   Floats                    a vector with + - * /, of kLanes lanes; the machine has kRegisters
//   splat, store, first_lane
//   load_as<DType>(bytes)     kLanes values of any alignment, widened
//   mul_add(a, b, c)          a * b + c, fused or not, but always alike
//   at_least(x, floor)        the larger, and x if either is NaN
//   low_bits_as_exponent(x)   x's bits shifted left by 23
//   sum_of_lanes, max_of_lanes
//   store_sums(a, b, c, d, to)  the four vectors' sums, each by the same tree
//   Ints                      a vector of as many int32_t, with + and &
//   splat_int, load_ints, load_unsigned_bytes, shift_left, shift_right
//   to_floats, as_floats      by value, and by bits
//   load_e4m3_as_f16(bytes)   kLanes codes with f16's bias, which makes them 2^8 too small
//   look_up_bytes(table, x)   each byte of x picks one of 16
//
// The includer also brings in <algorithm>, <array>, <limits>, <numbers>, checkpoint/float16.hpp and
// kernels.hpp beforehand, so that they are not compiled for the instruction set.

// clang-format off
#include "devices/cpu/kernels/elementwise-inl.hpp"
#include "devices/cpu/kernels/attention-inl.hpp"
#include "devices/cpu/kernels/delta_rule-inl.hpp"
#include "devices/cpu/kernels/gemm-inl.hpp"
#include "devices/cpu/kernels/quantised_gemm-inl.hpp"
// clang-format on

namespace longwave::cpu::LONGWAVE_TARGET {

inline Kernels make_kernels(const char* target) {
  return {.target = target,
          .gemm = {multiply<Widening<DType::kBf16>>, multiply<Widening<DType::kF16>>,
                   multiply<Widening<DType::kF32>>},
          .quantised_gemms = {multiply_quantised<WeightFormat::kFp8>,
                              multiply_quantised<WeightFormat::kInt8>,
                              multiply_quantised<WeightFormat::kInt4>,
                              multiply_quantised<WeightFormat::kFp4>},
          .attend = attend,
          .delta_rule = apply_delta_rule,
          .gate = apply_gate,
          .soft_cap = apply_soft_cap,
          .narrow = narrow,
          .weigh = weigh,
          .stream = stream};
}

}  // namespace longwave::cpu::LONGWAVE_TARGET
