#include "engine/request.hpp"

#include <algorithm>
#include <limits>
#include <random>
#include <stdexcept>
#include <unordered_map>

namespace longwave {
namespace {

uint64_t fresh_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>()(entropy);
}

}  // namespace

std::vector<PenalisedToken> Request::penalised(int prompt_length) const {
  std::vector<PenalisedToken> penalised = biases;
  std::unordered_map<TokenId, size_t> places;
  for (size_t i = 0; i < penalised.size(); ++i) places[penalised[i].token] = i;
  const auto entry_of = [&](TokenId token) -> PenalisedToken& {
    const auto [place, is_new] = places.try_emplace(token, penalised.size());
    if (is_new) penalised.push_back({.token = token});
    return penalised[place->second];
  };
  if (bars_stops()) {
    for (const TokenId stop : stop_tokens) {
      if (std::ssize(penalised) == kMaxBiasedTokens) break;
      entry_of(stop).bias = -std::numeric_limits<float>::infinity();
    }
  }
  // Only the repetition penalty looks at the prompt.
  for (int i = penalties.repetition == 1 ? prompt_length : 0; i < std::ssize(tokens); ++i) {
    PenalisedToken& mark = entry_of(tokens[i]);
    if (i < prompt_length) {
      mark.uses = 0;
    } else {
      mark.count_use();
    }
  }
  return penalised;
}

Request make_request(std::span<const TokenId> prompt, const SamplingParams& params,
                     const EngineInfo& info) {
  const int prompt_length = static_cast<int>(prompt.size());
  const int room = info.max_seq_length - prompt_length;
  Request request{.tokens = {prompt.begin(), prompt.end()},
                  .sampling = {.temperature = params.temperature,
                               .top_k = params.top_k,
                               .top_p = params.top_p,
                               .min_p = params.min_p,
                               .seed = params.seed ? *params.seed : fresh_seed()},
                  .stop_tokens = params.stop_token_ids,
                  .max_length = prompt_length + std::min(room, params.max_tokens.value_or(room)),
                  .min_length = prompt_length + std::min(room, params.min_tokens),
                  .penalties = {.repetition = params.repetition_penalty,
                                .presence = params.presence_penalty,
                                .frequency = params.frequency_penalty},
                  .top_logprobs = params.logprobs.value_or(kNoLogprobs),
                  .scores_prompt = params.prompt_logprobs,
                  .constraint = params.constraint,
                  .mask_words = mask_words(info.vocab_size),
                  .cache_salt = params.cache_salt,
                  .streamed = params.streamed};
  for (const auto& [token, bias] : params.logit_bias) {
    request.biases.push_back({.token = token, .bias = bias});
  }
  if (!params.ignore_eos) {
    std::ranges::copy_if(info.eos_token_ids, std::back_inserter(request.stop_tokens),
                         [&](TokenId token) { return token < info.vocab_size; });
  }
  return request;
}

}  // namespace longwave
