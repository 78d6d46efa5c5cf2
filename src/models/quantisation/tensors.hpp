// The tensors that each maker stores a quantised matrix in.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/checkpoint.hpp"
#include "models/quantisation/scheme.hpp"

namespace longwave {

/// Whether the checkpoint has codes for a module such as "model.layers.0.mlp.up_proj".
bool holds_quantised(const Checkpoint& checkpoint, const std::string& module);

/// It reads the scales. Throws std::invalid_argument, naming the tensor, if one is missing, has
/// another type or shape, or is a scale that is not finite.
Tensor take_quantised(Checkpoint& checkpoint, const std::string& module, const Shape& shape,
                      const QuantisationScheme& scheme);

/// The matrices of a stack [count, rows, cols] that is stored as NAME_blocks and NAME_scales. Each
/// comes as `parts` matrices, whose rows alternate in the file. It throws as take_quantised() does.
std::vector<Tensor> take_mxfp4_stack(Checkpoint& checkpoint, const std::string& name,
                                     const Shape& shape, int parts);

/// Takes what a quantised checkpoint holds that we have no use for, and returns the notes for it.
std::vector<std::string> pass_over_extras(Checkpoint& checkpoint);

}  // namespace longwave
