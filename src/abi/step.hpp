// What changes from step to step. Plain data: device code includes this.
#pragma once

#include <cstdint>

#include "abi/penalties.hpp"
#include "abi/task.hpp"

namespace longwave {

/// Positions in one page of the KV cache.
inline constexpr int kPageTokens = 64;

/// As Row::token: the token that the slot sampled last, which the host may not have seen yet.
inline constexpr int32_t kLastSampled = -1;

/// As a sampled token: a logit was NaN or +infinity, or none was finite. A row that takes it over
/// through kLastSampled reads it as token 0.
inline constexpr int32_t kNonFiniteLogits = -2;

/// As Row::to_state.
inline constexpr int32_t kNoState = -1;

/// One position of one sequence. A sequence's rows in a step are adjacent, in order, and follow on
/// from what its pages hold; whatever the pages hold past that is ignored, so it may roll back.
struct Row {
  int32_t token = 0;
  int32_t slot = 0;  ///< Which page table, and which last sampled token.
  int32_t position = 0;
  /// For recurrent layers, which cannot roll back. A sequence's first row in a step starts from
  /// this state of the pool, or at position 0 from zeros,
  int32_t from_state = 0;
  /// and any row may leave its state in one. Only its own sequence reads or writes that in the
  /// step.
  int32_t to_state = 0;
};

/// How a token is drawn; abi/draw.hpp defines the result.
struct Sampling {
  float temperature = 0;  ///< 0 takes the largest logit, and of equals the lowest id.
  int32_t top_k = 0;      ///< 0 keeps every token.
  float top_p = 1;
  float min_p = 0;
  uint64_t seed = 0;
};

/// A token mask has bit t % 32 of word t / 32 set if token t may be drawn.
constexpr int mask_words(int vocab) { return (vocab + 31) / 32; }

/// As Output::top_logprobs.
inline constexpr int32_t kNoLogprobs = -1;
/// As Output::prompt_token.
inline constexpr int32_t kDrawnToken = -1;

/// A row that gets logits and a token. A slot remembers the token of its last output.
struct Output {
  Sampling sampling;
  int32_t row = 0;
  Penalties penalties{};
  /// Whether the slot's marks apply, and count the token. If so, the slot's later outputs must
  /// check drafts.
  bool penalises = false;
  bool masked = false;                 ///< Whether Backend::draw_masked() draws its token.
  int32_t top_logprobs = kNoLogprobs;  ///< With 0, only the token's own.
  int32_t prompt_token = kDrawnToken;  ///< Whose logprob is wanted.
  bool token_only = false;  ///< Whether Backend::read_logits() will not be asked for its logits.
  /// Whether its row has a draft token. Unless the output before drew that, it counts no token, and
  /// may draw none.
  bool checks_draft = false;
  int8_t draw_offset = 0;  ///< It takes the random numbers of its row's position plus this.
};

/// A query sees the keys in (position - window, position]. No context is this long.
inline constexpr int kNoWindow = 1 << 30;

/// The first page that any query on `position`'s page sees.
constexpr int first_seen_page(int position, int window) {
  const int start = position / kPageTokens * kPageTokens - window + 1;
  return start > 0 ? start / kPageTokens : 0;
}

/// Flash attention takes keys in blocks of up to two pages. A sequence keeps whole blocks, so that
/// they lie alike however its prompt is cut into chunks.
inline constexpr int kBlockPages = 2;

/// The first page that a sequence must have when its next row is at `position`.
constexpr int first_kept_page(int position, int window) {
  return first_seen_page(position, window) / kBlockPages * kBlockPages;
}

/// How attention is cut along a context. The cuts depend on the row's page alone, so its bits do
/// not depend on the batch or the workers.
struct SplitRule {
  int32_t pages_per_split = 1;  ///< Splits double once they would hold more than this,
  int32_t max_splits = 1;       ///< until they reach this power of two.

  static constexpr int pages(int position) { return position / kPageTokens + 1; }

  /// Never more than the pages, so that no split is empty.
  [[nodiscard]] constexpr int splits(int position, int window = kNoWindow) const {
    const int seen = pages(position) - first_seen_page(position, window);
    int count = 1;
    while (count < max_splits && count * pages_per_split < seen && 2 * count <= seen) count *= 2;
    return count;
  }

  /// Split i covers pages [first_page(i), first_page(i + 1)). `splits` is 2 to the `split_bits`.
  static constexpr int first_page(int position, int window, int split, int split_bits) {
    const int first = first_seen_page(position, window);
    return first + ((pages(position) - first) * split >> split_bits);
  }
};

}  // namespace longwave
