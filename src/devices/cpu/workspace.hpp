// The memory that a step's tasks work in. abi/task.hpp says which task touches which buffer.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "abi/exchange.hpp"
#include "abi/step.hpp"
#include "devices/backend.hpp"
#include "devices/cpu/buffer.hpp"
#include "devices/cpu/kernels/kernels.hpp"
#include "devices/cpu/kv_cache.hpp"
#include "devices/cpu/routes.hpp"
#include "devices/cpu/sampler.hpp"
#include "devices/cpu/weights.hpp"
#include "graph/program.hpp"

namespace longwave::cpu {

/// Splits keep the threads evenly busy on a model with few KV heads. Each costs a merge, so there
/// are no more than eight.
inline constexpr SplitRule kSplitRule{.pages_per_split = 2, .max_splits = 8};

/// Weight rows that are multiplied before their results are finished; whole tiles.
inline constexpr int kPanelRows = 4 * kTileRows;

/// Rows of one sequence that attend together, sharing their reads of the cache.
inline constexpr int kRunRows = 16;

/// The inputs of a GEMM, one row for each of the step's: f32, or bf16 for Kernels::bf16_gemm.
class Activations {
 public:
  Activations(int rows, int width, bool bf16, const Kernels& kernels);

  void write(int row, int first, std::span<const float> values);
  [[nodiscard]] std::span<const std::byte* const> rows() const { return starts_; }

 private:
  bool bf16_;
  decltype(Kernels::narrow) narrow_;
  Buffer<std::byte> bytes_;
  std::vector<const std::byte*> starts_;
};

/// Activations of each width that a program's GEMMs read as one operand. With one buffer for all, a
/// narrow GEMM would find a wide one's values in its padding.
class ActivationsByWidth {
 public:
  ActivationsByWidth(const Program& program, Operand operand, int rows, bool bf16,
                     const Kernels& kernels);

  [[nodiscard]] Activations& of(int width) { return buffers_.at(width); }
  [[nodiscard]] const Activations& of(int width) const { return buffers_.at(width); }

 private:
  std::map<int, Activations> buffers_;
};

/// A branch that waits for its norm.
struct Branch {
  Buffer<float> values, squares;
};

/// For one head of a recurrent layer.
struct RecurrentScratch {
  explicit RecurrentScratch(const Program& program);

  Buffer<float> state;                                 ///< Between rows that keep none.
  std::vector<float> inputs, convolved, ones, result;  ///< Each has HeadState::channels.
};

/// What one worker keeps to itself.
struct Scratch {
  Scratch(const Program& program, int max_rows, const Kernels& kernels);

  Buffer<float> panel, up_panel;  ///< [row, kPanelRows]; the first has room for both.
  Buffer<float> unpacked;         ///< Some rows of a packed matrix.
  Buffer<float> input_sums;       ///< As in QuantisedStrips.
  std::vector<float> scales;      ///< By row of the GEMM: 1 / rms.
  Buffer<float> queries, sums;    ///< [query of a run, head_dim]
  std::vector<float> maxima, totals;
  std::vector<float> shifts;  ///< By query: what its scores lack, since the keys are centred.
  std::vector<int> lengths, unseen;
  /// For a compressed layer: one page widened, and its part of the three results above.
  Buffer<uint16_t> page;
  Buffer<float> page_sums;
  std::vector<float> page_maxima, page_totals;
  std::vector<int> whole_pages, page_unseen;
  Sampler sampler;
  Routes routes;
  std::vector<float> row_scales;                ///< By row of the step; an expert takes some.
  std::vector<const std::byte*> expert_inputs;  ///< Of the rows that chose one expert.
  Buffer<float> mixed;                          ///< [row, hidden]: the experts' weighted sum.
  RecurrentScratch recurrent;
  std::vector<float> joined;  ///< One row of a draft's features.
};

/// One split's share of one head's attention, as Attention leaves it.
struct Partial {
  float maximum;
  float total;
};

struct Workspace {
  /// `fused` and `pages` must outlive it.
  Workspace(const Program& fused, Weights loaded, const Kernels& chosen, KvCache& pages,
            const BackendInfo& limits, const BackendOptions& options);

  [[nodiscard]] const Activations& operand(const TiledOp& op) const;

  [[nodiscard]] int32_t token_of(int row) const;
  [[nodiscard]] const float* features_of(int row) const { return (*features)[sources[row]]; }
  /// The last position that a row attends to.
  [[nodiscard]] int horizon(int row, const AttentionSpec& spec) const {
    return spec.sees_ahead ? sequence_ends[row] : rows[row].position;
  }

  /// Sets what the tasks read of the step. The spans must outlive it.
  void begin_step(std::span<const Row> step_rows, std::span<const Output> step_outputs);

  const Program& program;
  Weights weights;
  Kernels kernels;
  bool bf16_inputs;
  KvCache& cache;
  Buffer<float> states;               ///< [state, state_floats()]
  std::vector<int32_t> last_sampled;  ///< By slot.
  Buffer<PenalisedToken> penalised;   ///< [slot, mark]
  std::vector<int> penalised_counts;

  std::span<const Row> rows;
  std::span<const Output> outputs;
  const Buffer<float>* features = nullptr;  ///< As in DraftStep, as is the next.
  std::span<const int32_t> sources;
  QueuedTokens queued;
  std::vector<int> sequence_ends;  ///< By row: the position of its sequence's last in the step.
  Exchange exchange{};
  std::vector<Buffer<float>> rotations;  ///< For each attention operator: [row, cosines then sines]
  std::vector<const std::byte*> output_rows;  ///< Of the head's operand.

  Buffer<float> residual, squares, projected, layer_inputs, kept;
  std::vector<Branch> branches;     ///< By TiledOp::branch.
  std::vector<Activations> normed;  ///< By TiledOp::view.
  ActivationsByWidth attended, gated, joined;
  Activations expert_gated;     ///< By Choice::place.
  Buffer<Partial> partials;     ///< [row * heads + head, split]
  Buffer<float> partial_sums;   ///< [row * heads + head, split * head_dim]
  Buffer<float> logits;         ///< [output, vocab]
  std::vector<int32_t> tokens;  ///< By output, as is the next.
  std::vector<Logprobs> logprobs;
  ExpertStats expert_stats;
};

}  // namespace longwave::cpu
