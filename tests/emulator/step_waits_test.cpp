// Drops the step kernel's barriers and waits, one at a time, to see that the emulator notices.
// It takes a sample of the waits, or with LONGWAVE_DROP=all every one that the steps below reach.
#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>
#include <map>

#include "devices/hip/driver.hpp"
#include "emulator/emulator.hpp"
#include "kernels/step_rig.hpp"

namespace longwave::test {
namespace {

constexpr int kWorkers = 4;
constexpr int kWaves = 4 * kWorkers;

constexpr Case kSmall{"Small", 128, 192, 4, 2, 64, 64, 3, 0, 6};
/// Its matrices have several panels, and its attention several splits.
constexpr Case kLarge{"Large", 320, 2112, 2, 1, 64, 200, 42, 0, 1};

constexpr Case kWide{"Wide", 128, 192, 4, 2, 64, 64, 1, 0, 6};

struct Outcome {
  std::vector<float> logits;
  std::vector<emu::Wait> waits;
};

class Steps {
 public:
  explicit Steps(const Case& shape, bool wide = false)
      : shape_(shape), wide_(wide), model_(make_model(shape)) {}

  [[nodiscard]] Outcome run_without(const emu::Wait& dropped, uint64_t straggler) const {
    auto device = emu::make_emulator("gfx942", {.order = emu::WaveOrder::kOneStraggles,
                                                .seed = straggler,
                                                .dies = 2,
                                                .compute_units_per_die = kWorkers / 2,
                                                .dropped = dropped});
    const emu::Emulator& emulator = *device;
    const auto backend = make_backend(model_, shape_, hip::make_driver(std::move(device)));
    // Any tokens before the last two go through prefill.
    std::vector<float> logits = wide_ ? run_among(*backend, shape_, 9, 1)
                                      : run(*backend, shape_, std::max(shape_.tokens - 2, 2));
    return {std::move(logits), emulator.waits()};
  }

  /// The checks of registers and LDS hold in any order of the waves, so one run settles a wait for
  /// those. What orders global memory is tried with each wave left behind in turn.
  [[nodiscard]] bool needs(const emu::Wait& wait, const Outcome& whole) const {
    const bool orders_memory = wait.published || is_barrier(wait);
    try {
      for (int straggler = 0; straggler < (orders_memory ? kWaves : 1); ++straggler) {
        if (run_without(wait, straggler).logits != whole.logits) return true;
      }
      return false;
    } catch (const std::runtime_error&) {
      return true;
    }
  }

  static bool is_barrier(const emu::Wait& wait) { return wait.text.starts_with("`s_barrier"); }

 private:
  Case shape_;
  bool wide_;
  Model model_;
};

TEST(StepKernel, GivesTheSameBitsWhicheverWaveStraggles) {
  const Steps steps(kSmall);
  const Outcome first = steps.run_without({}, 0);
  for (int straggler = 1; straggler < kWaves; ++straggler) {
    EXPECT_TRUE(steps.run_without({}, straggler).logits == first.logits) << straggler;
  }
}

TEST(StepKernel, FailsWithoutMostOfItsBarriersAndWaits) {
  const char* chosen = std::getenv("LONGWAVE_DROP");  // NOLINT(concurrency-mt-unsafe)
  const bool all = chosen != nullptr && std::string(chosen) == "all";
  std::map<std::pair<size_t, uint64_t>, std::pair<emu::Wait, bool>> tried;
  for (const auto& [shape, wide] : {std::pair{&kSmall, false}, {&kLarge, false}, {&kWide, true}}) {
    if (!all && shape != &kSmall) break;
    const Steps steps(*shape, wide);
    const Outcome whole = steps.run_without({}, 0);
    int met = 0;
    for (const emu::Wait& wait : whole.waits) {
      if (!wait.kernel.starts_with("longwave_step")) continue;
      if (!all && !Steps::is_barrier(wait) && met++ % 8 != 0) continue;
      bool& needed =
          tried.try_emplace({wait.image_bytes, wait.address}, wait, false).first->second.second;
      needed = needed || steps.needs(wait, whole);
    }
  }
  for (const bool barriers : {true, false}) {
    int count = 0;
    int caught = 0;
    for (const auto& [place, result] : tried) {
      const auto& [wait, needed] = result;
      if (Steps::is_barrier(wait) != barriers) continue;
      ++count;
      caught += needed ? 1 : 0;
      if (!needed) {
        std::cout << "not needed, in the image of " << place.first << " bytes: " << wait.text
                  << "\n";
      }
    }
    std::cout << caught << " of " << count << (barriers ? " barriers" : " waits")
              << " are needed\n";
    // A task's first and last barriers often stand next to another's, and either one will do.
    EXPECT_GT(caught, barriers ? count / 4 : count * 2 / 3);
  }
}

}  // namespace
}  // namespace longwave::test
