// The parts of a graph that have no GPU kernel.
#pragma once

#include <string>

#include "graph/graph.hpp"

namespace longwave::gpu {

/// Names the first, or is empty.
inline std::string cpu_only_part(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (const auto* attention = node.as<op::Attention>()) {
      if (attention->spec.normalises_values) return "a norm on attention's values";
      if (attention->spec.borrows) return "layers that share keys and values";
    }
    if (const auto* experts = node.as<op::Experts>()) {
      if (experts->scales.present()) return "a scale for each expert";
    }
    if (node.as<op::NormedSum>() != nullptr) return "experts beside an MLP";
    if (node.as<op::LayerInputs>() != nullptr) return "an embedding for each layer";
    if (node.as<op::Rescale>() != nullptr) return "a scale on each layer's result";
  }
  return {};
}

}  // namespace longwave::gpu
