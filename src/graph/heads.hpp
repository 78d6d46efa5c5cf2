// Rearranges the features of attention's heads, in the weights around it. No result changes.
#pragma once

#include "graph/graph.hpp"

namespace longwave {

/// `attention`'s RoPE was given for the first features of each head alone, paired within that
/// slice. This moves them to where Rope pairs them.
void spread_rope(Graph& graph, Value attention);

/// Pads every smaller head with zeros to `head_dim`, for kernels that take only some sizes.
Graph pad_heads(Graph graph, int head_dim);

/// Pads each head to a power of two of its own, and to 64 at least.
Graph round_heads_up(Graph graph);

/// As pad_heads(), for recurrent layers' keys and values. Only a GPU can run the result.
Graph pad_recurrent_heads(Graph graph, int size);

}  // namespace longwave
