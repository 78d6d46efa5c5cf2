#include "schedule/graph.hpp"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <tuple>

namespace longwave::schedule {

int Schedule::stages() const {
  return cycles.empty() ? 1 : std::ranges::max(cycles) / interval + 1;
}

std::vector<int> Schedule::kernel_order() const {
  std::vector<int> order(cycles.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(
      order, {}, [&](int node) { return std::tuple(cycles[node] % interval, -stage(node), node); });
  return order;
}

void validate(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    for (const Reservation& held : node.reservations) {
      if (held.resource < 0 || held.resource >= std::ssize(graph.resources) || held.offset < 0) {
        throw std::invalid_argument(node.name + " reserves an unknown resource, or in the past");
      }
      const Resource& resource = graph.resources[held.resource];
      const auto at_once = std::ranges::count_if(node.reservations, [&](const Reservation& other) {
        return other.resource == held.resource && other.offset == held.offset;
      });
      if (at_once > resource.units) {
        throw std::invalid_argument(node.name + " needs more than the " +
                                    std::to_string(resource.units) + " units of " + resource.name);
      }
    }
  }
  for (const auto& [from, to, delay, distance] : graph.dependences) {
    if (std::min({from, to, delay, distance}) < 0 || std::max(from, to) >= graph.size()) {
      throw std::invalid_argument("the dependence from " + std::to_string(from) + " to " +
                                  std::to_string(to) + " has an unknown end or a negative weight");
    }
    if (distance == 0 && from >= to) {
      throw std::invalid_argument(graph.nodes[to].name + " depends on " + graph.nodes[from].name +
                                  " of its own iteration, which does not come before it");
    }
  }
}

}  // namespace longwave::schedule
