// Which NVIDIA cards can be used, and how. It needs no driver, so any card can be tested.
#pragma once

#include <string>

namespace longwave {

/// As its driver describes it. A MIG slice, or an MPS client's share, has only its own
/// multiprocessors.
struct NvidiaCard {
  int major = 0;
  int minor = 0;
  int multiprocessors = 0;
  int shared_bytes = 0;  ///< The most that a workgroup may have.
};

/// What lets one card stand in for another. Each is a variable's text, or empty.
struct NvidiaSettings {
  std::string arch{};       ///< LONGWAVE_CUDA_ARCH
  std::string shared_kb{};  ///< LONGWAVE_CUDA_SHARED_KB
  std::string workers{};    ///< LONGWAVE_CUDA_WORKERS

  static NvidiaSettings from_environment();
};

/// The kernels that a build has.
struct NvidiaBuild {
  bool hopper = false;
  bool portable = false;
};

struct NvidiaUse {
  bool portable = false;
  int workers = 0;
  int shared_bytes = 0;

  bool operator==(const NvidiaUse&) const = default;
};

/// Throws std::runtime_error, with a reason that can follow the card's name.
NvidiaUse choose_use(const NvidiaCard& card, const NvidiaSettings& settings, NvidiaBuild build);

}  // namespace longwave
