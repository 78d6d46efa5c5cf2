// What a Tensor has of a quantised matrix: some of its rows and columns, perhaps with zeros
// between.
#pragma once

#include <memory>
#include <span>

#include "checkpoint/axis.hpp"
#include "checkpoint/quantised_matrix.hpp"
#include "checkpoint/tensor.hpp"

namespace longwave {

struct QuantisedView {
  std::shared_ptr<const QuantisedMatrix> matrix;
  Axis rows;
  Axis cols;

  [[nodiscard]] WeightFormat format() const { return matrix->description().format; }
  [[nodiscard]] ScaleGroup group() const { return matrix->description().group; }

  /// The width of its own groups: ScaleGroup::kWhole, 128, 64 or 32. It is 0 if the view cuts
  /// through the matrix's groups more finely, and so can only be dequantised.
  [[nodiscard]] int shared_cols() const;

  /// Rows [first, first + count) go to `out`'s rows `to`, `to + step` and so on, which must be new.
  /// `first_col` is a multiple of CodeRows::kAlignment. Columns that it lacks get the level 0, and
  /// rows that it lacks are left alone. shared_cols() must not be 0.
  void read(int first, int count, int first_col, CodeRows& out, int to, int step) const;

  void dequantise(int row, int first_col, std::span<float> out) const;
};

Tensor tensor_of(QuantisedView view);
Tensor tensor_of(const std::shared_ptr<const QuantisedMatrix>& matrix);

}  // namespace longwave
