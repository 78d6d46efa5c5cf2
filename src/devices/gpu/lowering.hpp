// From a graph to the tables of operators that the GPU kernels read.
#pragma once

#include <string>

#include "abi/device_model.hpp"
#include "graph/program.hpp"

namespace longwave::gpu {

/// Why the kernels cannot run this model; empty if they can.
std::string unsupported(const Graph& graph);

/// With its heads padded to a size that has kernels. Throws std::invalid_argument for a model that
/// is unsupported.
Graph with_kernel_heads(const Graph& graph);

/// How many splits attention to one row's context may have.
int max_splits(const AttentionSpec& spec);

/// Every size and constant, and no pointer.
kernels::DeviceModel lower(const Program& program);

}  // namespace longwave::gpu
