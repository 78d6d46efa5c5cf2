#include "devices/gpu/prefill_recurrence.hpp"

#include <algorithm>

#include "devices/gpu/step_descriptor.hpp"

namespace longwave::gpu {

PrefillRecurrence::PrefillRecurrence(Driver& driver, PrefillKernels& kernels, int heads,
                                     int max_rows, Arena& arena)
    : driver_(driver), kernels_(kernels) {
  arena.reserve(on_device_.states, max_rows);
  arena.reserve(on_device_.sequences, max_rows);
  arena.reserve(on_device_.runs, max_rows);
  arena.reserve(on_device_.inputs, int64_t{max_rows} * heads);
}

void PrefillRecurrence::describe(std::span<const Row> rows, const kernels::DeviceRecurrence& op) {
  on_device_.op = op;
  states_.resize(rows.size());
  describe_states(rows, states_);
  sequences_.clear();
  runs_.clear();
  for (int first = 0, end = 1; first < std::ssize(rows); first = end++) {
    while (end < std::ssize(rows) && rows[end].slot == rows[first].slot) ++end;
    sequences_.push_back({first, end - first, 0});
    for (int row = first; row < end; row += kernels::kNarrowRows)
      runs_.push_back({row, std::min(kernels::kNarrowRows, end - row), row - first});
  }
  const auto upload = [&](auto* target, const auto& list) {
    driver_.upload(target, list.data(), std::span(list).size_bytes());
  };
  upload(on_device_.states, states_);
  upload(on_device_.sequences, sequences_);
  upload(on_device_.runs, runs_);
}

void PrefillRecurrence::submit(kernels::PrefillLaunch launch, int instance) {
  using kernels::RowJob;
  launch.recurrent = on_device_;
  launch.instance = instance;
  const auto run = [&](RowJob job, size_t for_each_head) {
    launch.job = job;
    kernels_.finish(launch, static_cast<int>(for_each_head) * on_device_.op.heads);
  };
  run(RowJob::kConvolve, runs_.size());
  run(RowJob::kDeltaRule, sequences_.size() * kernels::kRecurrentParts);
  run(RowJob::kRecurrentGate, runs_.size());
}

}  // namespace longwave::gpu
