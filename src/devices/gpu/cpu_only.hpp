// The parts of a graph that have no GPU kernel.
#pragma once

#include <string>

#include "graph/graph.hpp"

namespace longwave::gpu {

/// Names the first, or is empty.
inline std::string cpu_only_part(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (node.as<op::DeltaNet>() != nullptr) return "recurrent layers (gated DeltaNet)";
    if (const auto* attention = node.as<op::Attention>()) {
      if (attention->spec.gated) return "gated attention";
    }
    if (const auto* experts = node.as<op::Experts>()) {
      if (experts->routing.gates_shared) return "a gated shared expert";
    }
  }
  return {};
}

}  // namespace longwave::gpu
