// A loop body as a scheduling problem, and the form of its answer.
#pragma once

#include <string>
#include <vector>

namespace longwave::schedule {

struct Resource {
  std::string name;
  int units = 1;
};

/// One unit of `resource`, held for one cycle, `offset` cycles after its op starts.
struct Reservation {
  int resource = 0;
  int offset = 0;
};

struct Node {
  std::string name;
  std::vector<Reservation> reservations;
};

/// `to`, `distance` iterations later, starts at least `delay` cycles after `from`.
struct Dependence {
  int from = 0;
  int to = 0;
  int delay = 0;
  int distance = 0;
};

/// Nodes are in program order, so a dependence of distance 0 points forward.
struct Graph {
  std::vector<Resource> resources;
  std::vector<Node> nodes;
  std::vector<Dependence> dependences;

  [[nodiscard]] int size() const { return static_cast<int>(nodes.size()); }
};

/// Iteration i of a node starts at cycles[node] + i * interval. Ops that start together run oldest
/// iteration first, and then in program order, so a delay of 0 still orders its two ends.
struct Schedule {
  int interval = 1;
  std::vector<int> cycles;

  [[nodiscard]] int stage(int node) const { return cycles[node] / interval; }
  [[nodiscard]] int stages() const;
  /// The nodes, as one pass through the pipelined loop runs them.
  [[nodiscard]] std::vector<int> kernel_order() const;
};

/// Throws std::invalid_argument unless the graph is well formed and has a schedule.
void validate(const Graph& graph);

}  // namespace longwave::schedule
