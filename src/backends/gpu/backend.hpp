// The GPU back end, for any vendor's driver: each step is one launch of the megakernel.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/backend.hpp"
#include "backends/gpu/arena.hpp"
#include "backends/gpu/driver.hpp"
#include "backends/gpu/weights.hpp"
#include "kernels/launch.hpp"
#include "model/model.hpp"
#include "plan/plan.hpp"

namespace longwave::gpu {

/// Why the kernels cannot run this model; empty if they can.
std::string unsupported(const ModelConfig& config);

struct Tuning {
  wave::Pacing pacing{};
  int pages_per_split = 0;  ///< Unlike the pacing, it changes the bits.
};

/// The best measured on an H100. It depends on the model and the kernel alone.
Tuning default_tuning(const ModelConfig& config, bool wide);

struct TracedTask {
  int worker = 0;
  Task task;
  kernels::TaskTimes times{};
};

class GpuBackend final : public Backend {
 public:
  /// Copies the weights to the device; `model` may go afterwards.
  GpuBackend(std::unique_ptr<Driver> driver, const Model& model, const BackendOptions& options);

  [[nodiscard]] const BackendInfo& info() const override { return info_; }
  void map_pages(int slot, int first_index, std::span<const int32_t> pages) override;
  void submit(std::span<const Row> rows, std::span<const Output> outputs) override;
  std::span<const int32_t> collect() override;
  void read_logits(std::span<float> logits) override;

  /// For both kernels.
  void tune(const Tuning& tuning) { tunings_.fill(tuning); }

  /// As submit(), with the kernel that reads the clock around each task.
  void submit_traced(std::span<const Row> rows, std::span<const Output> outputs);
  /// Waits for the queue, and returns the last traced step's tasks.
  std::vector<TracedTask> read_trace();

 private:
  /// The host needs one step's time to answer another, and has a second to spare.
  static constexpr int kQueueDepth = 3;

  struct DevicePlan {
    std::vector<Task> tasks;  // as kernels::Schedule lays them out
    int task_stride = 0;
    Tiling tiling;
    Allocation memory;
  };

  struct QueuedStep {
    Driver::Mark done = 0;
    int outputs = 0;
  };

  void reserve_buffers(const BackendOptions& options);
  [[nodiscard]] int64_t pages_that_fit(const DeviceProperties& device,
                                       const BackendOptions& options) const;
  const DevicePlan& plan_for(const StepShape& shape);
  void describe_step(std::span<const Row> rows, std::span<const Output> outputs,
                     const SplitRule& rule);
  void enqueue(std::span<const Row> rows, std::span<const Output> outputs, bool trace);
  void throw_if_stalled() const;

  std::unique_ptr<Driver> driver_;  // first, so that it outlives its allocations
  ModelConfig config_;
  BackendInfo info_;
  Weights weights_;
  Arena buffers_;
  Allocation kv_pool_;
  Allocation sampled_;  // [kQueueDepth][kMaxRows], on the host
  Allocation stalls_;
  Allocation times_;
  int32_t* page_tables_ = nullptr;
  wave::Matrix* wide_inputs_ = nullptr;  // a set for each height
  std::array<Tuning, 2> tunings_;        // narrow, wide
  std::array<float*, 2> squares_{};      // likewise: one kernel's would soil the other's padding
  std::map<StepShape, DevicePlan> plans_;
  const DevicePlan* traced_plan_ = nullptr;
  std::array<QueuedStep, kQueueDepth> queue_{};
  std::array<int32_t, kernels::kMaxRows> tokens_{};
  uint64_t submitted_ = 0;
  uint64_t collected_ = 0;
  kernels::Launch launch_{};
};

}  // namespace longwave::gpu
