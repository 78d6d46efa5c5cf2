// Drafts with a model that reads the target's hidden states, and lives in its back end.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "devices/backend.hpp"
#include "engine/drafts/drafter.hpp"
#include "engine/drafts/hit_rate.hpp"
#include "engine/drafts/speculator.hpp"

namespace longwave {

/// Its keys and values lie in the target's pages, so the prefix cache and preemption need nothing
/// of it. It reads every step, whether or not it will draft, and draws as ModelDrafter does. It
/// only queues steps, and never waits for one.
class TrainedDrafter final : public Drafter {
 public:
  /// `target` describes the back end that `runner` is, which must outlive this.
  TrainedDrafter(DraftRunner& runner, const BackendInfo& target, const DraftBlock& block,
                 const DraftCosts& costs);

  void read_step(std::span<const Row> rows, std::span<const TokenId> next_tokens) override;
  [[nodiscard]] int rows_ahead() const override;
  void assess(Draft& draft) override;
  void propose(std::span<Draft> drafts) override;
  [[nodiscard]] QueuedTokens queued_tokens() const override { return runner_.queued_tokens(); }
  void forget(int slot) override { readers_[slot] = {}; }

 private:
  /// The draft's side of one sequence.
  struct Reader {
    int first_row = 0;  ///< Its own in the step that was read last.
    int first_position = 0;
    int rows = 0;
    int length = 0;     ///< When it last drafted.
    int unsettled = 0;  ///< Draft tokens made then, and not yet compared with the sequence.
    std::array<TokenId, kMaxDraftTokens> draft_tokens{};
    HitRate rate;
  };

  [[nodiscard]] bool has(DraftPass pass) const { return runner_.draft_bytes(pass) > 0; }
  void clear_step();
  void add_row(const Row& row, int32_t source);
  void add_output(Draft& draft, int index, int draw_offset);
  void submit(DraftPass pass, std::optional<DraftPass> from);
  void propose_chains(std::span<Draft> drafts);
  void propose_blocks(std::span<Draft> drafts);
  void draw_in_turn(std::span<Draft> drafts, DraftPass pass, int index, DraftPass from);

  DraftRunner& runner_;
  int max_rows_;
  DraftBlock block_;
  DraftCosts costs_;
  std::vector<Reader> readers_;     ///< By slot.
  std::vector<int32_t> next_rows_;  ///< By draft: whose features its next draft token reads.
  std::vector<Row> rows_;
  std::vector<int32_t> sources_;
  std::vector<Output> outputs_;
  int drafted_ = 0;  ///< In this round, by the steps that have been submitted.
};

/// Adds what a trained draft costs to those of its target alone.
DraftCosts with_trained_draft(DraftCosts costs, const BackendInfo& target,
                              const DraftRunner& runner, const DraftBlock& block);

}  // namespace longwave
