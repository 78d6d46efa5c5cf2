// Deals a graph's work out to the workers.
#pragma once

#include <span>

#include "plan/plan.hpp"
#include "plan/task_graph.hpp"

namespace longwave {

/// Gives each operator one counter. Leaves the plan's shape and tiling unset.
Plan place(std::span<const Operator> graph, const Topology& topology);

}  // namespace longwave
