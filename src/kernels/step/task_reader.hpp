// Steps through a worker's task list.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/held.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

/// Where a worker's next task is.
class TaskPointer {
 public:
  LONGWAVE_DEVICE TaskPointer(const Schedule& schedule, int index)
      : next_(schedule.tasks + index) {}

  LONGWAVE_DEVICE void advance() { ++next_; }
  [[nodiscard]] LONGWAVE_DEVICE const Task* at(int offset) const { return next_ + offset; }

 private:
  const Task* next_;
};

/// The same in one register, where a pointer and its last value take four.
class TaskIndex {
 public:
  LONGWAVE_DEVICE TaskIndex(const Schedule& schedule, int index)
      : schedule_(schedule), next_(index) {}

  LONGWAVE_DEVICE void advance() { read_now(++next_); }
  [[nodiscard]] LONGWAVE_DEVICE const Task* at(int offset) const {
    return schedule_.tasks + (next_ + offset);
  }

 private:
  const Schedule& schedule_;
  int next_;
};

/// Reads one task ahead, so that moving on costs no trip to memory. In a kWholeWave, each lane
/// reads one word of it: a load that all lanes share would be awaited at once, for the uniform
/// registers.
template <bool kWholeWave>
class EagerTaskReader {
 public:
  LONGWAVE_DEVICE EagerTaskReader(const Schedule& schedule, int worker)
      : next_(schedule, worker * schedule.task_stride), upcoming_(fetch()) {}

  /// Moves to the next task; false at the end of the list, after which it must not be called.
  LONGWAVE_DEVICE bool advance() {
    if constexpr (kWholeWave) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        current_.at[i] = wave::shuffle<Lanes, Arch::kWaveSize>(upcoming_, i);
    } else {
      current_ = upcoming_;
    }
    next_.advance();
    upcoming_ = fetch();
    return task().count != 0;
  }

  /// For use from here on: between calls a task takes four registers, and not one for each field.
  [[nodiscard]] LONGWAVE_DEVICE Task task() const {
    wave::Chunk words = current_;
    Arch::settle(words);
    return wave::bit_cast<Task>(words);
  }
  [[nodiscard]] LONGWAVE_DEVICE const Task* place() const { return next_.at(-1); }

 private:
  using Share = std::conditional_t<kWholeWave, uint32_t, wave::Chunk>;

  [[nodiscard]] LONGWAVE_DEVICE Share fetch() const {
    return Arch::load_constant(reinterpret_cast<const Share*>(next_.at(0)) +
                               (kWholeWave ? Arch::lane() % 4 : 0));
  }

  std::conditional_t<Workgroup::kFewRegisters, TaskIndex, TaskPointer> next_;
  Share upcoming_;
  wave::Chunk current_;
};

/// The same, where a scalar cache has the list at hand and registers are too few to hold it.
class LazyTaskReader {
 public:
  LONGWAVE_DEVICE LazyTaskReader(const Schedule& schedule, int worker)
      : next_(schedule.tasks + worker * schedule.task_stride) {}

  LONGWAVE_DEVICE bool advance() {
    ++next_;
    return task().count != 0;
  }

  [[nodiscard]] LONGWAVE_DEVICE const Task& task() const { return Arch::reread(*place()); }
  [[nodiscard]] LONGWAVE_DEVICE const Task* place() const { return next_ - 1; }

 private:
  const Task* next_;
};

template <bool kWholeWave>
using TaskReader =
    std::conditional_t<Arch::kHasScalarCache, LazyTaskReader, EagerTaskReader<kWholeWave>>;

}  // namespace longwave::kernels
