#include "graph/draft.hpp"

#include <algorithm>

namespace longwave {

Graph with_taps(Graph target, const TrainedDraft& draft) {
  for (const int tap : draft.taps) {
    const auto follows = [&](const Node& node) {
      return node.layer >= tap && node.as<op::Embedding>() == nullptr &&
             node.as<op::Scale>() == nullptr;
    };
    const auto next = std::ranges::find_if(target.nodes, follows);
    target.kept.push_back(static_cast<Value>(next - target.nodes.begin()) - 1);
  }
  return target;
}

Graph with_draft_layers(Graph target, const TrainedDraft& draft) {
  for (const Node& node : draft.passes.at(DraftPass::kBody).nodes) {
    if (node.as<op::Attention>() != nullptr) target.add(node);
  }
  return target;
}

}  // namespace longwave
