// The GPUs that kernels are tested on: "cuda", "hip", and an emulated target such as "gfx942".
// Link longwave_engine_core.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>

#include "devices/gpu/driver.hpp"
#include "devices/registry.hpp"
#ifdef LONGWAVE_HAVE_CUDA
#include "devices/cuda/driver.hpp"
#endif
#ifdef LONGWAVE_HAVE_HIP
#include "devices/hip/driver.hpp"
#endif
#ifdef LONGWAVE_HAVE_EMULATOR
#include "emulator/emulator.hpp"
#endif

namespace longwave::test {

inline bool emulated(const std::string& gpu) { return gpu != "cuda" && gpu != "hip"; }

/// Empty if the GPU is there.
inline std::string why_absent(const std::string& gpu) {
  try {
    choose_device(parse_device(emulated(gpu) ? "emu:" + gpu : gpu), nullptr);
    return {};
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

/// An emulated GPU is cut down to eight workers, on two dies if it has several. Its waves take
/// turns in the order that `seed` gives.
inline std::unique_ptr<gpu::Driver> open_gpu(const std::string& gpu,
                                             [[maybe_unused]] uint64_t seed = 0) {
#ifdef LONGWAVE_HAVE_CUDA
  if (gpu == "cuda") return cuda::make_driver(0);
#endif
#ifdef LONGWAVE_HAVE_HIP
  if (gpu == "hip") return hip::make_driver(open_amd_device({DeviceKind::kHip}));
#endif
#ifdef LONGWAVE_HAVE_EMULATOR
  const int dies = gpu == "gfx90a" ? 1 : 2;
  return hip::make_driver(
      emu::make_emulator(gpu, {.seed = seed, .dies = dies, .compute_units_per_die = 8 / dies}));
#else
  throw std::logic_error(gpu + " is not in this build");
#endif
}

/// Its parameter is a GPU's name, or a tuple that starts with one. It skips if that is absent.
template <class Param>
class GpuTest : public testing::TestWithParam<Param> {
 protected:
  void SetUp() override {
    if (const std::string reason = why_absent(gpu()); !reason.empty()) GTEST_SKIP() << reason;
  }

  static std::string gpu() {
    if constexpr (std::is_same_v<Param, std::string>) {
      return GpuTest::GetParam();
    } else {
      return std::get<0>(GpuTest::GetParam());
    }
  }

  /// Each has another order of waves.
  std::unique_ptr<gpu::Driver> open() { return open_gpu(gpu(), opened_++); }

 private:
  uint64_t opened_ = 0;
};

/// Names a test whose parameters are a GPU and a case.
inline constexpr auto kGpuAndCase = [](const auto& test) {
  return std::get<0>(test.param) + "_" + std::get<1>(test.param).name;
};

}  // namespace longwave::test
