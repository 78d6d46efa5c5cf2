// Between the schedulers of src/schedule and the attributes that record their answers.
#include <stdexcept>

#include "schedule/checker.hpp"
#include "schedule/drawing.hpp"
#include "transforms/Dependences.hpp"
#include "transforms/Transforms.hpp"

namespace longwave::compiler {
namespace {

using schedule::Strategy;

/// Marks a cycle that a transform sequence set.
constexpr StringLiteral kPinned = "pinned";
constexpr int kMostStages = 64;

/// A barrier depends on nothing, so it takes the cycle of the op that it stands by.
void placeBarriers(ArrayRef<Operation*> ops, schedule::Schedule& schedule) {
  const auto isFree = [](Operation* op) { return isSync(op) && !op->hasAttr(kPinned); };
  for (const auto [node, op] : llvm::enumerate(ops)) {
    if (!isFree(op)) continue;
    const auto* after = llvm::find_if_not(ops.drop_front(node), isFree);
    const auto earlier = llvm::reverse(ops.take_front(node));
    const auto before = llvm::find_if_not(earlier, isFree);
    const bool trails = before != earlier.end() && (op->hasAttr(kTrails) || after == ops.end());
    const auto* anchor = trails ? &*before : after;
    schedule.cycles[node] = anchor == ops.end() ? 0 : schedule.cycles[anchor - ops.begin()];
  }
}

void record(IterateOp loop, ArrayRef<Operation*> ops, schedule::Schedule schedule,
            Strategy strategy) {
  placeBarriers(ops, schedule);
  const bool prefetches = llvm::is_contained(
      {Strategy::kPrefetch, Strategy::kFourStage, Strategy::kPrefetchAttention}, strategy);
  setInt(loop, kInterval, schedule.interval);
  for (const auto [op, cycle] : llvm::zip_equal(ops, schedule.cycles)) {
    setInt(op, kAbsoluteCycle, cycle);
    setInt(op, "cycle", cycle % schedule.interval);
    setInt(op, "stage", cycle / schedule.interval);
    setInt(op, kInterval, schedule.interval);
    if (prefetches) setInt(op, "prefetch_stage", cycle);
  }
}

/// Keeps the cycle of each op that `isFixed`, and finds one for the others.
std::optional<schedule::Schedule> completeSchedule(IterateOp loop, const LoopGraph& graph,
                                                   function_ref<bool(Operation*)> isFixed) {
  const int interval = getInt(loop, kInterval).value_or(0);
  std::vector<std::optional<int>> pins;
  for (Operation* op : graph.ops) {
    const int cycle =
        pins.emplace_back(isFixed(op) ? getInt(op, kAbsoluteCycle) : std::nullopt).value_or(0);
    if (interval < 1 || cycle < 0 || cycle / interval >= kMostStages) {
      emitError(op->getLoc()) << "a schedule needs a positive interval, and stages from 0 to "
                              << kMostStages - 1;
      return std::nullopt;
    }
  }
  auto outcome = schedule::schedule_manually(graph.loop, std::max(interval, 1), pins);
  if (const auto* conflict = std::get_if<schedule::Conflict>(&outcome)) {
    (void)reportMisordered(graph.ops[conflict->from], graph.ops[conflict->to]);
    return std::nullopt;
  }
  return std::get<schedule::Schedule>(std::move(outcome));
}

}  // namespace

LogicalResult parseStrategy(Location where, StringRef name, std::optional<Strategy>& strategy) {
  try {
    if (!name.empty()) strategy = schedule::parse_strategy(name);
    return success();
  } catch (const std::invalid_argument& error) {
    return emitError(where) << error.what();
  }
}

LogicalResult scheduleLoops(Operation* function, std::optional<Strategy> strategy) {
  const schedule::Target* target = targetOf(function);
  if (target == nullptr) return failure();
  SmallVector<IterateOp> loops = opsIn<IterateOp>(function);
  llvm::erase_if(loops, [](IterateOp loop) { return loop.getRemainder(); });
  if (llvm::any_of(loops, [](IterateOp loop) { return loop->hasAttr(kInterval); })) {
    if (!strategy || *strategy == Strategy::kManual) return success();
    return emitError(function->getLoc()) << "the kernel has a schedule already, so it cannot take "
                                         << StringRef(name_of(*strategy)) << "; ask for manual";
  }
  try {
    const auto chosen = function->getAttrOfType<StringAttr>(kStrategy);
    if (!strategy) strategy = schedule::parse_strategy(chosen ? chosen.getValue() : "prefetch");
    for (const IterateOp loop : loops) {
      const LoopGraph graph(loop, *target);
      record(loop, graph.ops, schedule::schedule_loop(graph.loop, *strategy), *strategy);
    }
  } catch (const std::invalid_argument& error) {
    return emitError(function->getLoc()) << error.what();
  }
  return success();
}

LogicalResult pin(IterateOp loop, ArrayRef<Operation*> ops, int cycle, int interval) {
  const schedule::Target* target = targetOf(kernelOf(loop));
  if (target == nullptr) return failure();
  if (isa<PipelineOp>(loop->getParentOp())) {
    return emitError(loop.getLoc()) << "the loop is pipelined already; set its stages before that";
  }
  if (const int known = getInt(loop, kInterval).value_or(interval); known != interval) {
    return emitError(loop.getLoc())
           << "the loop's initiation interval is " << known << ", and cannot also be " << interval;
  }
  setInt(loop, kInterval, interval);
  for (Operation* op : ops) {
    if (op->getParentOp() != loop) {
      return emitError(op->getLoc()) << "'" << describe(op) << "' is not in the loop";
    }
    op->setAttr(kPinned, UnitAttr::get(op->getContext()));
    setInt(op, kAbsoluteCycle, cycle);
  }
  const LoopGraph graph(loop, *target);
  const auto schedule =
      completeSchedule(loop, graph, [](Operation* op) { return op->hasAttr(kPinned); });
  if (schedule) record(loop, graph.ops, *schedule, Strategy::kManual);
  return success(schedule.has_value());
}

std::optional<schedule::Schedule> readSchedule(IterateOp loop) {
  const schedule::Target* target = targetOf(kernelOf(loop));
  if (target == nullptr) return std::nullopt;
  const LoopGraph graph(loop, *target);
  auto schedule = completeSchedule(loop, graph, [](Operation*) { return true; });
  if (!schedule) return std::nullopt;
  placeBarriers(graph.ops, *schedule);
  // The independent checker has the last word, whoever made the schedule.
  if (const auto edge = schedule::find_misordered(graph.loop.graph(), *schedule)) {
    (void)reportMisordered(graph.ops[edge->from], graph.ops[edge->to]);
    return std::nullopt;
  }
  return schedule;
}

std::string drawSchedules(Operation* function) {
  std::string text;
  for (const IterateOp loop : opsIn<IterateOp>(function)) {
    if (!loop->hasAttr(kInterval)) continue;
    if (const auto schedule = readSchedule(loop)) {
      text += schedule::draw(LoopGraph(loop, *targetOf(function)).loop.graph(), *schedule);
    }
  }
  return text;
}

}  // namespace longwave::compiler
