// What drafts a sequence's next tokens, so that one step can check several.
#pragma once

#include <array>
#include <span>

#include "abi/queued_tokens.hpp"
#include "abi/step.hpp"
#include "longwave/engine.hpp"

namespace longwave {

/// With the last true token, these fill the narrow GPU kernel's rows.
inline constexpr int kMaxDraftTokens = 7;

/// One decoding sequence, and the draft tokens for it.
struct Draft {
  int slot = 0;
  std::span<const TokenId> tokens;  ///< As far as the host has seen.
  Sampling sampling;
  int room = 0;  ///< Draft tokens that the request can still use; 0 if it takes none.
  /// That a draft token, and all before it, will be right.
  std::array<float, kMaxDraftTokens> chances{};
  int count = 0;
  int reach = 0;  ///< Once it has a count: the positions that its pages have room for.
  /// Or names, as in QueuedTokens, of those that are still being drawn.
  std::array<TokenId, kMaxDraftTokens> draft_tokens{};
};

/// A bad drafter costs time, but cannot change an answer. It learns how it did from the tokens
/// that it is shown next.
class Drafter {
 public:
  virtual ~Drafter() = default;

  /// It is shown every step before the next is queued, with the token after each row, or its name.
  virtual void read_step(std::span<const Row> /*rows*/, std::span<const TokenId> /*next_tokens*/) {}

  /// How far past a sequence's end it would write in the target's pages, whatever the count.
  [[nodiscard]] virtual int rows_ahead() const { return 0; }

  /// Sets the chances. It is called before most steps, so it must be cheap.
  virtual void assess(Draft& draft) = 0;

  /// Sets `count` draft tokens in each draft just assessed, or lowers the count. The target's queue
  /// is empty, and the draft tokens are checked before the next call of assess().
  virtual void propose(std::span<Draft> drafts) = 0;

  /// What reads the names that it gave, once the step that checks them has been collected.
  [[nodiscard]] virtual QueuedTokens queued_tokens() const { return {}; }

  /// The slot's sequence has left, or another has come.
  virtual void forget(int slot) = 0;
};

}  // namespace longwave
