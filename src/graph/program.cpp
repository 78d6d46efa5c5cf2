#include "graph/program.hpp"

#include <algorithm>

namespace longwave {

const Stage* Program::head() const {
  const Stage& last = stages.back();
  return last.kind == TaskKind::kGemm && ops[last.op].ending == Ending::kLogits ? &last : nullptr;
}

bool Program::tied() const {
  return head() != nullptr && stages.front().kind == TaskKind::kEmbed && !sharded() &&
         !is_quantised(ops[head()->op].quantised.format) &&
         head()->parts[0].weight == stages.front().parts[0].weight;
}

int Program::all_reduces() const {
  return static_cast<int>(std::ranges::count_if(
      stages, [](const Stage& stage) { return stage.all_reduce != kNoAllReduce; }));
}

Spacing Program::all_reduces_of(int op) const {
  Spacing spacing;
  for (const Stage* stage : instances(op)) spacing.extend(stage->instance, stage->all_reduce);
  return spacing;
}

const Stage& Program::owner_of_keys(const Stage& attention) const {
  return *std::ranges::find_if(stages, [&](const Stage& stage) {
    return stage.kind == TaskKind::kAttend && stage.kv_layer == attention.kv_layer;
  });
}

const Stage* Program::lender_to(const Stage& stage) const {
  const Stage* own = stage.kind == TaskKind::kGemm ? head() : &stages.front();
  const bool same = own != nullptr && own->parts.size() == 1 && stage.parts.size() == 1 &&
                    own->parts[0].weight == stage.parts[0].weight;
  return same ? own : nullptr;
}

std::vector<const Stage*> Program::instances(int op, bool of_attention) const {
  const OpTable table = of_attention ? OpTable::kAttention : OpTable::kTiled;
  std::vector<const Stage*> found;
  for (const Stage& stage : stages) {
    if (stage.op == op && table_of(stage.kind) == table) found.push_back(&stage);
  }
  return found;
}

const Stage* Program::stage_of(const Task& task) const {
  const auto found = std::ranges::find_if(stages, [&](const Stage& stage) {
    return stage.op == task.op && stage.instance == task.instance &&
           table_of(stage.kind) == table_of(task.kind);
  });
  return found != stages.end() ? &*found : nullptr;
}

Program head_of(const Program& program) {
  Program tail = program;
  tail.stages.erase(tail.stages.begin(), tail.stages.end() - 2);
  // It ends as the last stage that wrote the residual does, with the head's norm.
  Stage& input = tail.stages.front();
  input.kind = TaskKind::kInput;
  input.all_reduce = kNoAllReduce;
  return tail;
}

}  // namespace longwave
