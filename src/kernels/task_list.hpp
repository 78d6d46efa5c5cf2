// A worker's place in its task list, and its meetings with the other workers.
#pragma once

#include <cstdint>

#include "kernels/layout.hpp"

namespace longwave::kernels {

/// Reads a worker's tasks one ahead, so that moving on costs no trip to memory.
class TaskReader {
 public:
  LONGWAVE_DEVICE explicit TaskReader(const Schedule& schedule)
      : place_(schedule.tasks + Arch::workgroup() * schedule.task_stride), upcoming_(fetch()) {}

  /// Moves to the next task; false at the end of the list, after which it must not be called.
  LONGWAVE_DEVICE bool advance() {
    task_ = wave::bit_cast<Task>(upcoming_);
    ++place_;
    upcoming_ = fetch();
    return task_.count != 0;
  }

  [[nodiscard]] LONGWAVE_DEVICE const Task& task() const { return task_; }
  [[nodiscard]] LONGWAVE_DEVICE const Task* place() const { return place_ - 1; }

 private:
  [[nodiscard]] LONGWAVE_DEVICE wave::Chunk fetch() const {
    return load<4>(reinterpret_cast<const uint32_t*>(place_));
  }

  const Task* place_;
  wave::Chunk upcoming_;
  Task task_;
};

/// Every computing thread of the workgroup makes each call.
template <bool kTrace>
class TaskList {
 public:
  LONGWAVE_DEVICE explicit TaskList(const Schedule& schedule)
      : schedule_(schedule), reader_(schedule) {}

  LONGWAVE_DEVICE bool advance() {
    waited_ = false;
    if (!reader_.advance()) return false;
    stamp(&TaskTimes::reached_ns);
    return true;
  }

  [[nodiscard]] LONGWAVE_DEVICE const Task& task() const { return reader_.task(); }

  /// Returns once the task's inputs are visible and the scratch memory is free. A task does all
  /// that it can before this, to keep it off the critical path. Later calls do nothing.
  LONGWAVE_DEVICE void wait() {
    if (waited_) return;
    waited_ = true;
    if (Arch::thread() == 0 && task().wait_counter != kNoCounter && !stalled_) poll();
    Workgroup::barrier();
    stamp(&TaskTimes::started_ns);
  }

  LONGWAVE_DEVICE void signal() {
    // Even a share that turned out empty must pass on the order that it was given.
    wait();
    Arch::finish_stores();
    Workgroup::barrier();
    if (Arch::thread() == 0 && task().signal_counter != kNoCounter && !stalled_) {
      Arch::add_release(counter(task().signal_counter));  // Pairs with poll().
    }
    stamp(&TaskTimes::finished_ns);
  }

 private:
  static constexpr uint32_t kPollsPerClockRead = 64;

  [[nodiscard]] LONGWAVE_DEVICE uint32_t* counter(int index) const {
    return schedule_.counters + index * kCounterStride;
  }

  /// Past the deadline, the worker leaves a report and runs out its list on whatever data it finds,
  /// meeting nobody. That drains its tile stream, so the kernel ends and the device stays usable.
  LONGWAVE_DEVICE void poll() {
    const uint32_t* count = counter(task().wait_counter);
    int64_t give_up_ns = 0;
    for (uint32_t polls = 1;; ++polls) {
      const uint32_t seen = Arch::poll(count);
      if (seen >= task().wait_target) break;
      if (polls % kPollsPerClockRead != 0) continue;
      if (give_up_ns == 0) {
        give_up_ns = Arch::now_ns() + schedule_.deadline_ns;
      } else if (Arch::now_ns() > give_up_ns) {
        Stall* stall = Arch::global(schedule_.stalls + Arch::workgroup());
        stall->task = *Arch::global(reader_.place());
        stall->seen = seen;
        stalled_ = true;
        break;
      }
    }
    Arch::acquire();
  }

  LONGWAVE_DEVICE void stamp(int64_t TaskTimes::* moment) const {
    if (kTrace && Arch::thread() == 0) {
      Arch::global(schedule_.times)[reader_.place() - schedule_.tasks].*moment = Arch::now_ns();
    }
  }

  const Schedule& schedule_;
  TaskReader reader_;
  bool waited_ = false;
  bool stalled_ = false;  // Only thread 0 knows.
};

}  // namespace longwave::kernels
