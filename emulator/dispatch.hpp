// One launch: places workgroups on compute units, and gives their waves turns.
#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <random>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "emulator/launch_state.hpp"
#include "emulator/wave.hpp"

namespace longwave::emu {

class Dispatch {
 public:
  /// Throws std::invalid_argument for a launch that hardware would refuse.
  Dispatch(Device& device, Program& program, const hip::LaunchShape& shape,
           std::span<const void* const> arguments);

  /// Gives every wave that can run one turn, and returns whether there was any. Rounds of several
  /// devices may alternate. Throws KernelFault.
  bool run_round();
  /// After a round.
  [[nodiscard]] bool finished() const { return resident_.empty(); }

  /// Whether a wave has read anything new, or ended, since the last call.
  bool take_news() { return std::exchange(saw_news_, false); }
  void rouse_spinners();
  [[nodiscard]] std::string describe_deadlock() const;

 private:
  struct Workgroup {
    uint64_t number;
    int unit;
    Lds lds;
    std::deque<Wave> waves;
    size_t running;  ///< Waves that have neither ended nor reached the barrier.
    size_t alive;
  };

  struct Turn {
    Workgroup* workgroup;
    Wave* wave;
  };

  [[nodiscard]] int workgroups_per_unit() const;
  void admit_workgroups();
  void start_workgroup(uint64_t number, int unit);
  void choose_turns();
  void take_turn(Workgroup& workgroup, Wave& wave);

  Device& device_;
  Program& program_;
  hip::LaunchShape shape_;
  LaunchState state_;
  int unit_capacity_;
  std::vector<int> unit_loads_;
  std::vector<uint64_t> next_of_die_;  ///< Workgroups go round the dies in order.
  std::list<Workgroup> resident_;
  std::vector<Turn> turns_;
  std::mt19937_64 random_;
  bool saw_news_ = false;
};

}  // namespace longwave::emu
