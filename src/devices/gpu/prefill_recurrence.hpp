// A large step's recurrent layers.
#pragma once

#include <span>
#include <vector>

#include "abi/prefill_launch.hpp"
#include "devices/gpu/arena.hpp"
#include "devices/gpu/driver.hpp"

namespace longwave::gpu {

class PrefillRecurrence {
 public:
  PrefillRecurrence(Driver& driver, PrefillKernels& kernels, int heads, int max_rows, Arena& arena);
  PrefillRecurrence(const PrefillRecurrence&) = delete;
  PrefillRecurrence& operator=(const PrefillRecurrence&) = delete;

  /// Once for each step.
  void describe(std::span<const Row> rows, const kernels::DeviceRecurrence& op);
  /// `launch` is as the layer's projection left it, and its `gated` gets the results.
  void submit(kernels::PrefillLaunch launch, int instance);

 private:
  Driver& driver_;
  PrefillKernels& kernels_;
  kernels::RecurrentRows on_device_{};
  std::vector<kernels::RowStates> states_;
  std::vector<kernels::RowRun> sequences_;
  std::vector<kernels::RowRun> runs_;
};

}  // namespace longwave::gpu
