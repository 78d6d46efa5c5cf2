// Completes a schedule of which somebody has fixed a part.
#pragma once

#include <optional>
#include <span>
#include <variant>

#include "schedule/graph.hpp"

namespace longwave::schedule {

struct Wish {
  std::optional<int> cycle;  ///< With none, the op goes as early as it can.
  bool pinned = false;       ///< Otherwise the cycle gives way to dependences.
};

/// `to` is pinned ahead of `from`, on which it depends, directly or through other ops.
struct Conflict {
  int from;
  int to;
};

/// Keeps the order of every dependence, but not its delay. There is one wish for each node.
std::variant<Schedule, Conflict> complete(const Graph& graph, int interval,
                                          std::span<const Wish> wishes);

}  // namespace longwave::schedule
