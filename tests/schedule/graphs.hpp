// Seeded random loops, and the least interval of a small one by trying everything.
#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "schedule/graph.hpp"

namespace longwave::schedule::test {

/// It has at least one recurrence, and some ops hold two resources, or one for two cycles.
inline Graph random_graph(unsigned seed, int least_ops, int most_ops) {
  std::mt19937 random(seed);
  const auto draw = [&](int least, int most) {
    return least + static_cast<int>(random() % (most - least + 1));
  };
  Graph graph{{{"a", 1}, {"b", draw(1, 2)}, {"c", draw(1, 2)}}, {}, {}};
  const int ops = draw(least_ops, most_ops);
  for (int op = 0; op < ops; ++op) {
    Node node{"op" + std::to_string(op), {{draw(0, 2), 0}}};
    if (draw(0, 3) == 0) node.reservations.push_back({draw(0, 2), draw(1, 2)});
    graph.nodes.push_back(node);
    for (int inputs = op == 0 ? 0 : draw(1, 2); inputs > 0; --inputs) {
      graph.dependences.push_back({draw(std::max(op - 6, 0), op - 1), op, draw(0, 3), 0});
    }
  }
  for (int recurrences = draw(1, 2 + ops / 8); recurrences > 0; --recurrences) {
    // Back along a chain of inputs, so that the edge closes a cycle.
    const int last = draw(1, ops - 1);
    int first = last;
    for (int steps = draw(1, 4); steps > 0 && first > 0; --steps) {
      first = std::ranges::find(graph.dependences, first, &Dependence::to)->from;
    }
    graph.dependences.push_back({last, first, draw(1, 3), draw(1, 2)});
  }
  return graph;
}

/// Tries every row of the reservation table for every op. It shares nothing with the scheduler.
class Exhaustion {
 public:
  Exhaustion(const Graph& graph, int interval)
      : graph_(graph),
        interval_(interval),
        used_(graph.resources.size() * interval),
        gaps_(graph.size(), std::vector<int>(graph.size(), kUnrelated)),
        order_(graph.size()) {
    for (const auto& [from, to, delay, distance] : graph.dependences) {
      gaps_[from][to] = std::max(gaps_[from][to], delay - distance * interval);
    }
    std::iota(order_.begin(), order_.end(), 0);
    for (const int via : order_) {
      for (std::vector<int>& from : gaps_) {
        for (const int to : order_) {
          if (from[via] == kUnrelated || gaps_[via][to] == kUnrelated) continue;
          from[to] = std::max(from[to], from[via] + gaps_[via][to]);
        }
      }
    }
    // Dead ends show sooner with recurrences first.
    std::ranges::sort(order_, std::greater(), [&](int op) { return gaps_[op][op]; });
  }

  bool finds_schedule() {
    std::vector<int> free;
    free.reserve(graph_.resources.size());
    for (const Resource& resource : graph_.resources) free.push_back(resource.units * interval_);
    for (const Node& node : graph_.nodes) {
      for (const Reservation& held : node.reservations) --free[held.resource];
    }
    return std::ranges::min(free) >= 0 && extend();
  }

 private:
  static constexpr int kUnrelated = std::numeric_limits<int>::min();

  bool extend() {
    if (!has_stages()) return false;
    if (rows_.size() == order_.size()) return true;
    const int op = order_[rows_.size()];
    // Turning the whole table changes nothing, so the first op needs only one row.
    const int choices = rows_.empty() ? 1 : interval_;
    for (int row = 0; row < choices; ++row) {
      rows_.push_back(row);
      if (hold(op, row, 1) && extend()) return true;
      hold(op, row, -1);
      rows_.pop_back();
    }
    return false;
  }

  bool hold(int op, int row, int units) {
    bool fits = true;
    for (const auto& [resource, offset] : graph_.nodes[op].reservations) {
      int& used = used_[resource * interval_ + (row + offset) % interval_];
      fits &= (used += units) <= graph_.resources[resource].units;
    }
    return fits;
  }

  /// With rows given, each gap bounds a difference of stages, and Bellman-Ford decides those.
  [[nodiscard]] bool has_stages() const {
    std::vector<int> stages(rows_.size());
    for (size_t pass = 0; pass <= rows_.size(); ++pass) {
      bool changed = false;
      for (size_t from = 0; from < rows_.size(); ++from) {
        for (size_t to = 0; to < rows_.size(); ++to) {
          const int gap = gaps_[order_[from]][order_[to]];
          if (gap == kUnrelated) continue;
          const int cycles = gap + rows_[from] - rows_[to];
          const int needed = stages[from] + cycles / interval_ + (cycles % interval_ > 0 ? 1 : 0);
          changed |= needed > stages[to];
          stages[to] = std::max(stages[to], needed);
        }
      }
      if (!changed) return true;
    }
    return false;
  }

  const Graph& graph_;
  int interval_;
  std::vector<int> used_;
  std::vector<std::vector<int>> gaps_;  ///< The least cycles from one op to another, by any path.
  std::vector<int> order_;
  std::vector<int> rows_;  ///< Of the first ops in that order.
};

inline int least_interval(const Graph& graph) {
  int interval = 1;
  while (!Exhaustion(graph, interval).finds_schedule()) ++interval;
  return interval;
}

}  // namespace longwave::schedule::test
