// Modulo scheduling: the shortest interval at which a loop's iterations can start.
#pragma once

#include "schedule/graph.hpp"

namespace longwave::schedule {

/// No interval is shorter than the busiest resource allows.
int resource_bound(const Graph& graph);

/// Nor than any cycle of dependences allows: its delay over its distance.
int recurrence_bound(const Graph& graph);

/// Tries intervals upwards from the bounds. The search at each is complete but has a budget of
/// steps, so small loops get the least interval and large ones get a good one soon. It always
/// succeeds on a graph that validate() accepts, and throws as that does on any other.
Schedule modulo_schedule(const Graph& graph);

}  // namespace longwave::schedule
