#include "plan/plan.hpp"

#include <algorithm>
#include <array>

#include "plan/placement.hpp"
#include "plan/task_graph.hpp"
#include "plan/verifier.hpp"

namespace longwave {

StepShape shape_of(std::span<const Row> rows, std::span<const Output> outputs,
                   const SplitRule& rule, bool append_apart) {
  StepShape shape{.rows = static_cast<int>(rows.size()),
                  .outputs = static_cast<int>(outputs.size()),
                  .append_apart = append_apart};
  for (const Row& row : rows) shape.splits = std::max(shape.splits, rule.splits(row.position));
  return shape;
}

Plan make_plan(const ModelConfig& config, const StepShape& shape, const Topology& topology) {
  const Tiling tiling = choose_tiling(config, shape);
  Plan plan = place(task_graph(config, shape, tiling), topology);
  plan.tiling = tiling;
  plan.shape = shape;
  verify(plan, config);
  return plan;
}

std::string describe(const Task& task) {
  static constexpr std::array kNames = {"embedding", "QKV",      "KV append", "attention",
                                        "merge",     "out",      "gate/up",   "down",
                                        "head",      "sampling", "sum/out",   "sum/down"};
  std::string text = kNames.at(static_cast<size_t>(task.kind));
  if (task.kind != TaskKind::kEmbed && task.kind != TaskKind::kHead &&
      task.kind != TaskKind::kSample) {
    text += " of layer " + std::to_string(task.layer);
  }
  if (takes_share(task.kind)) {
    return text + ", share " + std::to_string(task.first) + " of " + std::to_string(task.count);
  }
  if (task.part > 0) text += ", part " + std::to_string(task.part);
  return text + ", tiles " + std::to_string(task.first) + "-" +
         std::to_string(task.first + task.count - 1);
}

std::string describe_stall(const Task& task, int worker, uint32_t seen) {
  return "the step stalled: worker " + std::to_string(worker) + " waited to run " + describe(task) +
         ", but counter " + std::to_string(task.wait_counter) + " stayed at " +
         std::to_string(seen) + " of " + std::to_string(task.wait_target);
}

}  // namespace longwave
