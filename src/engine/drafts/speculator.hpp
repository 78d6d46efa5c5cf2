// Decides how many draft tokens are worth their cost.
#pragma once

#include <memory>
#include <span>

#include "devices/backend.hpp"
#include "engine/drafts/drafter.hpp"

namespace longwave {

/// Times are in readings of the target's weights, which is what any step costs at least. They come
/// from sizes and not from a clock, so a run repeats step for step.
struct DraftCosts {
  int step_rows = kMaxDraftTokens + 1;  ///< The most in a step that checks draft tokens.
  int draft_tokens = kMaxDraftTokens;   ///< The most of one sequence.
  float row = 0;
  float cached_token = 0;  ///< For each row that attends to it.
  /// Of a round, however long: a block's step, and a device's wait for the host when it could have
  /// had steps queued.
  float pause = 0;
  float draft_step = 0;  ///< One step of a draft model.
};

/// `draft` is the draft model's back end, if there is one.
DraftCosts draft_costs(const BackendInfo& target, const BackendInfo* draft = nullptr);

class Speculator {
 public:
  Speculator(std::unique_ptr<Drafter> drafter, const DraftCosts& costs)
      : drafter_(std::move(drafter)), costs_(costs) {}

  /// Sets the counts for the most tokens in a unit of time, given a draft for each sequence of the
  /// step. Returns false if a plain step would do as well.
  bool choose(std::span<Draft> drafts);

  Drafter& drafter() { return *drafter_; }

 private:
  [[nodiscard]] float row_cost(const Draft& draft) const;

  std::unique_ptr<Drafter> drafter_;
  DraftCosts costs_;
};

}  // namespace longwave
