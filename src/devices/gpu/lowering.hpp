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

/// And then with any that are still too large in halves. Ranks must take their heads before this.
Graph with_halved_heads(const Graph& graph);

/// As kernels::kExtendedHeadDim describes them.
bool needs_extended_kernels(const Program& program);

/// That of its attention, or any size that has kernels.
int head_dim_of(const Program& program);

/// How far into Buffers::projected an operator writes.
int projected_floats(const kernels::DeviceOp& op);

/// How many splits attention to one row's context may have.
int max_splits(const AttentionSpec& spec);

/// Every size and constant, and no pointer.
kernels::DeviceModel lower(const Program& program);

}  // namespace longwave::gpu
