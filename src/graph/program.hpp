// A graph after fusion: stages that run one after another, with a sync point between each two.
// Stages that differ only in their weights are instances of one operator, so a device needs a table
// of few operators, each with its instances' weights stacked.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "abi/operators.hpp"
#include "abi/quantised_block.hpp"
#include "abi/spacing.hpp"
#include "abi/task.hpp"
#include "graph/graph.hpp"

namespace longwave {

/// The buffer that a GEMM multiplies. A kInput that ends as Ending::kProjected fills kJoined.
enum class Operand : uint8_t { kNone, kNormed, kAttended, kGated, kJoined };

/// An operator whose tasks take tiles of its outputs: a GEMM, or what else writes the residual.
struct TiledOp {
  TaskKind kind = TaskKind::kGemm;  ///< Or kEmbed, kInput or kAddNorm.
  std::string_view name;
  int outputs = 0;  ///< A gate and its up are two.
  int inputs = 0;   ///< Of a GEMM.
  Operand operand = Operand::kNone;
  Ending ending = Ending::kResidual;
  bool normalises = false;  ///< Whether its results are divided by the rms of what it reads.
  float epsilon = 0;
  float factor = 1;  ///< Multiplies its results, bias included.
  bool has_bias = false;
  Activation activation{};  ///< With Ending::kGated.
  float soft_cap = 0;       ///< With Ending::kLogits.
  /// Whether the ranks add their results up, or for logits lay them side by side.
  bool exchanged = false;
  /// Of a GEMM: blocks that hold each instance's fused matrix exactly. With kBf16 it is not held
  /// quantised, whatever its parts are.
  QuantisedBlock quantised{};
  /// If present, the GEMM has a matrix for each expert, and reads those that a row chose.
  /// The choices follow from the router's logits, which an ordinary GEMM
  /// has left as Ending::kProjected. A gated GEMM keeps a result for each choice; the one after it
  /// weighs a row's results, biases included, and adds them in a fixed order. The sizes above
  /// are one expert's, and the shared ones need not have the format of `quantised`.
  Routing routing{};
  GateClamp clamp{};     ///< With routing and Ending::kGated.
  bool on_host = false;  ///< As in op::Experts.
  /// With Operand::kNormed: 0 reads the residual under Stage::next_norm, and i under the i-th of
  /// Stage::more_norms.
  int view = 0;
  /// With Ending::kBranch: 0, or 1 or 2 for the sides of a NormedSum. That is a kAddNorm which ends
  /// as branch 0.
  int branch = 0;
  /// With Ending::kProjected: 0, or i for the i-th kind of attention whose keys and values later
  /// layers borrow. Each has a buffer to itself, so that they last until then.
  int lending = 0;
  float table_factor = 1;      ///< With Ending::kLayerInputs.
  bool starts = false;         ///< Whether a GEMM's results are the residual, and not added to it.
  bool adds_features = false;  ///< With Ending::kLogits.
  /// On a GPU: 0, or i for the kAddNorm that only copies the residual to the i-th place for a tap.
  int tap = 0;

  bool operator==(const TiledOp&) const = default;
};

/// Which of a program's lists of operators a task's, or a stage's, is in.
enum class OpTable : uint8_t { kTiled, kAttention, kRecurrent };

constexpr OpTable table_of(TaskKind kind) {
  if (kind == TaskKind::kRecur) return OpTable::kRecurrent;
  return belongs_to_attention(kind) ? OpTable::kAttention : OpTable::kTiled;
}

inline constexpr int kNoAllReduce = -1;

struct Stage {
  TaskKind kind = TaskKind::kGemm;  ///< Its TiledOp's, kAttend or kRecur.
  int op = 0;
  int instance = 0;
  int layer = 0;                    ///< As in Node.
  int kv_layer = 0;                 ///< Of attention: its place in Graph::attention_layers().
  int all_reduce = kNoAllReduce;    ///< Its place among a step's.
  std::vector<Projection> parts{};  ///< A GEMM's, expert by expert, or the embedding's table.
  Norm branch_norm{};               ///< Of kAddNorm, or of LayerInputs.
  Norm next_norm{};                 ///< Of the residual that it writes.
  Norm query_norm{};                ///< Of attention, as is the next.
  Norm key_norm{};
  Tensor sinks{};        ///< As in op::Attention.
  Tensor choice_bias{};  ///< As in op::Experts.
  Tensor expert_scales{};
  Norm second_norm{};              ///< Of a NormedSum's branch 2; `branch_norm` is of branch 1.
  std::vector<Norm> more_norms{};  ///< Of the residual that it writes, for other views of it.
  Tensor residual_factor{};        ///< If present, it multiplies that residual.
  /// Of kRecur, which also reads the operand of the GEMM before it.
  op::DeltaNet recurrent{};
  std::vector<op::Features::Piece> pieces{};  ///< Of kInput, in a draft.
  std::vector<int32_t> tokens{};              ///< As in op::Spread, if the head has that.
  std::vector<int> kept_at{};  ///< Where its results go among those that a step keeps.

  [[nodiscard]] std::span<const Projection> parts_of(int expert, const Routing& routing) const {
    const size_t count = parts.size() / routing.all_experts();
    return std::span(parts).subspan(expert * count, count);
  }
};

struct Program {
  std::vector<TiledOp> ops;
  std::vector<AttentionSpec> attentions;
  std::vector<DeltaNetSpec> recurrences{};
  std::vector<Stage> stages;
  int hidden = 0;
  int vocab = 0;
  int rank = 0;  ///< As in Graph.
  int ranks = 0;
  int kept_width = 0;

  [[nodiscard]] bool sharded() const { return ranks > 0; }
  /// Null if it ends with the residual.
  [[nodiscard]] const Stage* head() const;
  /// Whether the head's matrix is the embedding's table, and not quantised.
  [[nodiscard]] bool tied() const;
  [[nodiscard]] int all_reduces() const;
  /// Where an operator's instances are among those.
  [[nodiscard]] Spacing all_reduces_of(int op) const;
  /// The attention whose keys and values a stage's reads: itself, unless it borrows.
  [[nodiscard]] const Stage& owner_of_keys(const Stage& attention) const;
  /// Its embedding or its head, if a draft's stage has the same matrix for the same use, or null.
  [[nodiscard]] const Stage* lender_to(const Stage& stage) const;
  /// The instances of one of `ops`, or of `attentions`, in order.
  [[nodiscard]] std::vector<const Stage*> instances(int op, bool of_attention = false) const;
  /// Null if there is none.
  [[nodiscard]] const Stage* stage_of(const Task& task) const;
};

/// Folds norms, biases, activations, scales and residuals into the GEMMs. An operator's instances
/// have a Spacing among the all-reduces. Throws std::logic_error for an arrangement of operators
/// that no task can run.
Program fuse(const Graph& graph);

/// Its last stages alone, on the same operators: an input, and the head.
Program head_of(const Program& program);

}  // namespace longwave
