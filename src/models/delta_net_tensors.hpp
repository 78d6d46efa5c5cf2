// How a gated DeltaNet layer lies in a config and in a checkpoint.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/json.hpp"
#include "graph/operators.hpp"
#include "models/tensor_source.hpp"

namespace longwave {

DeltaNetSpec read_delta_net(const Fields& config, Activation activation);

/// Fills in the tensors of `recurrent`, whose spec is set, but for its norm, and returns its
/// projection's parts. `block` starts their names. `fused` is as in Builder::delta_net().
std::vector<Projection> take_delta_net(const TensorSource& source, const std::string& block,
                                       int hidden, bool fused, op::DeltaNet& recurrent);

}  // namespace longwave
