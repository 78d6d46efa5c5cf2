// Checks of the wave library against scalar references, lane by lane, on any device.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "selftest/rig.hpp"

namespace longwave::selftest {

struct Check {
  const char* name;
  /// Throws std::runtime_error at the first wrong value.
  void (*run)(Rig& rig);
};

std::span<const Check> wave_checks();

struct Outcome {
  std::string check;
  std::string failure;  ///< Empty if it passed.
};

/// Runs them all on "cuda:N", "hip:N" or "emu:TARGET". Throws if the device cannot be opened.
std::vector<Outcome> check_wave_library(const std::string& device);

}  // namespace longwave::selftest
