// Quantises a matrix of floats as it is read, by rounding each weight to the nearest level.
#pragma once

#include <string>

#include "checkpoint/quantised_matrix.hpp"
#include "checkpoint/tensor.hpp"

namespace longwave {

/// Integers in groups within a row get zero points; any other scale is symmetric. kFp4 has no use
/// for `group`, since its fine scales do all the work.
Tensor rounded(const Tensor& matrix, WeightFormat format, ScaleGroup group, std::string name);

}  // namespace longwave
