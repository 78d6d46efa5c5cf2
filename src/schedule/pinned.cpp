#include "schedule/pinned.hpp"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <vector>

namespace longwave::schedule {

std::variant<Schedule, Conflict> complete(const Graph& graph, int interval,
                                          std::span<const Wish> wishes) {
  // How late each op can be, and the pinned op that says so.
  std::vector<int64_t> latest(graph.size(), INT_MAX);
  std::vector<int> limiter(graph.size());
  for (int node = 0; node < graph.size(); ++node) {
    if (wishes[node].pinned) latest[node] = wishes[node].cycle.value_or(0);
    limiter[node] = node;
  }
  for (bool moved = true; moved;) {
    moved = false;
    for (const Dependence& edge : graph.dependences) {
      const int64_t limit = latest[edge.to] + int64_t{edge.distance} * interval;
      if (limit >= latest[edge.from]) continue;
      if (wishes[edge.from].pinned) return Conflict{edge.from, limiter[edge.to]};
      latest[edge.from] = limit;
      limiter[edge.from] = limiter[edge.to];
      moved = true;
    }
  }

  // No op starts past its limit, so none can push another past its own.
  Schedule schedule{interval, {}};
  for (int node = 0; node < graph.size(); ++node) {
    schedule.cycles.push_back(
        static_cast<int>(std::min<int64_t>(wishes[node].cycle.value_or(0), latest[node])));
  }
  for (bool moved = true; moved;) {
    moved = false;
    for (const Dependence& edge : graph.dependences) {
      const int ready = schedule.cycles[edge.from] - edge.distance * interval;
      if (ready <= schedule.cycles[edge.to]) continue;
      schedule.cycles[edge.to] = ready;
      moved = true;
    }
  }
  return schedule;
}

}  // namespace longwave::schedule
