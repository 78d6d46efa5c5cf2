// Quantises a matrix of floats as it is read, by rounding each weight to the nearest level.
#pragma once

#include <string>

#include "checkpoint/quantised_matrix.hpp"
#include "checkpoint/tensor.hpp"

namespace longwave {

/// Integers in groups within a row get zero points; any other scale is symmetric. kFp4 has no use
/// for `group`, since its fine scales do all the work.
Tensor rounded(const Tensor& matrix, WeightFormat format, ScaleGroup group, std::string name);

/// As rounded(), for a synthetic matrix whose values only need the right spread. In kFp4 its codes
/// are drawn as they are, or the largest models would take minutes to make.
Tensor seeded_quantised(const Tensor& matrix, WeightFormat format, ScaleGroup group,
                        std::string name);

}  // namespace longwave
