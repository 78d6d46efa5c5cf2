// A draft that was trained for one target, and reads its hidden states.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "graph/graph.hpp"

namespace longwave {

/// Each is a graph, and a step runs one. It starts from what an earlier step kept.
enum class DraftPass : uint8_t {
  /// Takes the target's hidden states in. For a block it fills the cache with them.
  kRead,
  /// The draft's layers, and its head.
  kBody,
  /// Between two draft tokens of a chain, if the body's result is normalised before it comes back.
  kFeedBack,
  /// For each draft token of a block in turn, if the one before it biases its logits.
  kBias,
};

/// A sequence's last token and then masks, which all see each other.
struct DraftBlock {
  int rows = 0;  ///< With 0 the draft is a chain, which takes a step for each draft token.
  int32_t mask_token = 0;
  /// With 1 a mask foretells the token in its own place, and with 0 every row foretells the next.
  int first_output = 0;

  [[nodiscard]] int draft_tokens() const { return rows - first_output; }
};

struct TrainedDraft {
  std::vector<int> taps;  ///< The target's layers whose inputs it reads. The head counts as one.
  std::map<DraftPass, Graph> passes;
  DraftBlock block{};
};

/// The target, which now keeps its residual at each of the draft's taps.
Graph with_taps(Graph target, const TrainedDraft& draft);

/// For sizing the cache, whose pages hold the draft's layers after the target's. It cannot run.
Graph with_draft_layers(Graph target, const TrainedDraft& draft);

}  // namespace longwave
