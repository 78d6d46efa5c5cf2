// A schedule as a table for people.
#pragma once

#include <string>

#include "schedule/graph.hpp"

namespace longwave::schedule {

/// A row for each cycle of the interval, with a column for each stage and then each resource's use.
std::string draw(const Graph& graph, const Schedule& schedule);

}  // namespace longwave::schedule
