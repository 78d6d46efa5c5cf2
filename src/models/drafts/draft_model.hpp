// A trained draft that has been checked against its target, with a view of each of its weights.
#pragma once

#include <memory>
#include <string>

#include "graph/draft.hpp"
#include "models/model.hpp"

namespace longwave {

struct DraftModel : TrainedDraft {
  std::shared_ptr<const void> storage{};  ///< Keeps its own files mapped, but not its target's.
};

/// Whether `source` is a folder whose config is a trained draft's. Throws std::invalid_argument if
/// that has a layout or a feature that we lack.
bool holds_trained_draft(const std::string& source);

/// `options` are those that `target` was loaded with. Like load_model(), these read headers only,
/// and throw std::invalid_argument.
DraftModel load_trained_draft(const std::string& folder, const Graph& target,
                              const ModelOptions& options);

/// The layer for multi-token prediction that comes with `target`, which was loaded from `source`.
DraftModel load_mtp(const std::string& source, const Graph& target, const ModelOptions& options);

}  // namespace longwave
