// Deals a graph's work out to the workers.
#pragma once

#include <span>

#include "plan/plan.hpp"
#include "plan/task_graph.hpp"

namespace longwave {

/// Gives each operator one counter and at most one task on a worker. Leaves Plan::shape unset.
Plan place(std::span<const Operator> graph, const Topology& topology);

}  // namespace longwave
