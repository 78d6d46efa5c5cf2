// A model, or a part of one, as data. Nothing that reads it knows a family or the order of a layer.
#pragma once

#include <variant>
#include <vector>

#include "graph/operators.hpp"

namespace longwave {

/// A node's result, by the node's place in the graph.
using Value = int;
inline constexpr Value kNoValue = -1;

struct Node {
  Operator op;
  Value input = kNoValue;
  /// What an Add or a NormedSum adds, the router's logits for Experts, or a LayerGate's inputs.
  Value branch = kNoValue;
  int width = 0;  ///< Of its result.
  int layer =
      0;  ///< In the whole model. The embedding is in the first, and the head past the last.

  template <class Op>
  [[nodiscard]] const Op* as() const {
    return std::get_if<Op>(&op);
  }
  template <class Op>
  [[nodiscard]] Op* as() {
    return std::get_if<Op>(&op);
  }
};

struct Graph {
  /// Each follows its inputs. The last gives the logits, or the residual if there is no head.
  std::vector<Node> nodes;
  int hidden = 0;
  int vocab = 0;  ///< Of the whole model, as are the next two.
  int layers = 0;
  int max_positions = 0;
  /// Layers with one window are a KV group, and share a page table. The widest comes first. A part
  /// of a model keeps the whole one's groups, though some may be empty.
  std::vector<int> kv_windows;
  /// Of one rank's shard; a whole model has no ranks.
  int rank = 0;
  int ranks = 0;
  /// What a step leaves for a draft's Features, end to end: residuals, or a last Linear's results.
  std::vector<Value> kept;
  int first_kv_layer = 0;  ///< Of a draft, whose layers follow its target's in the cache.

  Value add(Node node);

  [[nodiscard]] bool sharded() const { return ranks > 0; }
  /// Whether any of its matrices is.
  [[nodiscard]] bool quantised() const;
  [[nodiscard]] bool has_experts() const;
  /// In order, less those that borrow. The KV cache numbers its layers so.
  [[nodiscard]] std::vector<AttentionSpec> attention_layers() const;
  /// Which of the model's layers each of those is in.
  [[nodiscard]] std::vector<int> cached_layers() const;
  [[nodiscard]] std::vector<DeltaNetSpec> recurrent_layers() const;
  /// Every tensor, and a tied one once.
  [[nodiscard]] std::vector<Tensor> tensors() const;
};

/// Sets kv_windows, and each attention's group.
void assign_kv_groups(Graph& graph);

/// The nodes of layers [first, end), where the head is layer `graph.layers`. Unless it starts at
/// the embedding, it starts with an Input. Only the residual may cross the cuts.
Graph layer_range(const Graph& graph, int first, int end);

}  // namespace longwave
