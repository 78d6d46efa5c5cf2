// The fixture of the tests that every back end must pass.
#pragma once

#include <gmock/gmock.h>

#include <stdexcept>
#include <string>

#include "backends/small_model.hpp"
#include "engine/device.hpp"
#include "longwave/engine.hpp"

namespace longwave::test {

class OnDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    try {
      device_ = choose_device(parse_device(GetParam()), nullptr).device;
    } catch (const std::runtime_error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  static EngineOptions options(const std::string& overrides = "") {
    EngineOptions options;
    options.device = GetParam();
    options.hf_overrides = overrides;
    return options;
  }

  [[nodiscard]] std::unique_ptr<Backend> backend(const Model& model, int workers = 0) const {
    return make_backend(device_, model, rig_options(workers));
  }

 private:
  Device device_;
};

#define LONGWAVE_ON_EVERY_DEVICE(Suite)                                    \
  INSTANTIATE_TEST_SUITE_P(Devices, Suite, testing::Values("cpu", "cuda"), \
                           [](const auto& test) { return test.param; })

}  // namespace longwave::test
