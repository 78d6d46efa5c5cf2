#include "plan/verifier.hpp"

#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include "plan/stages.hpp"

namespace longwave::proof {
namespace {

constexpr int kKinds = static_cast<int>(TaskKind::kGather) + 1;

/// For each worker, how many of its tasks are known to be over, with their stores in sight. A clock
/// leaves its die only with a write-back, which puts all that it counts in everyone's sight.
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

bool relays(const Task& task) {
  return task.die_quota != kStraightToDevice && task.die_quota != kStaysOnDie;
}

class Verifier {
 public:
  Verifier(const Plan& plan, const ModelConfig& config)
      : plan_(plan),
        config_(config),
        zero_(plan.workers()),
        stages_(sequential_program(config, plan)),
        records_(stages_.size(), Record{.end = zero_, .needs = zero_}),
        stage_index_(static_cast<size_t>(std::max(1, config.layers)) * kKinds, -1),
        counters_(plan.counters, Counter{.clock = zero_}) {
    for (size_t i = 0; i < stages_.size(); ++i) {
      stage_index_[key(stages_[i].kind, stages_[i].layer)] = static_cast<int>(i);
    }
  }

  void run() {
    if (plan_.workers() != plan_.topology.workers()) reject("it is for other workers");
    for (int worker = 0; worker < plan_.workers(); ++worker) index_tasks(worker);
    for (int worker = 0; worker < plan_.workers(); ++worker) check_scopes(worker);
    for (size_t i = 0; i < stages_.size(); ++i) {
      check_done_once(stages_[i], records_[i].tasks, plan_.shape.wide ? kWideTiles : 1);
    }
    find_conflicts();
    execute();
  }

 private:
  static constexpr int kAnyDie = -1;

  struct Record {
    std::vector<Task> tasks{};
    Clock end;    // the stage's own tasks
    Clock needs;  // the earlier tasks that it may conflict with
  };

  struct Counter {
    int signallers = 0;
    int die = kAnyDie;  // of those that add to it with no write-back
    uint8_t quota = kStraightToDevice;
    int value = 0;
    Clock clock;
  };

  static size_t key(TaskKind kind, size_t layer) {
    return layer * kKinds + static_cast<size_t>(kind);
  }

  Counter& counter(const Task& task, int index) {
    if (index >= plan_.counters) {
      reject(describe(task) + " names counter " + std::to_string(index) + ", which is absent");
    }
    return counters_[index];
  }

  void index_signal(const Task& task, int die) {
    Counter& own = counter(task, task.signal_counter);
    ++own.signallers;
    if (task.die_quota == kStraightToDevice || own.die != kAnyDie) return;
    own.die = die;
    own.quota = task.die_quota;
    if (relays(task)) ++counter(task, device_counter(task.signal_counter)).signallers;
  }

  void index_tasks(int worker) {
    const std::span<const Task> tasks = plan_.tasks_of(worker);
    if (tasks.size() > std::numeric_limits<int16_t>::max()) reject("a task list is too long");
    const int die = plan_.topology.die_of(worker);
    int16_t done = 0;
    for (const Task& task : tasks) {
      if (task.signal_counter != kNoCounter) index_signal(task, die);
      const size_t at = key(task.kind, task.layer);
      const int stage = at < stage_index_.size() ? stage_index_[at] : -1;
      if (stage < 0) reject(describe(task) + " is no part of this step");
      records_[stage].tasks.push_back(task);
      records_[stage].end[worker] = ++done;
      footprints_.push_back(footprint(task, stages_[stage], stage, config_));
    }
  }

  /// A counter that is added to with no write-back must be one die's alone.
  void check_scopes(int worker) {
    const int die = plan_.topology.die_of(worker);
    for (const Task& task : plan_.tasks_of(worker)) {
      const auto check_reach = [&](int index, int from) {
        const int owner = counter(task, index).die;
        if (owner == kAnyDie || owner == from) return;
        reject(describe(task) + " reaches counter " + std::to_string(index) + " from outside die " +
               std::to_string(owner) + ", which adds to it with no write-back");
      };
      if (task.wait_counter != kNoCounter) check_reach(task.wait_counter, die);
      if (task.signal_counter == kNoCounter) continue;
      check_reach(task.signal_counter, die);
      if (relays(task)) check_reach(device_counter(task.signal_counter), kAnyDie);
      if (task.die_quota != counters_[task.signal_counter].quota) {
        reject(describe(task) + " disagrees with another task on its die's quota");
      }
    }
  }

  /// A read follows all earlier writes of its buffer, and a write all earlier accesses.
  void find_conflicts() {
    for (int buffer = 0; buffer < kBuffers; ++buffer) {
      Clock written = zero_;
      Clock touched = zero_;
      for (size_t i = 0; i < stages_.size(); ++i) {
        const bool writes = ((stages_[i].writes >> buffer) & 1U) != 0;
        if (!writes && ((stages_[i].reads >> buffer) & 1U) == 0) continue;
        join(records_[i].needs, writes ? touched : written);
        join(touched, records_[i].end);
        if (writes) join(written, records_[i].end);
      }
    }
  }

  /// Most tasks follow whole stages. The others are compared with each task that they may overtake.
  void check_order(int index, const Clock& clock) const {
    const Footprint& own = footprints_[index];
    const Clock& needs = records_[own.stage].needs;
    if (covers(clock, needs)) return;
    for (int worker = 0; worker < plan_.workers(); ++worker) {
      const int first = plan_.first_tasks[worker];
      for (int other = first + clock[worker]; other < first + needs[worker]; ++other) {
        if (!own.must_follow(footprints_[other])) continue;
        reject(describe(plan_.tasks[index]) + " races with " + describe(plan_.tasks[other]));
      }
    }
  }

  void signal(const Task& task, const Clock& clock) {
    Counter& own = counters_[task.signal_counter];
    ++own.value;
    join(own.clock, clock);
    if (!relays(task) || own.value != task.die_quota) return;
    Counter& device = counters_[device_counter(task.signal_counter)];
    ++device.value;
    // Under a quota that leaves some out, nobody can tell whose stores were written back.
    if (task.die_quota == own.signallers) join(device.clock, own.clock);
  }

  /// Runs the worker's next task if its counter allows. Counters only grow, so no order of running
  /// matters.
  bool try_task(int worker, Clock& clock) {
    const int index = plan_.first_tasks[worker] + clock[worker];
    const Task& task = plan_.tasks[index];
    if (task.wait_counter != kNoCounter) {
      const Counter& awaited = counters_[task.wait_counter];
      if (awaited.value < task.wait_target) return false;
      // A wait for only some of the signals cannot tell whose they were.
      if (task.wait_target == awaited.signallers) join(clock, awaited.clock);
    }
    check_order(index, clock);
    ++clock[worker];
    if (task.signal_counter != kNoCounter) signal(task, clock);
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
          if (!try_task(worker, clock)) {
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
  const ModelConfig& config_;
  Clock zero_;
  std::vector<Stage> stages_;
  std::vector<Record> records_;
  std::vector<int> stage_index_;
  std::vector<Counter> counters_;
  std::vector<Footprint> footprints_;  // as plan_.tasks
};

}  // namespace
}  // namespace longwave::proof

void longwave::verify(const Plan& plan, const ModelConfig& config) {
  proof::Verifier(plan, config).run();
}
