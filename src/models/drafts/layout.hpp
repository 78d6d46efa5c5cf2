// What a trained draft's config.json says, whichever of its makers wrote it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "checkpoint/json.hpp"
#include "graph/draft.hpp"

namespace longwave {

struct DraftLayout {
  Json layers;            ///< The config of a model that has its layers.
  std::vector<int> taps;  ///< As in TrainedDraft. Empty for EAGLE-3's usual three.
  int target_hidden = 0;
  int target_layers = 0;  ///< 0 if it does not say.
  int draft_vocab = 0;    ///< The rows of its head.

  /// Of EAGLE-3: whether the taps are normalised together, or each by itself,
  bool norm_before_fc = false;
  bool fc_norm = false;
  /// and the hidden state before it starts the residual, or as it comes back.
  bool norm_before_residual = false;
  bool norm_output = false;

  DraftBlock block{};  ///< Of DFlash and DSpark.
  int markov_rank = 0;
};

/// Whether it is that of any trained draft, known or not.
bool is_trained_draft(const Fields& config);

/// Throws std::invalid_argument, naming the field, for a layout or a feature that we lack.
DraftLayout read_draft_layout(const Json& config, const std::string& origin);

}  // namespace longwave
