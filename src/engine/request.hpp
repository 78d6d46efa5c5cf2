// A request as the scheduler takes it.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "abi/step.hpp"
#include "longwave/engine.hpp"

namespace longwave {

struct Request {
  std::vector<TokenId> tokens;  ///< The prompt, then the answer so far.
  Sampling sampling;
  std::vector<TokenId> stop_tokens;
  int max_length = 0;  ///< Of prompt and answer together; more than the prompt.
  int min_length = 0;  ///< Until which no stop token is drawn.
  Penalties penalties{};
  std::vector<PenalisedToken> biases{};
  int top_logprobs = kNoLogprobs;
  bool scores_prompt = false;
  std::shared_ptr<const Constraint> constraint{};
  int mask_words = 0;
  uint64_t cache_salt = 0;
  bool streamed = true;

  [[nodiscard]] bool bars_stops() const { return std::ssize(tokens) < min_length; }
  [[nodiscard]] bool penalises() const {
    return penalties != Penalties{} || !biases.empty() || bars_stops();
  }

  /// One mark for each token whose logit is changed, when the answer starts at `prompt_length`.
  [[nodiscard]] std::vector<PenalisedToken> penalised(int prompt_length) const;
};

/// From arguments that have passed their checks.
Request make_request(std::span<const TokenId> prompt, const SamplingParams& params,
                     const EngineInfo& info);

}  // namespace longwave
