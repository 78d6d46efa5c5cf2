// A program's weights as the CPU's tasks read them. They are copies, so nothing that later becomes
// of the checkpoint's files can reach them.
#pragma once

#include <cstdint>
#include <functional>
#include <variant>
#include <vector>

#include "devices/cpu/buffer.hpp"
#include "devices/cpu/host.hpp"
#include "devices/cpu/kernels/kernels.hpp"
#include "devices/cpu/packed_matrix.hpp"
#include "devices/cpu/recurrent_layer.hpp"
#include "devices/cpu/strip_matrix.hpp"
#include "devices/cpu/team.hpp"
#include "formats/choice.hpp"
#include "formats/packed.hpp"
#include "graph/program.hpp"

namespace longwave::cpu {

/// One part of a GEMM's outputs or, if it is quantised, its whole fused matrix.
struct Matrix {
  int rows = 0;
  int cols = 0;
  /// A tensor has no gaps, and keeps the type that it has on disk.
  std::variant<Tensor, PackedMatrix, StripMatrix> values;
  std::vector<float> bias;  ///< Zeros where the model has none; times the operator's factor.
};

/// As in Stage. A norm that is absent is empty, but for the next, which is then ones.
struct StageWeights {
  const Stage* stage = nullptr;
  std::span<const Matrix> parts{};
  std::vector<std::vector<Matrix>> experts{};  ///< With routing, each one's, in place of `parts`.
  std::vector<float> late_bias{};  ///< Follows the sum over the ranks; the part's is then zeros.
  std::vector<float> branch_norm{}, next_norm{}, query_norm{}, key_norm{};
  std::vector<float> sinks{}, choice_bias{};
  std::vector<float> expert_scales{}, second_norm{}, residual_factor{};
  std::vector<std::vector<float>> more_norms{}, piece_norms{};
  RecurrentWeights recurrent{};  ///< Of kRecur, whose parts give its rates and its decays.
};

/// Some weights' bytes. A step reads those of a mixture only in part.
struct WeightBytes {
  int64_t total = 0;
  int64_t per_step = 0;  ///< Of one row. Without the embedding, unless it is the head too.
  int64_t expert = 0;    ///< One routed expert of every layer, in the mean.
  int64_t saved = 0;     ///< Of a step, by quantised matrices, against bf16.
};

struct Weights {
  /// [op][instance], for each OpTable.
  std::vector<std::vector<StageWeights>> tiled, attentions, recurrences;
  bool all_bf16 = true;  ///< Of the GEMMs' matrices; a quantised one is not.
  PackingReport packing;
  WeightBytes packed_away;                 ///< What packing has taken off weight_bytes().
  std::vector<std::vector<Matrix>> parts;  ///< That stages view. A draft's also view its target's.
  std::vector<Allocation> memory;

  [[nodiscard]] const StageWeights& of(const Task& task) const {
    if (task.kind == TaskKind::kRecur) return recurrences[task.op][task.instance];
    return (belongs_to_attention(task.kind) ? attentions : tiled)[task.op][task.instance];
  }
};

/// Before any are packed. What a draft borrows from its `target` counts in a step alone.
WeightBytes weight_bytes(const Program& program, const Program* target = nullptr);

/// For load_weights(). Weights that stay in the cache would only pay for their widening.
int packing_lanes(FormatChoice format, const Kernels& kernels, int64_t bytes_per_step,
                  const Host& host);

/// `program` must outlive the result. Unless `packing_lanes` is 0, this packs the matrices that
/// pack well, for vectors of that many lanes.
Weights load_weights(const Program& program, Team& team, int packing_lanes,
                     const std::function<void(int64_t, int64_t)>& on_progress);

/// The same for a pass of a draft, which borrows from `lent`, the weights of `target`.
Weights load_draft_weights(const Program& program, Team& team, int packing_lanes,
                           const Program& target, const Weights& lent);

}  // namespace longwave::cpu
