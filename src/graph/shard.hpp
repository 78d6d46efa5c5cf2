// One rank's shard of a model: some of the heads, of the channels of the MLP or of every expert,
// and of the head's rows. The norms, the embedding, routers, and the biases that follow a sum over
// ranks stay whole.
#pragma once

#include "graph/graph.hpp"

namespace longwave {

/// Throws std::invalid_argument, naming the counts that work, unless the model divides by `ranks`.
void check_divides(const Graph& graph, int ranks);

/// With more ranks than KV heads, several ranks each keep a copy of one.
inline int first_kv_head(const AttentionSpec& whole, int rank, int ranks) {
  return whole.kv_heads * rank / ranks;
}

/// Views of the whole model's tensors, so nothing is read yet.
Graph shard(const Graph& whole, int rank, int ranks);

}  // namespace longwave
