// Matrices spread over a wave's registers, with the layout in the type.
#pragma once

#include "types.hpp"

namespace longwave::wave {

/// Layout says where a lane's value `i` lies: row(lane, i) and column(lane, i).
template <class Arch, class T, class Layout>
struct Fragment {
  static constexpr int kRows = Layout::kRows;
  static constexpr int kColumns = Layout::kColumns;
  static constexpr int kValues = kRows * kColumns / Arch::kWaveSize;

  T at[kValues];

  /// Takes each of this lane's values from value_at(row, column).
  template <class ValueAt>
  static LONGWAVE_DEVICE Fragment from(ValueAt value_at) {
    Fragment fragment;
    fragment.for_each([&](int row, int column, T& value) { value = value_at(row, column); });
    return fragment;
  }

  /// Calls visit(row, column, value) for each of this lane's values.
  template <class Visit>
  LONGWAVE_DEVICE void for_each(Visit visit) {
    const int lane = Arch::lane();
#pragma unroll
    for (int i = 0; i < kValues; ++i) visit(Layout::row(lane, i), Layout::column(lane, i), at[i]);
  }
};

/// C[kM, kN] += A[kM, kK] B[kK, kN] on the matrix cores, for T of F16 or Bf16 and sums in float.
/// It has Fragment types A, B and C, and multiply(c, a, b), which every lane must call.
/// 16 x 16 x 16 exists on every architecture.
template <class Arch, class T, int kM, int kN, int kK>
struct Mma;

}  // namespace longwave::wave
