// Names for tokens that the host has yet to see, so that the steps that read them can be queued.
// Plain data and functions: device code includes this.
#pragma once

#include <cstdint>

#include "abi/step.hpp"

namespace longwave {

/// The most draft tokens of a trained draft's round, and the most rows of a step that draws them.
inline constexpr int kMostDraftRows = 64;

/// A name can stand as Row::token.
struct QueuedTokens {
  const int32_t* drafted = nullptr;  ///< [place], of the latest round.
  const int32_t* drawn = nullptr;    ///< [output], of the target's latest step.

  static constexpr int32_t of_draft(int place) { return kNonFiniteLogits - 1 - place; }
  static constexpr int32_t of_output(int output) { return of_draft(kMostDraftRows + output); }
  static constexpr bool is_name(int32_t token) { return token < kNonFiniteLogits; }

  /// What is no name stays as it is. An output that drew nothing reads as token 0.
  [[nodiscard]] constexpr int32_t read(int32_t token) const {
    if (!is_name(token)) return token;
    const int place = of_draft(0) - token;
    token = place < kMostDraftRows ? drafted[place] : drawn[place - kMostDraftRows];
    return token < 0 ? 0 : token;
  }
};

}  // namespace longwave
