#include "schedule/checker.hpp"

#include <algorithm>
#include <cstdint>
#include <map>
#include <tuple>
#include <utility>

namespace longwave::schedule {
namespace {

int64_t start(const Schedule& schedule, int node, int iteration) {
  return schedule.cycles[node] + int64_t{iteration} * schedule.interval;
}

/// Plays iterations until the first has ended, by when every overlap has occurred.
std::string check_resources(const Graph& graph, const Schedule& schedule) {
  int64_t end = 0;
  for (int node = 0; node < graph.size(); ++node) {
    for (const Reservation& held : graph.nodes[node].reservations) {
      end = std::max(end, start(schedule, node, 0) + held.offset);
    }
  }
  std::map<std::pair<int64_t, int>, int> holders;
  for (int iteration = 0; int64_t{iteration} * schedule.interval <= end; ++iteration) {
    for (int node = 0; node < graph.size(); ++node) {
      for (const Reservation& held : graph.nodes[node].reservations) {
        const int64_t cycle = start(schedule, node, iteration) + held.offset;
        const Resource& resource = graph.resources[held.resource];
        if (++holders[{cycle, held.resource}] > resource.units) {
          return graph.nodes[node].name + " finds no free unit of " + resource.name + " in cycle " +
                 std::to_string(cycle);
        }
      }
    }
  }
  return {};
}

}  // namespace

std::optional<Dependence> find_misordered(const Graph& graph, const Schedule& schedule) {
  const auto turn = [&](int node, int iteration) {
    return std::tuple(start(schedule, node, iteration), iteration, node);
  };
  for (const Dependence& edge : graph.dependences) {
    if (turn(edge.to, edge.distance) <= turn(edge.from, 0)) return edge;
  }
  return std::nullopt;
}

std::string check(const Graph& graph, const Schedule& schedule) {
  if (schedule.interval < 1) return "the interval is not positive";
  if (schedule.cycles.size() != graph.nodes.size()) return "there is not one cycle for each op";
  for (int node = 0; node < graph.size(); ++node) {
    if (schedule.cycles[node] < 0) return graph.nodes[node].name + " starts before cycle 0";
  }
  if (const auto edge = find_misordered(graph, schedule)) {
    return graph.nodes[edge->to].name + " runs before " + graph.nodes[edge->from].name;
  }
  for (const auto& [from, to, delay, distance] : graph.dependences) {
    if (start(schedule, to, distance) - start(schedule, from, 0) < delay) {
      return graph.nodes[to].name + " starts less than " + std::to_string(delay) +
             " cycles after " + graph.nodes[from].name;
    }
  }
  return check_resources(graph, schedule);
}

}  // namespace longwave::schedule
