// Runs one pass of a trained draft, with the kernels and in the queue of its target.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "abi/draft_launch.hpp"
#include "devices/backend.hpp"
#include "devices/gpu/drafts/programs.hpp"
#include "devices/gpu/kv_cache.hpp"
#include "devices/gpu/megakernel.hpp"
#include "devices/gpu/prefill.hpp"
#include "devices/gpu/weights.hpp"

namespace longwave::gpu {

/// A step is one launch of the step kernel where that can take it, and otherwise goes through
/// prefill.
class PassRunner {
 public:
  /// Reserves its buffers in `arena`. Unless it `reads_prompts`, a step has up to kMostDraftRows.
  /// `options` have the target's true limits.
  PassRunner(Driver& driver, const Graph& pass, bool reads_prompts, const Weights& target,
             const BackendOptions& options, Arena& arena);
  PassRunner(const PassRunner&) = delete;
  PassRunner& operator=(const PassRunner&) = delete;

  /// Follows the target's.
  void upload(const Uploader::Progress& on_progress);
  /// Call once the arena, the weights and the cache are on the device.
  void bind(const KvCache& cache);

  /// `from` is what the step's features come from. Its tokens go to `tokens`, in host memory.
  void submit(const DraftStep& step, kernels::KeptRows from, QueuedTokens queued, int32_t* tokens);
  /// By its last step.
  [[nodiscard]] kernels::KeptRows kept() const { return kept_; }
  void read_logits(std::span<float> logits);
  void throw_if_stalled() const;

  /// These are as in Weights, and leave out what it shares with the target.
  [[nodiscard]] int64_t weight_bytes() const;
  [[nodiscard]] int64_t loading_bytes() const { return weights_ ? weights_->loading_bytes() : 0; }
  /// With what it shares.
  [[nodiscard]] int64_t bytes_per_step() const;
  /// Of the device's memory, beside the weights and the arena.
  [[nodiscard]] int64_t own_bytes() const { return prefill_ ? prefill_->own_bytes() : 0; }

 private:
  /// As the place of a piece among the features.
  static constexpr int kEmbedded = -1;

  void reserve_vectors();
  void reserve_step(const BackendOptions& options, int max_rows, bool reads_prompts, Arena& arena);
  void upload_bias(Uploader& uploader);
  [[nodiscard]] bool in_one_launch(std::span<const Row> rows) const;
  void describe_pieces();
  void run_step(const DraftStep& step, int32_t* tokens);
  [[nodiscard]] kernels::KeptRows own_logits() const;
  void finish_logits(const DraftStep& step, kernels::KeptRows from, int32_t* tokens);

  Driver& driver_;
  const Weights& target_;
  PassProgram program_;
  int pages_per_split_ = 0;  // in prefill
  std::unique_ptr<Weights> weights_;
  std::unique_ptr<Megakernel> megakernel_;
  std::unique_ptr<Prefill> prefill_;
  KvPools pools_{};

  Arena vectors_;
  Tensor own_table_;  // absent if the features have none, or the target's
  wave::Bf16* table_ = nullptr;
  std::vector<float> norm_factors_;  // of the pieces that have a norm, end to end
  float* norms_ = nullptr;
  int32_t* places_ = nullptr;
  wave::Bf16* bias_ = nullptr;

  std::vector<kernels::FeaturePiece> pieces_;
  std::vector<int> firsts_;         // of each among the features
  float* kept_features_ = nullptr;  // if it has no step
  int kept_stride_ = 0;
  int32_t* unused_tokens_ = nullptr;
  kernels::KeptRows kept_;
  kernels::DraftLaunch launch_{};
  kernels::LogitsLaunch draws_{};
  std::vector<Row> rows_;
  std::vector<Output> outputs_;
};

}  // namespace longwave::gpu
