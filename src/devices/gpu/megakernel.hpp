// The host's side of the megakernel: its buffers, its plans and its launches.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "abi/launch.hpp"
#include "devices/backend.hpp"
#include "devices/gpu/arena.hpp"
#include "devices/gpu/driver.hpp"
#include "devices/gpu/kv_cache.hpp"
#include "devices/gpu/step_descriptor.hpp"
#include "devices/gpu/tuning.hpp"
#include "devices/gpu/weights.hpp"
#include "distributed/collective/peers.hpp"
#include "plan/plan.hpp"

namespace longwave::gpu {

/// What the kernel plans for when `rows` sequences each decode a token after `cached_tokens`.
StepShape decode_shape(const Program& program, const Topology& topology, int rows,
                       int cached_tokens);

struct TracedTask {
  int worker = 0;
  Task task;
  kernels::TaskTimes times{};
};

class Megakernel {
 public:
  /// Reserves its buffers in `arena`, with room for the logits of `max_outputs`, and for as many
  /// slots or those of `options`.
  Megakernel(Driver& driver, const Program& program, const Weights& weights,
             const BackendOptions& options, int max_outputs, Arena& arena);
  Megakernel(const Megakernel&) = delete;
  Megakernel& operator=(const Megakernel&) = delete;

  /// Call once the arena and the weights are on the device.
  void bind(const KvPools& pools, float* states);

  /// Makes the plans of every decode step, lone short prompt and head, within these limits.
  void plan_ahead(int slots, int max_seq_length);

  /// Whether a step has few enough rows, in all and of each sequence.
  static bool takes(std::span<const Row> rows);

  /// The same for a program whose rows see the later ones of their sequence.
  [[nodiscard]] bool takes_blocks(std::span<const Row> rows) const;

  /// Where a launch's outputs go.
  struct Target {
    int32_t* tokens;   ///< The step's, in host memory.
    int first_output;  ///< Among the step's.
  };

  /// Queues every stage for those rows, whose tokens may be names that `queued` reads.
  void submit(std::span<const Row> rows, std::span<const Output> outputs, Target target,
              QueuedTokens queued = {});
  /// Queues the head and the sampling alone, from the last residuals, [row][hidden_stride], for any
  /// number of outputs.
  void submit_head(const float* residuals, std::span<const Row> rows,
                   std::span<const Output> outputs, Target target);

  /// Throws std::runtime_error, naming the task and the counter, or the rank, if a worker ever gave
  /// up waiting.
  void throw_if_stalled() const;
  [[nodiscard]] const kernels::LogitBuffers& logit_buffers() const { return logit_buffers_; }
  /// As kernels::Buffers::residual.
  [[nodiscard]] const float* residuals() const { return launch_.buffers.residual; }

  [[nodiscard]] const Topology& topology() const { return topology_; }

  /// Of the kernel that takes that many rows.
  Tuning& tuning(int rows) { return variants_[static_cast<int>(batch_of(rows))].tuning; }
  /// For all the kernels alike.
  void tune(const Tuning& tuning);
  /// Whether later steps run the kernel that reads the clock around each task.
  void set_tracing(bool on) { tracing_ = on; }
  /// Waits for the queue, and returns the last traced step's tasks.
  std::vector<TracedTask> read_trace();

 private:
  struct DevicePlan {
    std::vector<Task> tasks;  // piece after piece, as kernels::Schedule lays each out
    int pieces = 1;           // launches; more only where a library carries a shard's sums
    int task_stride = 0;
    std::vector<int> k_splits;
    std::array<int, kernels::kMaxAttentions> attention_shares{};
    bool takes_row_tiles = false;
    Allocation memory;
  };

  /// What each kernel has for itself.
  struct Variant {
    Tuning tuning;
    float* squares = nullptr;  // One's would soil another's padding.
  };

  void choose_workers(int asked);
  void reserve_buffers(int max_outputs, int slots, Arena& arena);
  [[nodiscard]] kernels::Batch batch_of(int rows) const;
  [[nodiscard]] bool is_wide(int rows) const { return batch_of(rows) == kernels::Batch::kWide; }
  [[nodiscard]] const Variant& variant_for(int rows) const {
    return variants_[static_cast<int>(batch_of(rows))];
  }
  void bind_inputs();
  [[nodiscard]] bool quantised() const { return launch_.model.attentions[0].kv.parts != nullptr; }
  /// `program` is the whole one or its head, here and below.
  const DevicePlan& plan_for(const Program& program, StepShape shape);
  void launch(const Program& program, std::span<const Row> rows, std::span<const Output> outputs,
              Target target, QueuedTokens queued = {});
  /// These give a row of kStepVariants, the first two -1 if there is none.
  [[nodiscard]] int find_kernel(std::span<const Row> rows, kernels::Extent extent) const;
  [[nodiscard]] int grouped_kernel(std::span<const Row> rows) const;
  [[nodiscard]] int kernel_for(std::span<const Row> rows,
                               std::span<const kernels::DeviceAttention> attentions) const;
  void fill_tokens(QueuedTokens queued);
  void launch_pieces(const Program& program, const DevicePlan& plan, int kernel);

  Driver& driver_;
  const Program& program_;
  Program head_;
  const Weights& weights_;
  Policy policy_;
  collective::Peers* peers_;  // null for a whole model
  bool batch_invariant_;
  bool needs_full_kernels_;
  bool has_hopper_kernels_ = false;
  Topology topology_;
  int workgroups_ = 0;  // launched; those that their dies have no list for leave at once
  kernels::Launch launch_{};
  kernels::LogitBuffers logit_buffers_{};
  int32_t* barrier_word_ = nullptr;
  StepDescriptors descriptors_;
  std::array<Variant, 3> variants_;      // by kernels::Batch
  wave::Matrix* wide_inputs_ = nullptr;  // a set for each height
  wave::Matrix* row_tile_inputs_ = nullptr;
  Allocation stalls_;
  Allocation times_;
  std::map<std::pair<StepShape, bool>, DevicePlan> plans_;  // and whether it is of the head
  const DevicePlan* traced_plan_ = nullptr;
  bool tracing_ = false;
};

}  // namespace longwave::gpu
