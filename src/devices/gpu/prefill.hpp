// Runs the steps that are too large for the megakernel, with a kernel for each operator, on the
// same weights and cache. Decoding rows share its GEMMs with the prompts.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "abi/prefill_launch.hpp"
#include "devices/backend.hpp"
#include "devices/gpu/arena.hpp"
#include "devices/gpu/drafts/features.hpp"
#include "devices/gpu/driver.hpp"
#include "devices/gpu/kv_cache.hpp"
#include "devices/gpu/prefill_attention.hpp"
#include "devices/gpu/prefill_experts.hpp"
#include "devices/gpu/prefill_recurrence.hpp"
#include "devices/gpu/weights.hpp"
#include "distributed/collective/peers.hpp"
#include "graph/program.hpp"

namespace longwave::gpu {

class Prefill {
 public:
  /// Reserves scratch for steps of `max_rows` in `arena`; it does not depend on a prompt's length.
  Prefill(Driver& driver, const Program& program, const Weights& weights,
          const BackendOptions& options, int max_rows, int slots, Arena& arena);
  Prefill(const Prefill&) = delete;
  Prefill& operator=(const Prefill&) = delete;

  struct Step {
    std::span<const Row> rows;
    std::span<const Output> outputs;
    /// So many of the first take the wide kernel's attention, with its `pages_per_split`.
    int split_rows;
    int pages_per_split;
    Taps* taps = nullptr;  ///< If a draft reads this step.
  };

  /// Queues every stage but the head. Returns where the rows that have outputs will hold their last
  /// residual, as [row][hidden_stride].
  const float* submit(const Step& step, const KvPools& pools, float* states,
                      const int32_t* last_tokens);

  [[nodiscard]] bool takes_head() const;
  /// Queues the head of the same step, and its sampling. Tokens go to `tokens`, in host memory.
  void submit_head(const Step& step, const kernels::LogitBuffers& buffers, int32_t* tokens);

  /// Of the device's memory, beside the arena.
  [[nodiscard]] int64_t own_bytes() const { return kernels_->abilities().own_bytes; }

 private:
  static constexpr int kProjections = 1 + kernels::kMaxAttentions / 2;

  /// Each covers the rows from launch_.first_row to end_row_.
  void run(kernels::RowJob job, int row_shares = 1);
  void run_tiled(const Stage& stage);
  /// The stages between the last attention, or recurrence, and the head.
  void run_tail(std::span<const Stage> tail, const Step& step, bool tapped);
  /// What an operator reads of `normed`.
  [[nodiscard]] wave::Bf16* view_of(const TiledOp& op) const;
  /// For the next jobs, once an earlier one has finished the GEMM's sums.
  void take_projected_as_it_is();
  /// `weights` are of all the instances of the stage's operator.
  void take_branch_norm(const Stage& stage, const float* weights);
  void finish_side(const Stage& stage);
  void finish_residual(const Stage& stage, bool added);
  /// With no input and nowhere for its sums yet.
  LargeGemm gemm_of(const Stage& stage, int rows);
  /// Returns what became of the sums.
  kernels::GemmEnding multiply(const Stage& stage);
  void run_experts(const Stage& down);
  void run_experts_on_host(int layer);
  void sum_over_ranks(wave::Bf16* sums, int64_t count);
  /// Appends to the cache, and attends unless nobody needs the result.
  void run_attention(const Stage& stage, const kernels::KvPool& pool, bool attends);

  Driver& driver_;
  std::unique_ptr<PrefillKernels> kernels_;
  const Program& program_;
  const Weights& weights_;
  collective::Peers* peers_;  // null for a whole model
  bool divided_ = driver_.properties().divided;
  std::vector<int> wide_splits_;  // by op, as in LargeGemm
  PrefillAttention attention_;
  std::unique_ptr<PrefillExperts> experts_;
  std::unique_ptr<PrefillRecurrence> recurrence_;
  std::shared_ptr<HostExperts> host_experts_;
  std::vector<float> host_residuals_;
  std::vector<uint16_t> host_sums_;
  kernels::PrefillLaunch launch_{};
  std::array<wave::Bf16*, kProjections> projections_{};  // by TiledOp::lending
  wave::Bf16* unpacked_ = nullptr;  // one packed matrix, for kernels that take none
  float* sums_ = nullptr;           // a GEMM's splits, or attention's
  int64_t sum_count_ = 0;
  Row* device_rows_ = nullptr;
  std::vector<kernels::LargeHead::Output> head_outputs_;
  kernels::LargeHead::Output* device_outputs_ = nullptr;
  int end_row_ = 0;
};

}  // namespace longwave::gpu
