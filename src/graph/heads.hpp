// Rearranges the features of attention's heads, in the weights around it. No result changes.
#pragma once

#include "graph/graph.hpp"

namespace longwave {

/// `attention`'s RoPE was given for the first features of each head alone, paired within that
/// slice. This moves them to where Rope pairs them.
void spread_rope(Graph& graph, Value attention);

/// Pads every head with zeros to a multiple of `head_dim`, for kernels that take only some sizes.
Graph pad_heads(Graph graph, int head_dim);

/// Makes two heads of each that has twice `head_dim`. Only a GPU can run the result.
Graph halve_heads(Graph graph, int head_dim);

/// Where the halves, end to end, have a feature of a whole key; and the other way round. RoPE's
/// pairs must stay in one half, so the middle quarters change places.
constexpr int halved_feature(int feature, int half_dim) {
  const int quarter = 2 * feature / half_dim % 4;
  return feature + (quarter == 1 ? half_dim / 2 : quarter == 2 ? -half_dim / 2 : 0);
}

/// Pads each head to a power of two of its own, and to 64 at least.
Graph round_heads_up(Graph graph);

/// As pad_heads(), for recurrent layers' keys and values. Only a GPU can run the result.
Graph pad_recurrent_heads(Graph graph, int size);

}  // namespace longwave
