// From EngineOptions::speculate to a Speculator.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "devices/backend.hpp"
#include "devices/registry.hpp"
#include "engine/drafts/speculator.hpp"
#include "models/drafts/draft_model.hpp"
#include "models/model.hpp"

namespace longwave {

/// Sets speculation up in three stages, around the loading of the target.
class Speculation {
 public:
  /// Opens a draft model's headers. Throws std::invalid_argument if it does not suit the target.
  /// That was loaded from `source`. The options must outlive this.
  Speculation(const EngineOptions& options, const std::string& source, const Graph& target);

  /// Puts a draft model on the device, and takes its memory out of the target's share. It goes
  /// first, since the target's pool may take all that is left. A trained draft loads with the
  /// target.
  void load_draft(const Device& device, BackendOptions& target);

  /// Null for "off". What the user should know is added to `notes`.
  std::unique_ptr<Speculator> finish(Backend& target, std::vector<std::string>& notes);

 private:
  void open_small_model(const Graph& target);
  void check_trained_draft(const Device& device) const;

  const EngineOptions& options_;
  std::string name_;
  bool shares_with_cpu_;  // whether a GPU would leave some of the target to it
  std::optional<DraftModel> trained_;
  int shared_vocab_ = 0;
  int draft_context_ = 0;
  std::optional<Model> draft_model_;
  std::unique_ptr<Backend> draft_backend_;
};

}  // namespace longwave
