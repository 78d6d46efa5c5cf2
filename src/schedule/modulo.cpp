#include "schedule/modulo.hpp"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

namespace longwave::schedule {
namespace {

using Successors = std::vector<std::vector<Dependence>>;

Successors successors_of(const Graph& graph) {
  Successors successors(graph.size());
  for (const Dependence& edge : graph.dependences) successors[edge.from].push_back(edge);
  return successors;
}

/// Each node's earliest cycle if resources were free; none if a recurrence outlasts the interval.
std::optional<std::vector<int>> earliest_cycles(const Successors& successors, int interval) {
  std::vector<int> cycles(successors.size());
  // A pass in program order follows any run of forward edges, and a path has few others.
  int passes = 2;
  for (const auto& edges : successors) {
    passes += std::ranges::any_of(edges, [](const Dependence& e) { return e.to <= e.from; });
  }
  while (passes-- > 0) {
    bool moved = false;
    for (const auto& edges : successors) {
      for (const auto& [from, to, delay, distance] : edges) {
        const int64_t ready = cycles[from] + delay - int64_t{distance} * interval;
        if (ready <= cycles[to]) continue;
        cycles[to] = static_cast<int>(ready);
        moved = true;
      }
    }
    if (!moved) return cycles;
  }
  return std::nullopt;
}

/// Gives one node after another a row of the modulo reservation table, backtracking when stuck.
///
/// Only rows are chosen. A node keeps its row but moves to a later stage when a dependence pushes
/// it, so cycles are always the least that the rows allow. A choice is wrong just when the push
/// comes round to the chosen node itself, since it then would in any stage.
class Search {
 public:
  Search(const Graph& graph, const Successors& successors, int interval, std::vector<int> earliest)
      : graph_(graph),
        successors_(successors),
        interval_(interval),
        cycles_(std::move(earliest)),
        placed_(graph.size()),
        used_(graph.resources.size() * interval) {}

  /// A failure leaves the search as it was.
  bool run(const std::vector<int>& order, int64_t steps) {
    steps_left_ = steps;
    return place_from(order, 0);
  }

  [[nodiscard]] Schedule result() const {
    Schedule schedule{interval_, cycles_};
    const int first = cycles_.empty() ? 0 : std::ranges::min(cycles_);
    for (int& cycle : schedule.cycles) cycle -= first;
    return schedule;
  }

 private:
  bool place_from(const std::vector<int>& order, size_t depth) {
    if (depth == order.size()) return true;
    const int node = order[depth];
    if (graph_.nodes[node].reservations.empty()) return place_from(order, depth + 1);

    // The rows of an empty table are all alike.
    const int rows = reserved_ == 0 ? 1 : interval_;
    const int earliest = cycles_[node];
    placed_[node] = true;
    for (int cycle = earliest; cycle < earliest + rows && --steps_left_ > 0; ++cycle) {
      const size_t mark = trail_.size();
      if (reserve(node, cycle, 1) && push(node, cycle) && place_from(order, depth + 1)) return true;
      reserve(node, cycle, -1);
      for (; trail_.size() > mark; trail_.pop_back()) {
        cycles_[trail_.back().first] = trail_.back().second;
      }
    }
    placed_[node] = false;
    return false;
  }

  /// Whether the table still has room afterwards.
  bool reserve(int node, int cycle, int units) {
    bool fits = true;
    for (const auto& [resource, offset] : graph_.nodes[node].reservations) {
      int& used = used_[resource * interval_ + (cycle + offset) % interval_];
      used += units;
      fits &= used <= graph_.resources[resource].units;
    }
    reserved_ += units;
    return fits;
  }

  /// Moves `origin` to `cycle`, and whatever depends on it. The trail doubles as the work list.
  bool push(int origin, int cycle) {
    size_t next = trail_.size();
    move(origin, cycle);
    for (; next < trail_.size(); ++next) {
      for (const auto& [from, to, delay, distance] : successors_[trail_[next].first]) {
        --steps_left_;
        const int64_t late = cycles_[from] + delay - int64_t{distance} * interval_ - cycles_[to];
        if (late <= 0) continue;
        if (to == origin || steps_left_ <= 0) return false;
        const int step = placed_[to] ? interval_ : 1;
        move(to, cycles_[to] + static_cast<int>((late + step - 1) / step * step));
      }
    }
    return true;
  }

  void move(int node, int cycle) {
    trail_.emplace_back(node, cycles_[node]);
    cycles_[node] = cycle;
  }

  const Graph& graph_;
  const Successors& successors_;
  int interval_;
  std::vector<int> cycles_;
  std::vector<bool> placed_;
  std::vector<int> used_;                   ///< [resource][row]
  std::vector<std::pair<int, int>> trail_;  ///< Nodes that moved, and where from.
  int reserved_ = 0;
  int64_t steps_left_ = 0;
};

/// Whether a path of dependences leads from `node` back to it.
bool recurs(const Successors& successors, int node) {
  std::vector<bool> seen(successors.size());
  for (std::vector<int> open{node}; !open.empty() && !seen[node];) {
    const int from = open.back();
    open.pop_back();
    for (const Dependence& edge : successors[from]) {
      if (!seen[edge.to] && edge.to != from) open.push_back(edge.to);
      seen[edge.to] = seen[edge.to] || edge.to != from;
    }
  }
  return seen[node];
}

/// Recurrences first, then the awkward shapes. What is left fits in any free cell.
std::vector<int> hardest_first(const Graph& graph, const Successors& successors,
                               std::vector<int> order) {
  std::vector<std::tuple<bool, int, int>> ease;
  ease.reserve(order.size());
  for (const int node : order) {
    const bool free = !recurs(successors, node);
    ease.emplace_back(free, free ? -std::ssize(graph.nodes[node].reservations) : 0, node);
  }
  std::ranges::sort(order, {}, [&](int node) { return ease[node]; });
  return order;
}

/// One op after another, with no overlap. It needs no search.
Schedule serial_schedule(const Graph& graph, const Successors& successors) {
  Schedule schedule{0, {}};
  for (int node = 0; node < graph.size(); ++node) {
    int length = 1;
    for (const Dependence& edge : successors[node]) length = std::max(length, edge.delay);
    for (const Reservation& held : graph.nodes[node].reservations) {
      length = std::max(length, held.offset + 1);
    }
    schedule.cycles.push_back(schedule.interval);
    schedule.interval += length;
  }
  schedule.interval = std::max(schedule.interval, 1);
  return schedule;
}

}  // namespace

int resource_bound(const Graph& graph) {
  std::vector<int> demand(graph.resources.size());
  int bound = 1;
  for (const Node& node : graph.nodes) {
    for (const Reservation& held : node.reservations) {
      const int units = graph.resources[held.resource].units;
      bound = std::max(bound, (++demand[held.resource] + units - 1) / units);
    }
  }
  return bound;
}

int recurrence_bound(const Graph& graph) {
  const Successors successors = successors_of(graph);
  int low = 1;
  for (int high = serial_schedule(graph, successors).interval; low < high;) {
    const int middle = std::midpoint(low, high);
    if (earliest_cycles(successors, middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

Schedule modulo_schedule(const Graph& graph) {
  constexpr int64_t kQuickSteps = 200'000;
  constexpr int64_t kThoroughSteps = 1'000'000;
  constexpr int kSingleStrides = 8;

  validate(graph);
  const Successors successors = successors_of(graph);
  std::vector<int> program_order(graph.size());
  std::iota(program_order.begin(), program_order.end(), 0);
  const std::vector<int> hard_order = hardest_first(graph, successors, program_order);

  Schedule serial = serial_schedule(graph, successors);
  const int bound = std::max(resource_bound(graph), recurrence_bound(graph));
  // Strides grow with the distance from the bound, which keeps the tries few.
  for (int interval = bound; interval < serial.interval;
       interval += 1 + (interval - bound) / kSingleStrides) {
    auto earliest = earliest_cycles(successors, interval);
    if (!earliest) continue;
    Search search(graph, successors, interval, std::move(*earliest));
    // Program order gives fewer stages, where it works.
    if (search.run(program_order, kQuickSteps) || search.run(hard_order, kThoroughSteps)) {
      return search.result();
    }
  }
  return serial;
}

}  // namespace longwave::schedule
