#include "plan/verifier.hpp"

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>

namespace longwave {
namespace {

using enum TaskKind;

[[noreturn]] void reject(const std::string& reason) {
  throw std::logic_error("invalid plan: " + reason);
}

enum Buffer : uint16_t {
  kTokens = 1U << 0,
  kResidual = 1U << 1,
  kNormed = 1U << 2,  // with its squares
  kProjected = 1U << 3,
  kCache = 1U << 4,
  kPartials = 1U << 5,
  kAttended = 1U << 6,
  kGated = 1U << 7,
  kLogits = 1U << 8,
  kPartSums = 1U << 9,
};
constexpr int kBuffers = 10;
constexpr int kKinds = static_cast<int>(kSumDown) + 1;

/// For each worker, how many of its tasks are known to be over.
using Clock = std::vector<int16_t>;

void join(Clock& into, const Clock& other) {
  for (size_t i = 0; i < into.size(); ++i) into[i] = std::max(into[i], other[i]);
}

bool covers(const Clock& clock, const Clock& other) {
  int16_t lag = 0;
  for (size_t i = 0; i < clock.size(); ++i) {
    lag = std::max(lag, static_cast<int16_t>(other[i] - clock[i]));
  }
  return lag == 0;
}

/// One statement of the model's sequential program. Its tasks write disjoint parts.
struct Stage {
  TaskKind kind;
  int layer;
  int weight_rows;  // 0 where tasks take shares
  unsigned reads;
  unsigned writes;
  int parts = 1;
  std::vector<Task> tasks{};
  Clock end{};    // its own tasks
  Clock needs{};  // the earlier tasks that it conflicts with
};

std::vector<Stage> sequential_program(const ModelConfig& c, const Plan& plan) {
  const StepShape& shape = plan.shape;
  std::vector<Stage> stages{{kEmbed, 0, c.hidden, kTokens, kResidual | kNormed}};
  const auto add_to_residual = [&](TaskKind product, TaskKind sum, int layer, unsigned input,
                                   int parts) {
    if (parts > 1) stages.push_back({product, layer, c.hidden, input, kPartSums, parts});
    stages.push_back({parts > 1 ? sum : product, layer, c.hidden,
                      (parts > 1 ? unsigned{kPartSums} : input) | kResidual, kResidual | kNormed});
  };
  for (int l = 0; l < c.layers; ++l) {
    stages.push_back({kQkv, l, (c.heads + 2 * c.kv_heads) * c.head_dim, kNormed, kProjected});
    if (shape.append_apart) stages.push_back({kAppend, l, 0, kProjected, kCache});
    stages.push_back({kAttend, l, 0, kProjected | kCache, kCache | kPartials | kAttended});
    if (shape.splits > 1) stages.push_back({kMerge, l, 0, kPartials, kAttended});
    add_to_residual(kOut, kSumOut, l, kAttended, plan.tiling.out_parts);
    stages.push_back({kGateUp, l, 2 * c.mlp, kNormed, kGated});
    add_to_residual(kDown, kSumDown, l, kGated, plan.tiling.down_parts);
  }
  if (shape.outputs > 0) {
    stages.push_back({kHead, 0, c.vocab, kNormed, kLogits});
    stages.push_back({kSample, 0, 0, kLogits, kTokens});
  }
  return stages;
}

/// `tasks` are the stage's for one part of the columns.
void check_done_once(const Stage& stage, std::vector<Task> tasks, int part, int granule) {
  const bool shares = stage.weight_rows == 0;
  int total = (stage.weight_rows + kTileRows - 1) / kTileRows;
  if (shares) total = tasks.empty() ? 1 : tasks[0].count;
  const auto reject_gap = [&](int from, int to) {
    reject("nobody does " + describe({.kind = stage.kind,
                                      .part = static_cast<uint8_t>(part),
                                      .layer = static_cast<uint16_t>(stage.layer),
                                      .first = static_cast<uint16_t>(from),
                                      .count = static_cast<uint16_t>(shares ? total : to - from)}));
  };
  std::ranges::sort(tasks, {}, &Task::first);
  int next = 0;
  for (const Task& task : tasks) {
    if (task.first > next) reject_gap(next, task.first);
    if (task.first < next) reject(describe(task) + " repeats another task's work");
    next += shares ? 1 : task.count;
    if (task.count == 0 || next > total ||
        (shares ? task.count != total : task.first % granule != 0)) {
      reject(describe(task) + " does not fit its stage");
    }
  }
  if (next < total) reject_gap(next, total);
}

class Verifier {
 public:
  Verifier(const Plan& plan, const ModelConfig& config)
      : plan_(plan),
        zero_(plan.workers()),
        stages_(sequential_program(config, plan)),
        stage_index_(static_cast<size_t>(std::max(1, config.layers)) * kKinds, -1),
        counters_(plan.counters, Counter{.clock = zero_}) {
    for (size_t i = 0; i < stages_.size(); ++i) {
      stage_index_[key(stages_[i].kind, stages_[i].layer)] = static_cast<int>(i);
      stages_[i].end = stages_[i].needs = zero_;
    }
  }

  void run() {
    for (int worker = 0; worker < plan_.workers(); ++worker) index_tasks(worker);
    for (const Stage& stage : stages_) {
      for (int part = 0; part < stage.parts; ++part) {
        std::vector<Task> tasks = stage.tasks;
        std::erase_if(tasks, [&](const Task& task) { return task.part != part; });
        check_done_once(stage, std::move(tasks), part, plan_.shape.wide ? kWideTiles : 1);
      }
    }
    find_conflicts();
    execute();
  }

 private:
  struct Counter {
    int signallers = 0;
    int value = 0;
    Clock clock;
  };

  static size_t key(TaskKind kind, size_t layer) {
    return layer * kKinds + static_cast<size_t>(kind);
  }

  Stage& stage_of(const Task& task) {
    const size_t at = key(task.kind, task.layer);
    if (at >= stage_index_.size() || stage_index_[at] < 0 ||
        task.part >= stages_[stage_index_[at]].parts) {
      reject(describe(task) + " is no part of this step");
    }
    return stages_[stage_index_[at]];
  }

  void index_tasks(int worker) {
    const std::span<const Task> tasks = plan_.tasks_of(worker);
    if (tasks.size() > std::numeric_limits<int16_t>::max()) reject("a task list is too long");
    int16_t done = 0;
    for (const Task& task : tasks) {
      for (const uint16_t counter : {task.wait_counter, task.signal_counter}) {
        if (counter != kNoCounter && counter >= plan_.counters) {
          reject(describe(task) + " names counter " + std::to_string(counter) +
                 ", which is absent");
        }
      }
      if (task.signal_counter != kNoCounter) ++counters_[task.signal_counter].signallers;
      Stage& stage = stage_of(task);
      stage.tasks.push_back(task);
      stage.end[worker] = ++done;
    }
  }

  /// A read follows all earlier writes of its buffer, and a write all earlier accesses.
  void find_conflicts() {
    for (int buffer = 0; buffer < kBuffers; ++buffer) {
      Clock written = zero_;
      Clock touched = zero_;
      for (Stage& stage : stages_) {
        const bool writes = ((stage.writes >> buffer) & 1U) != 0;
        if (!writes && ((stage.reads >> buffer) & 1U) == 0) continue;
        join(stage.needs, writes ? touched : written);
        join(touched, stage.end);
        if (writes) join(written, stage.end);
      }
    }
  }

  /// Runs `task` if its counter allows. Counters only grow, so no order of running matters.
  bool try_task(const Task& task, int worker, Clock& clock) {
    if (task.wait_counter != kNoCounter) {
      const Counter& counter = counters_[task.wait_counter];
      if (counter.value < task.wait_target) return false;
      // A wait for only some of the signals cannot tell whose they were.
      if (task.wait_target == counter.signallers) join(clock, counter.clock);
    }
    if (const Clock& needs = stage_of(task).needs; !covers(clock, needs)) {
      int other = 0;
      while (clock[other] >= needs[other]) ++other;
      reject(describe(task) + " races with " + describe(plan_.tasks_of(other)[needs[other] - 1]));
    }
    ++clock[worker];
    if (task.signal_counter != kNoCounter) {
      Counter& counter = counters_[task.signal_counter];
      ++counter.value;
      join(counter.clock, clock);
    }
    return true;
  }

  void execute() {
    std::vector<Clock> clocks(plan_.workers(), zero_);
    const Task* blocked = nullptr;
    for (bool moved = true; moved;) {
      moved = false;
      blocked = nullptr;
      for (int worker = 0; worker < plan_.workers(); ++worker) {
        Clock& clock = clocks[worker];
        for (const Task& task : plan_.tasks_of(worker).subspan(clock[worker])) {
          if (!try_task(task, worker, clock)) {
            if (blocked == nullptr || task.wait_counter < blocked->wait_counter) blocked = &task;
            break;
          }
          moved = true;
        }
      }
    }
    if (blocked != nullptr) {
      reject("deadlock: " + describe(*blocked) + " waits for counter " +
             std::to_string(blocked->wait_counter) + " forever");
    }
  }

  const Plan& plan_;
  Clock zero_;
  std::vector<Stage> stages_;
  std::vector<int> stage_index_;
  std::vector<Counter> counters_;
};

}  // namespace

void verify(const Plan& plan, const ModelConfig& config) { Verifier(plan, config).run(); }

}  // namespace longwave
