// What the engine asks of a device.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "abi/queued_tokens.hpp"
#include "abi/step.hpp"
#include "devices/host_experts.hpp"
#include "formats/choice.hpp"
#include "graph/draft.hpp"
#include "kv/pools.hpp"
#include "kv/scheme.hpp"
#include "plan/policy.hpp"

namespace longwave {

namespace collective {
class Peers;
}

/// How long a worker or a rank waits for another on a CPU: enough for any task on a crowded
/// machine.
inline constexpr int64_t kCpuDeadlineNs = 60'000'000'000;

struct BackendOptions {
  int device_index = 0;
  int workers = 0;   ///< Threads or workgroups; 0 takes what suits the device.
  int max_rows = 0;  ///< 0 takes the device's limit, which also caps it.
  int slots = 0;     ///< Sequences that hold pages at once; 0 takes what suits the device.
  int max_seq_length = 0;
  /// The KV pool gets `wanted_pages`, or as many as fit. Fewer than `needed_pages` is an error.
  int64_t wanted_pages = 0;
  int64_t needed_pages = 1;
  /// As kv::Demand::sequences.
  int window_sequences = 0;
  /// As in kv::StateDemand. With no spares the back end is a draft model's, and keeps its slots.
  int states_per_slot = 1;
  bool spare_states = true;
  double memory_utilization = 0.92;
  /// How long a worker waits for a counter before the step fails; 0 takes the device's default.
  int64_t deadline_ns = 0;
  bool plans_ahead = false;      ///< Whether a GPU plans the usual steps at load, or on first use.
  bool batch_invariant = false;  ///< Whether a row must have the same bits in any step.
  /// Otherwise, whether prompts must leave decoding rows' bits as they are, as drafts need.
  bool decodes_apart = false;
  Policy policy;
  kv::Scheme kv;
  FormatChoice weights{};
  collective::Peers* peers =
      nullptr;  ///< For a model that is one rank's shard; it must outlive it.
  /// For a GPU whose graph has experts that are op::Experts::on_host.
  std::shared_ptr<HostExperts> host_experts{};
  /// For a whole model, whose back end is then a DraftRunner. It is read while loading.
  const TrainedDraft* draft = nullptr;
  std::function<void(int64_t done_bytes, int64_t total_bytes)> on_progress;
};

/// The model does not fit the device.
class OutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// What the options ask of the KV pools, for steps of up to `step_rows`.
inline kv::Demand demand_of(const BackendOptions& options, int step_rows) {
  return {.max_seq_length = options.max_seq_length,
          .wanted_pages = options.wanted_pages,
          .needed_pages = options.needed_pages,
          .sequences = options.window_sequences,
          .step_rows = step_rows,
          .first_pages = options.kv.first_pages};
}

/// A model of a large step's time, for sizing it. With none, all are 0.
struct StepCosts {
  double row_ns = 0;             ///< Of the GEMMs.
  double cache_byte_ns = 0;      ///< Of a decoding row's attention.
  std::vector<double> key_ns{};  ///< By KV group: of a prompt's row, for each key that it sees.
};

struct BackendInfo {
  std::string device;
  std::string device_name;
  int max_rows = 0;
  int max_outputs = std::numeric_limits<int>::max();  ///< No fewer than the slots.
  /// A row has the same bits in any two steps of at most this many.
  int same_bits_rows = std::numeric_limits<int>::max();
  StepCosts costs{};
  int slots = 0;
  int queue_depth = 1;  ///< Steps that may be submitted and not yet collected.
  std::vector<kv::Group> kv_groups;
  int64_t kv_bytes_per_sequence = 0;  ///< The exact pages that a slot keeps beside the pool.
  int first_pages = 0;                ///< Which those are, as in kv::ExactRule.
  int recent_pages = 0;
  int states = 0;  ///< In the pool that rows name; 0 for a model with no recurrent layer.
  int64_t state_bytes = 0;
  int64_t weight_bytes = 0;
  int64_t weight_bytes_per_step = 0;
  int experts_per_token = 0;  ///< As in EngineInfo, as is the next.
  int64_t expert_bytes = 0;
  /// On a CPU, how many times those bytes it would read if no weight were quantised.
  float quantised_ratio = 1;
  int64_t held_bytes = 0;  ///< Of the device's memory, in all.
  int sync_points = 0;     ///< In a step, at the least.
  std::vector<std::string> notes;

  /// Of the first KV group, whose window is the widest.
  [[nodiscard]] int64_t pages() const { return kv_groups.front().pages; }
  /// The longest sequence that the pools hold, up to `limit`.
  [[nodiscard]] int longest_sequence(int limit) const {
    return kv::longest_sequence(kv_groups, max_rows, first_pages, limit);
  }

  /// The most rows of one sequence that a step can give logits for.
  [[nodiscard]] int max_scored_rows() const { return std::min(max_rows, max_outputs); }
};

/// One model's weights and KV pool on one device. Calls take effect in the order that they are
/// made, so a page or a slot may be reused while an earlier step that names it is still queued.
/// Arguments are trusted: the engine has checked them.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual const BackendInfo& info() const = 0;

  [[nodiscard]] virtual ExpertStats expert_stats() const { return {}; }

  /// Sets entries [first_index, first_index + pages.size()) of a slot's page table in a KV group.
  virtual void map_pages(int group, int slot, int first_index, std::span<const int32_t> pages) = 0;

  /// The slot's next row is at `position`, the start of a page, and other slots wrote the pages
  /// before it. The exact pages that the row reads, but for the first, are dequantised from their
  /// codes.
  virtual void resume(int slot, int position) = 0;

  /// Replaces the list that a slot's marked outputs use.
  virtual void set_penalised(int slot, std::span<const PenalisedToken> penalised) = 0;

  /// Queues one step. `outputs` are in row order. It is fastest with its decoding rows first.
  virtual void submit(std::span<const Row> rows, std::span<const Output> outputs) = 0;

  /// Must follow the submit() of a step with masked outputs, with no call between but the collect()
  /// of earlier steps, which must include any that was masked. Draws the tokens of the listed ones,
  /// in order, with `masks`, [listed][words]. The others' tokens mean nothing, and their penalties
  /// count nothing. After that step's collect() it may draw more of them, for another collect().
  virtual void draw_masked(std::span<const int32_t> outputs, std::span<const uint32_t> masks) = 0;

  /// Waits for the oldest queued step and returns a token for each of its outputs, valid until the
  /// next call. Throws std::runtime_error if the step stalled or the device failed.
  virtual std::span<const int32_t> collect() = 0;

  /// Of an output of the step just collected that asked for them and got a token. Valid until the
  /// next step is submitted.
  [[nodiscard]] virtual const Logprobs& logprobs(int output) const = 0;

  /// The logits of the last step, [outputs, vocab]. Every step must have been collected.
  virtual void read_logits(std::span<float> logits) = 0;

  /// Before any other step: `fill_page` runs steps of up to eight rows that fill each
  /// group's page 0, while the
  /// whole cache is bf16. Returns that page's keys, [layer][position][kv_width].
  virtual std::vector<float> survey_keys(const std::function<void()>& fill_page) = 0;
  /// Compressed keys are centred on these from now on; [layer][kv_width].
  virtual void set_key_means(std::span<const float> means) = 0;
};

/// A step of one pass of a trained draft. Its rows have their target's slots and pages.
struct DraftStep {
  DraftPass pass{};
  std::span<const Row> rows{};
  /// Row i's features are what row sources[i] kept, in the last step of this pass or of the target.
  std::optional<DraftPass> from{};
  std::span<const int32_t> sources{};
  std::span<const Output> outputs{};
  int first_place = 0;  ///< Of their tokens, in QueuedTokens::drafted.
};

/// A back end that holds a trained draft beside its target. The steps of both share one queue, and
/// their rows may name tokens as QueuedTokens does. Only a step of the target that checks draft
/// tokens may name those, and it has at most kMostDraftRows.
class DraftRunner {
 public:
  virtual ~DraftRunner() = default;
  /// Queues a step, which is never collected.
  virtual void submit_draft(const DraftStep& step) = 0;
  /// The draft tokens are there once the step that checks them has been collected.
  [[nodiscard]] virtual QueuedTokens queued_tokens() const = 0;
  /// Waits for that pass's last step, and gives its logits, [outputs, vocab].
  virtual void read_draft_logits(DraftPass pass, std::span<float> logits) = 0;
  /// The weights that a step of the pass reads; 0 if the draft has no such pass.
  [[nodiscard]] virtual int64_t draft_bytes(DraftPass pass) const = 0;
};

/// A back end that can run a graph that ends with the residual.
class ResidualSource {
 public:
  virtual ~ResidualSource() = default;
  /// The last step's rows after the last layer, as bf16 [row][hidden].
  virtual void read_residuals(std::span<uint16_t> residuals) = 0;
};

/// A back end that can run a graph that starts with an Input.
class ResidualSink {
 public:
  virtual ~ResidualSink() = default;
  /// The next step's rows, as bf16 [row][hidden]. Its tokens are then not read.
  virtual void write_residuals(std::span<const uint16_t> residuals) = 0;
};

}  // namespace longwave
