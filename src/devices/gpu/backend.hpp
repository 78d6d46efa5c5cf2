// The GPU back end, for any vendor's driver. A step of up to 64 rows is one launch of the
// megakernel, and a larger one goes through prefill.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "devices/backend.hpp"
#include "devices/gpu/arena.hpp"
#include "devices/gpu/drafts/loaded_draft.hpp"
#include "devices/gpu/driver.hpp"
#include "devices/gpu/kv_cache.hpp"
#include "devices/gpu/logits_processing.hpp"
#include "devices/gpu/lowering.hpp"
#include "devices/gpu/megakernel.hpp"
#include "devices/gpu/prefill.hpp"
#include "devices/gpu/weights.hpp"
#include "graph/graph.hpp"

namespace longwave::gpu {

/// Sequences in a step.
inline constexpr int kMostSlots = 512;

class GpuBackend final : public Backend, public ResidualSink, public DraftRunner {
 public:
  /// Copies the weights to the device; the graph's may go afterwards.
  GpuBackend(std::shared_ptr<Driver> driver, const Graph& graph, const BackendOptions& options);

  [[nodiscard]] const BackendInfo& info() const override { return info_; }
  [[nodiscard]] ExpertStats expert_stats() const override {
    return host_experts_ ? host_experts_->stats() : weights_.expert_stats();
  }
  void map_pages(int group, int slot, int first_index, std::span<const int32_t> pages) override {
    cache_.map_pages(group, slot, first_index, pages);
  }
  void resume(int slot, int position) override { cache_.resume(slot, position); }
  void set_penalised(int slot, std::span<const PenalisedToken> penalised) override {
    logits_processing_.set_penalised(slot, penalised);
  }
  void submit(std::span<const Row> rows, std::span<const Output> outputs) override;
  void draw_masked(std::span<const int32_t> outputs, std::span<const uint32_t> masks) override;
  std::span<const int32_t> collect() override;
  [[nodiscard]] const Logprobs& logprobs(int output) const override {
    return logprobs_of(collected_ - 1)[output];
  }
  void read_logits(std::span<float> logits) override {
    download_logits(*driver_, megakernel_.logit_buffers(), logits);
  }

  std::vector<float> survey_keys(const std::function<void()>& fill_page) override;
  void set_key_means(std::span<const float> means) override { cache_.set_key_means(means); }
  void write_residuals(std::span<const uint16_t> residuals) override {
    weights_.write_input(*driver_, residuals);
  }

  void submit_draft(const DraftStep& step) override {
    draft_->submit(step, sampled(submitted_ - 1));
  }
  [[nodiscard]] QueuedTokens queued_tokens() const override {
    return {.drafted = draft_ ? draft_->drafted() : nullptr};
  }
  void read_draft_logits(DraftPass pass, std::span<float> logits) override {
    draft_->pass(pass).read_logits(logits);
  }
  [[nodiscard]] int64_t draft_bytes(DraftPass pass) const override {
    return draft_->bytes_per_step(pass);
  }

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] const Weights& weights() const { return weights_; }
  Megakernel& megakernel() { return megakernel_; }

 private:
  /// The host needs one step's time to answer another, and has a second to spare.
  static constexpr int kQueueDepth = 3;
  /// A step has a launch for each 64 of its decoding rows, and of its other outputs.
  static_assert(kQueueDepth * 2 * (kMostSlots / kernels::kMaxRows + 1) <
                StepDescriptors::kLiveLaunches);

  struct QueuedStep {
    Driver::Event done = 0;
    size_t outputs = 0;
  };

  [[nodiscard]] float* states() const { return static_cast<float*>(states_.get()); }
  void add_draft(const TrainedDraft& draft, const BackendOptions& options);
  /// A draft's count in these.
  [[nodiscard]] int64_t weight_bytes() const;
  [[nodiscard]] int64_t loading_bytes() const;
  /// Beside the KV pools and the states.
  [[nodiscard]] int64_t held_bytes() const;
  void size_pools(const BackendOptions& options, const DeviceProperties& device);
  /// Some of a step's rows, and their outputs.
  void run(std::span<const Row> rows, std::span<const Output> outputs, int first_row,
           int first_output);
  void run_apart(std::span<const Row> rows, std::span<const Output> outputs);
  [[nodiscard]] int32_t* sampled(uint64_t step) const;
  [[nodiscard]] Logprobs* logprobs_of(uint64_t step) const;

  std::shared_ptr<Driver> driver_;  // first, so that it outlives its allocations
  Graph graph_;                     // whose tensors are not read after loading
  Program program_;
  BackendInfo info_;
  bool batch_invariant_;
  bool compresses_;
  bool decodes_apart_;
  std::shared_ptr<HostExperts> host_experts_;
  Weights weights_;
  Arena buffers_;
  Megakernel megakernel_;
  std::unique_ptr<Prefill> prefill_;
  std::unique_ptr<LoadedDraft> draft_;
  KvCache cache_;
  LogitsProcessing logits_processing_;
  Allocation states_;
  Allocation sampled_;  // [kQueueDepth][max_outputs], on the host, as is the next
  Allocation logprobs_;
  std::vector<Row> numbered_rows_;
  std::array<QueuedStep, kQueueDepth> queue_{};
  std::vector<Output> part_outputs_;
  std::array<int32_t, kMostSlots> tokens_{};
  uint64_t submitted_ = 0;
  uint64_t collected_ = 0;
};

}  // namespace longwave::gpu
