#include "plan/plan.hpp"

#include <algorithm>
#include <array>

#include "plan/phases.hpp"
#include "plan/placement.hpp"
#include "plan/signals.hpp"
#include "plan/traffic.hpp"
#include "plan/verifier.hpp"

namespace longwave {
namespace {

/// With no tasks yet.
Plan outline(const Program& program, const StepShape& shape, const Topology& topology,
             const Policy& policy) {
  Plan plan;
  plan.shape = shape;
  plan.k_splits = choose_k_splits(program, shape);
  plan.topology = topology;
  plan.placement = policy.placement;
  plan.sync = policy.sync;
  return plan;
}

Plan draft(const Program& program, const StepShape& shape, const Topology& topology,
           const Policy& policy) {
  Plan plan = outline(program, shape, topology, policy);
  connect(place(phases_of(program, shape, plan.k_splits), shape, topology, policy), policy.sync,
          plan);
  return plan;
}

/// Tall tiles read the least, but a small matrix has too few of them to go round, and row tiles
/// then put idle workers to use. One layer stands for all.
Placement choose_placement(const Program& program, StepShape shape, const Topology& topology) {
  using enum Placement;
  // Hopper's matrix instruction takes all 64 rows at the price of one tile of them.
  if (shape.row_tiles() == 1 || topology.dies() == 1) return kTall;
  Program layer = program;
  std::erase_if(layer.stages,
                [&](const Stage& stage) { return stage.layer != program.stages[0].layer; });
  shape.outputs = 0;
  const auto cost = [&](Placement placement) {
    return model_traffic(draft(layer, shape, topology, {placement}), layer, 0).bottleneck_bytes;
  };
  const std::array candidates{kTall, kMTile, kMSplit, kFlat};
  std::array<int64_t, candidates.size()> costs{};
  std::ranges::transform(candidates, costs.begin(), cost);
  return candidates.at(std::ranges::min_element(costs) - costs.begin());
}

Policy resolved(Policy policy, const Program& program, const StepShape& shape,
                const Topology& topology) {
  if (policy.placement == Placement::kAuto)
    policy.placement = choose_placement(program, shape, topology);
  return policy;
}

}  // namespace

void StepShape::admit(int position, const AttentionSpec& spec, const SplitRule& rule) {
  int& most = spec.window == kNoWindow ? splits : window_splits;
  most = std::max(most, rule.splits(position, spec.window));
}

Plan make_plan(const Program& program, const StepShape& shape, const Topology& topology,
               const Policy& policy) {
  Plan plan = draft(program, shape, topology, resolved(policy, program, shape, topology));
  verify(plan, program);
  return plan;
}

std::vector<Plan> make_pieces(const Program& program, const StepShape& shape,
                              const Topology& topology, const Policy& policy) {
  const Policy chosen = resolved(policy, program, shape, topology);
  const Plan empty = outline(program, shape, topology, chosen);
  const std::vector<Phase> phases = phases_of(program, shape, empty.k_splits);
  const std::vector<PlacedPhase> placed = place(phases, shape, topology, chosen);
  std::vector<Plan> pieces;
  for (size_t first = 0, end = 1; first < phases.size(); first = end++) {
    while (end < phases.size() && !phases[end].follows_exchange) ++end;
    Plan& piece = pieces.emplace_back(empty);
    piece.piece = static_cast<int>(pieces.size()) - 1;
    connect(std::span(placed).subspan(first, end - first), chosen.sync, piece);
  }
  verify(pieces, program);
  return pieces;
}

std::string name_of(const Task& task, const Program& program) {
  static constexpr std::array<const char*, kTaskKinds> kNames = {
      "", "embedding", "input",     "",          "experts' sum", "sum/",       "gather",
      "", "QK norm",   "KV append", "attention", "merge",        "recurrence", "sampling"};
  std::string name = kNames.at(static_cast<size_t>(task.kind));
  if (!name.empty() && task.kind != TaskKind::kSum) return name;
  return name.append(task.op < program.ops.size() ? program.ops[task.op].name
                                                  : "an unknown operator");
}

std::string describe(const Task& task, const Program& program) {
  std::string text = name_of(task, program);
  const Stage* stage = program.stage_of(task);
  if (stage == nullptr) {
    text += " of no layer";
  } else if (stage != &program.stages.front() && stage != program.head()) {
    text += " of layer " + std::to_string(stage->layer);
  }
  if (takes_share(task.kind)) {
    return text + ", share " + std::to_string(task.first) + " of " + std::to_string(task.count);
  }
  if (task.row_tile != kAllRows) text += ", row tile " + std::to_string(task.row_tile);
  if (task.k_split > 0) text += ", K split " + std::to_string(task.k_split);
  return text + ", tiles " + std::to_string(task.first) + "-" +
         std::to_string(task.first + task.count - 1);
}

std::string describe_stall(const Task& task, const Program& program, int worker, uint32_t seen) {
  return "the step stalled: worker " + std::to_string(worker) + " waited to run " +
         describe(task, program) + ", but counter " + std::to_string(task.wait_counter) +
         " stayed at " + std::to_string(seen) + " of " + std::to_string(task.wait_target);
}

}  // namespace longwave
