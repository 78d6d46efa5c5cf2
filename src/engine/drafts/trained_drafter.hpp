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
/// of it. It reads every step, whether or not it will draft, and draws as ModelDrafter does.
class TrainedDrafter final : public Drafter {
 public:
  /// `target` describes the back end that `runner` is, which must outlive this.
  TrainedDrafter(DraftRunner& runner, const BackendInfo& target, const DraftBlock& block,
                 const DraftCosts& costs);

  [[nodiscard]] bool reads_steps() const override { return true; }
  void read_step(std::span<const Row> rows, std::span<const TokenId> next_tokens) override;
  [[nodiscard]] int rows_ahead() const override;
  void assess(Draft& draft) override;
  void propose(std::span<Draft> drafts) override;
  void forget(int slot) override { readers_[slot] = {}; }

 private:
  static constexpr int32_t kNoRow = -1;

  /// The draft's side of one sequence.
  struct Reader {
    int32_t last_row = kNoRow;  ///< Its last in the step that was read last.
    int length = 0;             ///< When it last drafted.
    int unsettled = 0;          ///< Draft tokens made then, and not yet compared with the sequence.
    std::array<TokenId, kMaxDraftTokens> draft_tokens{};
    HitRate rate;
  };

  [[nodiscard]] bool has(DraftPass pass) const { return runner_.draft_bytes(pass) > 0; }
  void clear_step();
  void add_row(const Row& row, int32_t source);
  void add_output(const Draft& draft);
  std::span<const int32_t> run(DraftPass pass, std::optional<DraftPass> from, int draw_offset = 0);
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
};

/// Adds what a trained draft costs to those of its target alone.
DraftCosts with_trained_draft(DraftCosts costs, const BackendInfo& target,
                              const DraftRunner& runner, const DraftBlock& block);

}  // namespace longwave
