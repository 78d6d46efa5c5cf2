#include "engine/checks.hpp"

#include <cmath>
#include <limits>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

#include "abi/penalties.hpp"
#include "devices/cpu/host.hpp"
#include "formats/choice.hpp"
#include "plan/policy.hpp"

namespace longwave {
namespace {

/// Write `holds` so that NaN makes it false.
template <class Number>
void require(bool holds, const char* name, const Number& value, std::string_view rule) {
  if (holds) return;
  std::ostringstream message;
  message << name << " is " << value << ", but must be " << rule;
  throw std::invalid_argument(message.str());
}

void require_count(const char* name, int64_t value) {
  require(value >= 0, name, value, "positive, or 0 for the default");
}

void check_ids(std::span<const TokenId> tokens, const char* where, int vocab_size) {
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] >= 0 && tokens[i] < vocab_size) continue;
    throw std::invalid_argument(
        "token id " + std::to_string(tokens[i]) + ", at index " + std::to_string(i) + " of " +
        where + ", is outside the vocabulary; ids go from 0 to " + std::to_string(vocab_size - 1));
  }
}

void check_penalties(const SamplingParams& params, int vocab_size) {
  require(params.repetition_penalty >= 0.01F && params.repetition_penalty <= 100,
          "repetition_penalty", params.repetition_penalty, "from 0.01 to 100, or 1 for none");
  require(std::abs(params.presence_penalty) <= 2, "presence_penalty", params.presence_penalty,
          "from -2 to 2");
  require(std::abs(params.frequency_penalty) <= 2, "frequency_penalty", params.frequency_penalty,
          "from -2 to 2");
  require(params.logit_bias.size() <= kMaxBiasedTokens, "the size of logit_bias",
          params.logit_bias.size(), "at most " + std::to_string(kMaxBiasedTokens));
  const std::string ids = "from 0 to " + std::to_string(vocab_size - 1);
  for (const auto& [token, bias] : params.logit_bias) {
    require(token >= 0 && token < vocab_size, "a token id in logit_bias", token, ids);
    require(std::abs(bias) <= 100, "a value in logit_bias", bias, "from -100 to 100");
  }
}

// Stop tokens are barred by a bias, and so share its room with logit_bias and the end tokens.
void check_min_tokens(const SamplingParams& params) {
  constexpr int kMostIds = kMaxBiasedTokens - 64;
  require(params.min_tokens >= 0, "min_tokens", params.min_tokens, "0 or more");
  if (params.min_tokens == 0) return;
  require(!params.constraint, "min_tokens", params.min_tokens, "0 for a constrained answer");
  if (params.max_tokens) {
    require(params.min_tokens <= *params.max_tokens, "min_tokens", params.min_tokens,
            "at most max_tokens, which is " + std::to_string(*params.max_tokens));
  }
  const size_t biased = params.logit_bias.size() + params.stop_token_ids.size();
  require(biased <= kMostIds, "min_tokens", params.min_tokens,
          "0 when logit_bias and stop_token_ids hold more than " + std::to_string(kMostIds) +
              " ids together");
}

}  // namespace

void check_options(const EngineOptions& options) {
  if (options.cpu_moe && options.tensor_parallel != 1) {
    throw std::invalid_argument(
        "ranks cannot leave their experts to the CPU; drop cpu_moe or tensor_parallel");
  }
  cpu::check_threads(options.threads);
  parse_policy(options.placement, options.window, options.sync);
  parse_weight_format(options.weights);
  const std::string& format = options.load_format;
  require(format == "auto" || format == "safetensors" || format == "dummy", "load_format", format,
          "auto, safetensors or dummy");
  require(options.max_seq_length == 0 || options.max_seq_length >= 2, "max_seq_length",
          options.max_seq_length, "at least 2, or 0 for the model's limit");
  require_count("max_num_batched_requests", options.max_num_batched_requests);
  require_count("max_num_batched_tokens", options.max_num_batched_tokens);
  require_count("num_speculative_tokens", options.num_speculative_tokens);
  require_count("kv_cache_tokens", options.kv_cache_tokens);
  constexpr int32_t kMaxTokens = std::numeric_limits<int32_t>::max();
  require(options.kv_cache_tokens <= kMaxTokens, "kv_cache_tokens", options.kv_cache_tokens,
          "at most " + std::to_string(kMaxTokens));
  require(options.kv_cache_tokens == 0 || options.kv_cache_tokens >= options.max_seq_length,
          "kv_cache_tokens", options.kv_cache_tokens,
          "at least max_seq_length, which is " + std::to_string(options.max_seq_length));
  require(options.gpu_memory_utilization > 0 && options.gpu_memory_utilization <= 1,
          "gpu_memory_utilization", options.gpu_memory_utilization, "above 0 and at most 1");
}

void check_sampling(const SamplingParams& params, int vocab_size) {
  require(params.temperature >= 0 && std::isfinite(params.temperature), "temperature",
          params.temperature, "positive and finite, or 0 for greedy decoding");
  require(params.top_k >= 0, "top_k", params.top_k, "positive, or 0 to keep every token");
  require(params.top_p > 0 && params.top_p <= 1, "top_p", params.top_p, "above 0 and at most 1");
  require(params.min_p >= 0 && params.min_p <= 1, "min_p", params.min_p, "from 0 to 1");
  if (params.max_tokens) {
    require(*params.max_tokens >= 1, "max_tokens", *params.max_tokens, "at least 1");
  }
  check_ids(params.stop_token_ids, "stop_token_ids", vocab_size);
  check_penalties(params, vocab_size);
  check_min_tokens(params);
  if (params.logprobs) {
    require(*params.logprobs >= 0 && *params.logprobs <= kMaxTopLogprobs, "logprobs",
            *params.logprobs, "from 0 to " + std::to_string(kMaxTopLogprobs));
  } else if (params.prompt_logprobs) {
    throw std::invalid_argument("prompt_logprobs needs logprobs, which may be 0");
  }
}

void check_prompt(std::span<const TokenId> tokens, int room, const EngineInfo& info) {
  if (tokens.empty()) throw std::invalid_argument("the prompt is empty; give at least one token");
  if (std::ssize(tokens) + room > info.max_seq_length) {
    throw std::invalid_argument("a prompt of " + std::to_string(tokens.size()) + " tokens " +
                                (room > 0 ? "leaves no room" : "does not fit") +
                                " in a context of " + std::to_string(info.max_seq_length) +
                                "; shorten it or raise max_seq_length");
  }
  check_ids(tokens, "the prompt", info.vocab_size);
}

}  // namespace longwave
