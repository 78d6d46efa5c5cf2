// A large step's recurrent layers. Prompts take the chunked form, and other rows go one by one.
#pragma once

#include <span>
#include <vector>

#include "abi/prefill_launch.hpp"
#include "devices/gpu/arena.hpp"
#include "devices/gpu/driver.hpp"

namespace longwave::gpu {

class PrefillRecurrence {
 public:
  /// With `same_bits`, every row takes the step kernel's arithmetic.
  PrefillRecurrence(Driver& driver, PrefillKernels& kernels, int heads, int max_rows,
                    bool same_bits, Arena& arena);
  PrefillRecurrence(const PrefillRecurrence&) = delete;
  PrefillRecurrence& operator=(const PrefillRecurrence&) = delete;

  /// Once for each step.
  void describe(std::span<const Row> rows, const kernels::DeviceRecurrence& op);
  /// `launch` is as the layer's projection left it, and its `gated` gets the results.
  void submit(kernels::PrefillLaunch launch, int instance);

 private:
  /// Lists a sequence's chunks, unless they would be too short to pay.
  bool add_chunks(int first, int end);

  Driver& driver_;
  PrefillKernels& kernels_;
  bool same_bits_;
  kernels::RecurrentRows on_device_{};
  std::vector<kernels::RowStates> states_;
  std::vector<kernels::RowRun> sequences_;
  std::vector<kernels::RowRun> runs_;
  std::vector<kernels::ChunkedSequence> chunked_;
  std::vector<kernels::RowRun> chunk_rows_;
};

}  // namespace longwave::gpu
