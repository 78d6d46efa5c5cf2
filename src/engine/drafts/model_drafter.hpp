// Drafts with a small model that has the target's tokenizer.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "devices/backend.hpp"
#include "engine/drafts/drafter.hpp"
#include "engine/drafts/hit_rate.hpp"
#include "engine/drafts/speculator.hpp"
#include "engine/page_tables.hpp"

namespace longwave {

/// It draws with the request's own settings and seed, so it makes the target's draw with the same
/// random numbers, and the two agree about as often as their distributions overlap.
///
/// It has a KV pool of its own, and reads a sequence only when asked to draft for it.
class ModelDrafter final : public Drafter {
 public:
  /// A recurrent draft model keeps its state at each of a sequence's last positions, in a ring, so
  /// that it can go back past wrong draft tokens.
  static constexpr int kStatesPerSlot = kMaxDraftTokens + 1;

  struct Limits {
    int slots;    ///< The target's; `backend` has no fewer.
    int context;  ///< The draft model's. Its pool must hold that much.
    int vocab;    ///< The ids that both models have.
  };

  ModelDrafter(std::unique_ptr<Backend> backend, const Limits& limits, const DraftCosts& costs);

  void assess(Draft& draft) override;
  void propose(std::span<Draft> drafts) override;
  void forget(int slot) override;

 private:
  static constexpr int kNoSlot = -1;

  /// The draft model's side of one sequence.
  struct Reader {
    int slot = kNoSlot;  ///< In the draft model's back end.
    int read = 0;        ///< Positions that its pages hold, less any draft tokens.
    int unsettled = 0;   ///< Draft tokens made at `read`, and not yet compared with the sequence.
    std::array<TokenId, kMaxDraftTokens> draft_tokens{};
    HitRate rate;
  };

  static void settle(Reader& reader, std::span<const TokenId> tokens);
  [[nodiscard]] int longest_draft(const Reader& reader, int length) const;
  void make_room(Reader& reader, Draft& draft);
  void add_unread(Reader& reader, std::span<const TokenId> tokens);
  void route_states();
  void catch_up(Reader& reader, std::span<const TokenId> tokens);
  void submit_draft_step(std::span<const Draft> drafts, int index);
  void collect_draft_step(std::span<Draft> drafts, int index);

  std::unique_ptr<Backend> backend_;
  Limits limits_;
  DraftCosts costs_;
  PageTables tables_;
  std::vector<Reader> readers_;  ///< By the target's slot.
  std::vector<Row> rows_;
  std::vector<Output> outputs_;
};

}  // namespace longwave
