// The one matrix that a GEMM's parts make on a GPU: one after another, or with the rows of a gate
// and its up alternating.
#pragma once

#include <cstdint>
#include <span>

#include "abi/quantised_block.hpp"
#include "graph/operators.hpp"

namespace longwave {

/// At or past the tensor's last row, it is padding.
struct MatrixRow {
  const Tensor* tensor;
  int64_t row;
};

int fused_rows(std::span<const Projection> parts);
/// With &Projection::bias, it is that row's entry of a bias, which may be absent.
MatrixRow fused_row(std::span<const Projection> parts, Ending ending, int64_t row,
                    Tensor Projection::* member = &Projection::weight);

/// The smallest blocks that hold the matrix exactly. Their format is kBf16 if none do: if a part is
/// not quantised, the formats have none in common, or a cut or padding has broken the groups.
QuantisedBlock quantised_layout(std::span<const Projection> parts, Ending ending);

}  // namespace longwave
