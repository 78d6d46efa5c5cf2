// From EngineOptions::speculate to a Speculator.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "devices/backend.hpp"
#include "devices/registry.hpp"
#include "engine/drafts/speculator.hpp"
#include "models/model.hpp"

namespace longwave {

/// Sets speculation up in three stages, around the loading of the target.
class Speculation {
 public:
  /// Opens a draft model's headers. Throws std::invalid_argument if it does not suit the target.
  /// With `dummy` its weights are seeded.
  Speculation(const std::string& speculate, const Graph& target, bool dummy);

  /// Puts a draft model on the device, and takes its memory out of the target's share. It goes
  /// first, since the target's pool may take all that is left.
  void load_draft(const Device& device, int threads, BackendOptions& target);

  /// Null for "off". What the user should know is added to `notes`.
  std::unique_ptr<Speculator> finish(const BackendInfo& target, std::vector<std::string>& notes);

 private:
  std::string name_;
  int shared_vocab_ = 0;
  int draft_context_ = 0;
  std::optional<Model> draft_model_;
  std::unique_ptr<Backend> draft_backend_;
};

}  // namespace longwave
