// Judges a schedule by playing it. It shares no logic with the schedulers.
#pragma once

#include <optional>
#include <string>

#include "schedule/graph.hpp"

namespace longwave::schedule {

/// The first dependence whose ends would run in the wrong order. Delays and resources only cost
/// time on a GPU, so a schedule that passes this computes the right values.
std::optional<Dependence> find_misordered(const Graph& graph, const Schedule& schedule);

/// Empty if the schedule also keeps every delay and overbooks no resource; otherwise what is wrong.
std::string check(const Graph& graph, const Schedule& schedule);

}  // namespace longwave::schedule
