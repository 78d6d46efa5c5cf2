// What the wave library's checking kernels and their host side agree on.
#pragma once

#include <cstdint>

namespace longwave::selftest {

/// Every checking kernel's one argument.
struct Job {
  const void* in;
  void* out;
  int32_t variant;
  int32_t count;
};

inline constexpr int kThreads = 256;
/// The block primitives also run in a block whose waves are no power of two.
inline constexpr int kOddThreads = 192;

/// The order of a `variant` that names a type.
enum class ValueType : int32_t { kF32, kF64, kI32, kI64, kF16, kBf16 };

/// Results of reduce, reduce_to_last or reduce_to_first, inclusive_scan and exclusive_scan.
inline constexpr int kPrimitives = 4;
/// Sum, Max and Min.
inline constexpr int kOperators = 3;

inline constexpr int kTileWords = 8 * kThreads;
inline constexpr int kMatrixSide = 64;
inline constexpr float kEpsilon = 1e-5F;

struct MatrixShape {
  int m;
  int n;
  int k;
};

inline constexpr MatrixShape kCdnaShapes[] = {
    {16, 16, 16}, {32, 32, 8}, {16, 16, 32}, {32, 32, 16}};
/// The last is wgmma's.
inline constexpr MatrixShape kHopperShapes[] = {{16, 16, 16}, {16, 8, 16}, {64, 64, 64}};

#define LONGWAVE_CHECKING_KERNELS(X) \
  X(groups) X(blocks) X(lanes) X(pipeline) X(matrices) X(counters) X(norms)

}  // namespace longwave::selftest
