// Fits a trained draft, and its target's taps, to the tasks that the step kernel already has.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/draft.hpp"
#include "graph/program.hpp"

namespace longwave::gpu {

/// With a stage that copies each kept residual which a later layer would overwrite. Each takes
/// an operator; throws std::invalid_argument if too few are left.
Program with_tap_stages(Program target);

/// With its heads padded to a size that has kernels. Throws std::invalid_argument for a draft that
/// is unsupported.
TrainedDraft with_kernel_heads(TrainedDraft draft);

/// One pass of a draft. A small kernel joins its features before the step, and may finish its
/// logits after it.
struct PassProgram {
  struct Features : op::Features {
    bool joined;  ///< Whether a GEMM reads them. Otherwise they are the residual.
  };

  std::vector<Features> features{};
  /// It has no stages if the features are all that the pass keeps, or all that its bias reads. Its
  /// vocabulary is its head's.
  Program step{};
  std::vector<int32_t> tokens{};  ///< As in op::Spread.
  Tensor bias{};              ///< A small head, whose logits are added to those that it is given.
  bool keeps_logits = false;  ///< Of every row, in place of the residual.

  [[nodiscard]] bool finishes_logits() const { return bias.present() || !tokens.empty(); }
};

PassProgram lower_pass(const Graph& pass);

}  // namespace longwave::gpu
