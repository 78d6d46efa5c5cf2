#include "plan/placement.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

namespace longwave {
namespace {

uint16_t task_field(int64_t value, const char* what) {
  if (value >= std::numeric_limits<uint16_t>::max()) {
    throw std::invalid_argument("the model is too large to plan: it needs " +
                                std::to_string(value) + " " + what + ", and a task holds 65,534");
  }
  return static_cast<uint16_t>(value);
}

/// An operator ends with its slowest task, so workers beyond these would only crowd its counter.
int workers_needed(int units, int workers) { return ceil_div(units, ceil_div(units, workers)); }

/// The `count` workers that streamed least of late. Their buffers are the freest to fill ahead.
std::vector<int> freshest(const std::vector<int64_t>& recent_bytes, int count) {
  std::vector<int> workers(recent_bytes.size());
  std::iota(workers.begin(), workers.end(), 0);
  std::ranges::stable_sort(workers, {}, [&](int worker) { return recent_bytes[worker]; });
  workers.resize(count);
  std::ranges::sort(workers);
  return workers;
}

}  // namespace

Plan place(std::span<const Operator> graph, const Topology& topology) {
  const int workers = topology.workers();
  std::vector<std::vector<Task>> lists(workers);
  std::vector<int64_t> recent_bytes(workers);
  std::vector<int> task_counts;

  for (const Operator& op : graph) {
    const int granules = ceil_div(op.units, op.granule);
    const int ranges = workers_needed(granules, std::max(1, workers / op.parts));
    const int tasks = ranges * op.parts;
    const std::vector<int> chosen = freshest(recent_bytes, std::min(tasks, workers));
    if (op.bytes_per_unit > 0) {
      for (int64_t& bytes : recent_bytes) bytes /= 2;
    }
    Task task{.kind = op.kind, .layer = task_field(op.layer, "layers")};
    if (op.after >= 0) {
      task.wait_counter = static_cast<uint16_t>(op.after);
      task.wait_target = task_field(task_counts[op.after], "workers");
    }
    if (&op != &graph.back()) task.signal_counter = task_field(std::ssize(task_counts), "counters");
    for (int i = 0; i < tasks; ++i) {
      const auto bound = [&](int64_t range) {
        return std::min<int64_t>(op.units, granules * range / ranges * op.granule);
      };
      const int64_t first = bound(i % ranges);
      const int64_t count = bound(i % ranges + 1) - first;
      const int worker = chosen[i % chosen.size()];
      task.part = static_cast<uint8_t>(i / ranges);
      task.first = task_field(takes_share(op.kind) ? i : first, "tiles");
      task.count = task_field(takes_share(op.kind) ? tasks : count, "tiles");
      lists[worker].push_back(task);
      recent_bytes[worker] += count * op.bytes_per_unit;
    }
    task_counts.push_back(tasks);
  }

  Plan plan;
  plan.counters = static_cast<int>(graph.size()) - 1;
  plan.first_tasks.push_back(0);
  for (const std::vector<Task>& list : lists) {
    plan.tasks.insert(plan.tasks.end(), list.begin(), list.end());
    plan.first_tasks.push_back(static_cast<int32_t>(plan.tasks.size()));
  }
  return plan;
}

}  // namespace longwave
