#include "plan/plan.hpp"

#include <algorithm>
#include <array>

#include "plan/placement.hpp"
#include "plan/signals.hpp"
#include "plan/task_graph.hpp"
#include "plan/traffic.hpp"
#include "plan/verifier.hpp"

namespace longwave {
namespace {

Plan draft(const ModelConfig& config, const StepShape& shape, const Topology& topology,
           const Policy& policy) {
  Plan plan;
  plan.shape = shape;
  plan.tiling = choose_tiling(config, shape);
  plan.topology = topology;
  plan.placement = policy.placement;
  plan.sync = policy.sync;
  connect(place(task_graph(config, shape, plan.tiling), config, shape, topology, policy),
          policy.sync, plan);
  return plan;
}

/// Tall tiles read the least, but a small matrix has too few of them to go round, and row tiles
/// then put idle workers to use. One layer stands for all.
Placement choose_placement(ModelConfig config, StepShape shape, const Topology& topology) {
  using enum Placement;
  // Hopper's matrix instruction takes all 64 rows at the price of one tile of them.
  if (shape.row_tiles() == 1 || topology.dies() == 1) return kTall;
  config.layers = 1;
  shape.outputs = 0;
  const auto cost = [&](Placement placement) {
    return model_traffic(draft(config, shape, topology, {placement}), config, 0).bottleneck_bytes;
  };
  const std::array candidates{kTall, kMTile, kMSplit, kFlat};
  std::array<int64_t, candidates.size()> costs{};
  std::ranges::transform(candidates, costs.begin(), cost);
  return candidates.at(std::ranges::min_element(costs) - costs.begin());
}

/// How many exchanges come before a task.
int piece_of(const Task& task, int layers) {
  using enum TaskKind;
  switch (task.kind) {
    case kSumOut:
    case kGateUp:
    case kDown:
      return 2 * task.layer + 1;
    case kSumDown:
      return 2 * task.layer + 2;
    case kHead:
      return 2 * layers;
    case kGather:
    case kSample:
      return 2 * layers + 1;
    default:
      return 2 * task.layer;
  }
}

}  // namespace

StepShape shape_of(std::span<const Row> rows, std::span<const Output> outputs,
                   const SplitRule& rule, bool append_apart) {
  StepShape shape{.rows = static_cast<int>(rows.size()),
                  .outputs = static_cast<int>(outputs.size()),
                  .append_apart = append_apart};
  for (const Row& row : rows) shape.splits = std::max(shape.splits, rule.splits(row.position));
  return shape;
}

Plan make_plan(const ModelConfig& config, const StepShape& shape, const Topology& topology,
               const Policy& policy) {
  Policy chosen = policy;
  if (policy.placement == Placement::kAuto) {
    chosen.placement = choose_placement(config, shape, topology);
  }
  Plan plan = draft(config, shape, topology, chosen);
  verify(plan, config);
  return plan;
}

std::vector<Plan> cut_at_exchanges(const Plan& plan, int layers) {
  using enum TaskKind;
  Plan empty = plan;
  empty.tasks.clear();
  empty.first_tasks = {0};
  std::vector<Plan> pieces(2 * layers + (plan.shape.outputs > 0 ? 2 : 1), empty);
  for (int worker = 0; worker < plan.workers(); ++worker) {
    for (Task task : plan.tasks_of(worker)) {
      if (task.kind == kSumOut || task.kind == kSumDown || task.kind == kGather) {
        task.wait_counter = kNoCounter;
      }
      pieces[piece_of(task, layers)].tasks.push_back(task);
    }
    for (Plan& piece : pieces)
      piece.first_tasks.push_back(static_cast<int32_t>(piece.tasks.size()));
  }
  return pieces;
}

const char* name_of(TaskKind kind) {
  static constexpr std::array kNames = {
      "embedding", "QKV",  "KV append", "attention", "merge",    "out",   "gate/up",
      "down",      "head", "sampling",  "sum/out",   "sum/down", "gather"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string describe(const Task& task) {
  std::string text = name_of(task.kind);
  if (task.kind != TaskKind::kEmbed && task.kind != TaskKind::kHead &&
      task.kind != TaskKind::kGather && task.kind != TaskKind::kSample) {
    text += " of layer " + std::to_string(task.layer);
  }
  if (takes_share(task.kind)) {
    return text + ", share " + std::to_string(task.first) + " of " + std::to_string(task.count);
  }
  if (task.row_tile != kAllRows) text += ", row tile " + std::to_string(task.row_tile);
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
