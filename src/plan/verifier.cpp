#include "plan/verifier.hpp"

#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include <unordered_map>
#include "plan/stages.hpp"

namespace longwave::proof {
namespace {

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

/// A launch ends before the next starts, so a piece answers only for its own statements.
std::vector<Statement> statements_of(const Plan& plan, const Program& program) {
  std::vector<Statement> statements = sequential_program(program, plan);
  std::erase_if(statements, [&](const Statement& statement) {
    return plan.piece != kWholeStep && statement.exchanges_before != plan.piece;
  });
  return statements;
}

class Verifier {
 public:
  Verifier(const Plan& plan, const Program& program)
      : plan_(plan),
        program_(program),
        zero_(plan.workers()),
        stages_(statements_of(plan, program)),
        records_(stages_.size(), Record{.end = zero_, .needs = zero_}),

        counters_(plan.counters, Counter{.clock = zero_}) {
    for (size_t i = 0; i < stages_.size(); ++i) {
      stage_index_[key(stages_[i].name)] = static_cast<int>(i);
    }
  }

  void run() {
    if (plan_.workers() != plan_.topology.workers()) reject("it is for other workers");
    for (int worker = 0; worker < plan_.workers(); ++worker) index_tasks(worker);
    for (int worker = 0; worker < plan_.workers(); ++worker) check_scopes(worker);
    for (size_t i = 0; i < stages_.size(); ++i) {
      check_done_once(program_, stages_[i], records_[i].tasks, plan_.shape.wide ? kWideTiles : 1);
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

  static uint32_t key(const Task& task) {
    return (task.instance << 8U | task.op) * kTaskKinds + static_cast<uint32_t>(task.kind);
  }

  [[nodiscard]] std::string describe(const Task& task) const {
    return longwave::describe(task, program_);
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
      const auto found = stage_index_.find(key(task));
      if (found == stage_index_.end()) reject(describe(task) + " is no part of this step");
      const int stage = found->second;
      if (stages_[stage].keeps_routes && records_[stage - 1].end[worker] == 0)
        reject(describe(task) + " is on a worker that has no routes");
      records_[stage].tasks.push_back(task);
      records_[stage].end[worker] = ++done;
      footprints_.push_back(footprint(task, stages_[stage], stage));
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
  const Program& program_;
  Clock zero_;
  std::vector<Statement> stages_;
  std::vector<Record> records_;
  std::unordered_map<uint32_t, int> stage_index_;
  std::vector<Counter> counters_;
  std::vector<Footprint> footprints_;  // as plan_.tasks
};

}  // namespace
}  // namespace longwave::proof

void longwave::verify(const Plan& plan, const Program& program) {
  if (plan.piece != kWholeStep) proof::reject("it is only a piece of a step");
  proof::Verifier(plan, program).run();
}

void longwave::verify(std::span<const Plan> pieces, const Program& program) {
  const int exchanges = proof::sequential_program(program, pieces.front()).back().exchanges_before;
  for (int piece = 0; piece <= std::max<int>(exchanges, std::ssize(pieces) - 1); ++piece) {
    if (piece > exchanges || piece == std::ssize(pieces) || pieces[piece].piece != piece) {
      proof::reject("piece " + std::to_string(piece) + " is missing or out of place");
    }
    proof::Verifier(pieces[piece], program).run();
  }
}
