// Every primitive of the wave library, on every device that this build and machine have.
#include "selftest/checks.hpp"

#include <gtest/gtest.h>

namespace longwave::selftest {
namespace {

class WaveLibrary : public testing::TestWithParam<const char*> {};

TEST_P(WaveLibrary, MatchesTheScalarReferences) {
  const std::string device = GetParam();
  std::vector<Outcome> outcomes;
  try {
    outcomes = check_wave_library(device);
  } catch (const std::runtime_error& error) {
#ifdef LONGWAVE_HAVE_EMULATOR
    if (device.starts_with("emu")) throw;
#endif
    GTEST_SKIP() << error.what();
  }
  ASSERT_FALSE(outcomes.empty());
  for (const auto& [check, failure] : outcomes) EXPECT_EQ(failure, "") << check;
}

INSTANTIATE_TEST_SUITE_P(On, WaveLibrary,
                         testing::Values("cuda", "hip", "emu:gfx90a", "emu:gfx942", "emu:gfx950"),
                         [](const auto& info) {
                           const std::string device = info.param;
                           return device.substr(device.find(':') + 1);
                         });

/// Runs nothing, so every result stays zero.
class IdleRig final : public Rig {
 public:
  IdleRig() : Rig(64, 1) {}
  void run(const Call& /*call*/, std::span<const std::byte> /*in*/,
           std::span<std::byte> /*out*/) override {}
};

TEST(WaveChecks, EachFailsOnADeviceThatComputesNothing) {
  IdleRig rig;
  for (const Check& check : wave_checks()) {
    EXPECT_THROW(check.run(rig), std::runtime_error) << check.name;
  }
}

}  // namespace
}  // namespace longwave::selftest
