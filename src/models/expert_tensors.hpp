// How a layer's experts lie in a checkpoint: each in tensors of its own, or all in stacks.
#pragma once

#include <string>
#include <vector>

#include "graph/operators.hpp"
#include "models/tensor_source.hpp"

namespace longwave {

/// What the tensors' names cannot tell.
struct ExpertLayout {
  const char* router = "mlp.gate";  ///< The usual one of its names.
  bool biases = false;              ///< Of the router, and of each matrix.
  /// Whether a stack of floats is [expert, inputs, outputs], and gates alternate with ups.
  bool transposed = false;
  bool in_block = true;  ///< Whether the experts' names start as the router's does.
};

/// Fills in the tensors of `experts`, whose routing is set, and returns the router's parts. `layer`
/// starts the names of the layer's tensors.
std::vector<Projection> take_experts(const TensorSource& source, const std::string& layer,
                                     int hidden, int channels, const ExpertLayout& layout,
                                     op::Experts& experts);

}  // namespace longwave
