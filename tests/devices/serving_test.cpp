// What a server asks of a back end: masks, penalties, logprobs, and pages that sequences share.
#include <cmath>
#include <numeric>

#include "devices/attention_probe.hpp"
#include "devices/on_device.hpp"
#include "devices/sorted_draw.hpp"
#include "devices/stripes.hpp"
#include "engine/load.hpp"

namespace longwave::test {
namespace {

class Serving : public OnDevice {};
LONGWAVE_ON_EVERY_DEVICE(Serving);

/// The emulator is slow, so it takes only the tests of the kernels that run between steps.
class SideKernels : public OnDevice {
 protected:
  static bool emulated() { return GetParam().starts_with("emu"); }
};
INSTANTIATE_TEST_SUITE_P(Devices, SideKernels, testing::Values("cpu", "cuda", "hip", "emu:mi210"),
                         [](const auto& test) {
                           return test.param.substr(0, test.param.find(':'));
                         });

/// A GPU's exp2 and log2 are good to 2^-21, and sums of floats add a few roundings near 10.
constexpr double kLogprobError = 1e-5;

/// The definitions, taken at their word.
std::vector<float> penalised(std::span<const float> raw, std::span<const TokenId> past,
                             size_t prompt_length, const SamplingParams& params) {
  std::vector<float> logits(raw.begin(), raw.end());
  for (TokenId token = 0; token < std::ssize(logits); ++token) {
    float& logit = logits[token];
    if (params.logit_bias.contains(token)) logit += params.logit_bias.at(token);
    if (std::ranges::count(past, token) > 0) {
      logit = logit > 0 ? logit / params.repetition_penalty : logit * params.repetition_penalty;
    }
    const auto uses = static_cast<float>(std::ranges::count(past.subspan(prompt_length), token));
    logit -= uses * params.frequency_penalty + (uses > 0 ? params.presence_penalty : 0);
    const TokenId last = past.size() > prompt_length ? past.back() : 0;
    if (params.constraint && !Stripes::allows(token, last)) logit = -INFINITY;
  }
  return logits;
}

void expect_logprobs(std::span<const float> logits, TokenId token, float logprob,
                     std::span<const std::pair<TokenId, float>> top, size_t wanted) {
  double sum = 0;
  for (const double logit : logits) sum += std::exp(logit);
  EXPECT_NEAR(logprob, logits[token] - std::log(sum), kLogprobError);
  std::vector<TokenId> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](TokenId each) { return logits[each]; });
  ASSERT_EQ(top.size(), std::min(wanted, logits.size()));
  for (size_t i = 0; i < top.size(); ++i) {
    EXPECT_EQ(top[i].first, order[i]);
    EXPECT_NEAR(top[i].second, logits[order[i]] - std::log(sum), kLogprobError);
  }
}

/// Each asks for something else. The small model's logits spread by 0.23.
std::vector<SamplingParams> penalty_cases(int vocab, int new_tokens) {
  std::vector<SamplingParams> cases(8);
  for (size_t i = 0; i < cases.size(); ++i) {
    cases[i].temperature = i % 2 == 0 ? 0 : 0.1F;
    cases[i].seed = i;
    cases[i].max_tokens = new_tokens;
    cases[i].ignore_eos = true;
  }
  cases[0].logit_bias = {{1, 2.0F}, {vocab - 1, 1.9F}};
  cases[0].frequency_penalty = 0.5F;
  cases[0].logprobs = kMaxTopLogprobs;
  cases[1].logit_bias = {{0, 1.5F}, {2, 1.4F}, {vocab - 2, -100.0F}};
  cases[1].repetition_penalty = 1.7F;
  cases[1].top_k = 2;
  cases[1].logprobs = 0;
  cases[2].presence_penalty = -2;
  cases[3].logprobs = 3;
  cases[3].prompt_logprobs = true;
  cases[5].logit_bias = cases[0].logit_bias;
  cases[5].frequency_penalty = 0.5F;
  cases[7].logprobs = 3;
  for (const int masked : {5, 6, 7}) cases[masked].constraint = std::make_shared<Stripes>();
  return cases;
}

void expect_definitions(Engine& engine, const std::vector<TokenId>& prompt,
                        const SamplingParams& params, const Answer& answer) {
  ASSERT_EQ(answer.tokens.size(), params.max_tokens) << answer.error;
  std::vector<TokenId> tokens = prompt;
  tokens.insert(tokens.end(), answer.tokens.begin(), answer.tokens.end());
  const std::vector<float> logits = engine.logits(tokens);
  const size_t vocab = engine.info().vocab_size;
  const size_t first = params.prompt_logprobs ? 1 : prompt.size();
  ASSERT_EQ(answer.logprobs.size(), tokens.size() - first);
  for (size_t at = first; at < tokens.size(); ++at) {
    SCOPED_TRACE(testing::Message() << "position " << at);
    const auto raw = std::span(logits).subspan((at - 1) * vocab, vocab);
    if (params.logprobs) {
      expect_logprobs(raw, tokens[at], answer.logprobs[at - first], answer.top_logprobs[at - first],
                      *params.logprobs);
    }
    if (at < prompt.size()) continue;
    const Sampling sampling{params.temperature, params.top_k, 1, 0, params.seed.value_or(0)};
    const auto changed = penalised(raw, std::span(tokens).first(at), prompt.size(), params);
    EXPECT_EQ(tokens[at], sorted_draw(changed, sampling, at - 1));
  }
}

TEST_P(SideKernels, MasksPenaltiesAndLogprobsFollowTheirDefinitions) {
  std::vector<std::pair<int, int>> sizes{{5, 6}, {1001, emulated() ? 6 : 40}};
  if (!emulated()) sizes.emplace_back(151'937, 3);
  for (const auto& [vocab, new_tokens] : sizes) {
    Engine engine(kSmallModel, same_bits_options(small_overrides(vocab)));
    const std::vector<TokenId> prompt{0, 3, 1};
    const std::vector<SamplingParams> cases = penalty_cases(vocab, new_tokens);
    for (const SamplingParams& params : cases) engine.submit(prompt, params);
    for (const auto& [id, answer] : finish(engine)) {
      SCOPED_TRACE(testing::Message() << "vocabulary " << vocab << ", case " << id);
      expect_definitions(engine, prompt, cases[id], answer);
    }
  }
}

// Where a slot's exact pages come from their codes, a row reads what it would with none exact.
TEST_P(SideKernels, AResumedSlotReadsItsRecentPagesFromTheirCodes) {
  constexpr int kWidth = AttentionProbe::kWidth;
  constexpr int kPosition = 2 * kPageTokens;
  for (const int head_dim : {64, 128}) {
    const AttentionProbe probe(head_dim);
    const auto logits_after_resuming = [&](int recent_pages) {
      EngineOptions chosen = options();
      chosen.cache_type_k = head_dim == 64 ? "turbo3" : "q8_0";
      chosen.cache_type_v = head_dim == 64 ? "turbo4" : "turbo2";
      chosen.kv_protected_layers = chosen.kv_first_tokens = 0;
      chosen.kv_centre_keys = false;
      chosen.kv_recent_tokens = recent_pages * kPageTokens;
      std::vector<std::string> notes;
      const auto loaded = load_backend(device(), probe.model, chosen, rig_options(), notes);
      for (const int slot : {0, 1}) loaded->map_pages(0, slot, 0, std::array{5, 2, 3});
      std::vector<Row> rows;
      for (const TokenId token : random_tokens(kPosition, kWidth, 1)) {
        rows.push_back({token, 0, static_cast<int32_t>(rows.size())});
      }
      loaded->submit(rows, {});
      loaded->collect();
      loaded->resume(1, kPosition);
      loaded->submit(std::array{Row{7, 1, kPosition}}, std::array{Output{}});
      loaded->collect();
      std::vector<float> logits(kWidth);
      loaded->read_logits(logits);
      return logits;
    };
    EXPECT_LT(relative_error(logits_after_resuming(3), logits_after_resuming(1)), kSmallModelError)
        << head_dim;
  }
}

struct ServedJob {
  std::vector<TokenId> prompt;
  SamplingParams params;
};

/// They share the first 200 tokens, and every other one samples.
std::vector<ServedJob> jobs_with_one_start() {
  std::vector<ServedJob> jobs(6);
  for (int i = 0; i < std::ssize(jobs); ++i) {
    ServedJob& job = jobs[i];
    job.prompt = random_tokens(200 + 28 * i, 250, i);
    std::ranges::copy(random_tokens(200, 250, 99), job.prompt.begin());
    job.params.temperature = i % 2 == 0 ? 0.0F : 0.9F;
    job.params.seed = i;
    job.params.max_tokens = 140;
    job.params.ignore_eos = true;
    job.params.repetition_penalty = i % 3 == 1 ? 1.3F : 1;
    job.params.frequency_penalty = i % 3 == 2 ? 0.4F : 0;
    job.params.logprobs = 0;
    job.params.prompt_logprobs = i == 3;
  }
  return jobs;
}

std::vector<Answer> together(Engine& engine, std::span<const ServedJob> jobs) {
  for (const ServedJob& job : jobs) engine.submit(job.prompt, job.params);
  std::vector<Answer> answers;
  for (const auto& [id, answer] : finish(engine)) answers.push_back(answer);
  return answers;
}

TEST_P(Serving, BitsAreTheSameAloneAmongOthersCachedAndPreempted) {
  const std::vector<ServedJob> jobs = jobs_with_one_start();
  Engine plain(checkpoint_path("qwen3"), same_bits_options());
  EngineOptions crowded = same_bits_options();
  crowded.enable_prefix_caching = crowded.warm_up = true;
  crowded.kv_cache_tokens = 16 * kPageTokens;
  Engine engine(checkpoint_path("qwen3"), crowded);
  const std::vector<Answer> answers = together(engine, jobs);
  EXPECT_GT(engine.stats().preemptions, 0);
  EXPECT_EQ(engine.stats().held_kv_tokens, 0);
  for (size_t i = 0; i < jobs.size(); ++i) {
    const Answer alone = together(plain, std::span(jobs).subspan(i, 1)).front();
    EXPECT_EQ(answers[i].tokens, alone.tokens) << i;
    EXPECT_EQ(answers[i].logprobs, alone.logprobs) << i;
    EXPECT_EQ(answers[i].cached_tokens, i == 0 || jobs[i].params.prompt_logprobs ? 0 : 192) << i;
  }
}

TEST_P(Serving, TheSameWideBatchRepeatsExactly) {
  std::vector<ServedJob> jobs;
  for (int copy = 0; copy < 4; ++copy) {
    for (ServedJob& job : jobs_with_one_start()) {
      job.prompt[64L * copy] = copy;
      job.params.max_tokens = 20 + copy;
      jobs.push_back(job);
    }
  }
  const auto run = [&] {
    EngineOptions wide = options();
    wide.max_num_batched_requests = 24;
    wide.enable_prefix_caching = true;
    Engine engine(checkpoint_path("qwen3"), wide);
    return together(engine, jobs);
  };
  const std::vector<Answer> first = run();
  const std::vector<Answer> second = run();
  for (size_t i = 0; i < jobs.size(); ++i) {
    EXPECT_EQ(first[i].tokens, second[i].tokens) << i;
    EXPECT_EQ(first[i].logprobs, second[i].logprobs) << i;
  }
}

// The measure is the rms change in the logprobs of a fixed answer, as a prompt's tail would be.
TEST_P(Serving, CachingAndPreemptionMoveACompressedCacheLessThanItsCodecDoes) {
  ServedJob job{.prompt = random_tokens(600, 250, 1), .params = {}};
  job.params.max_tokens = 60;
  job.params.logit_bias = {{7, 100.0F}};
  job.params.logprobs = 0;
  const ServedJob other{random_tokens(600, 250, 2), job.params};
  const auto load = [&](const char* type) {
    EngineOptions chosen = options();
    chosen.cache_type_k = chosen.cache_type_v = type;
    chosen.kv_protected_layers = 0;
    chosen.enable_prefix_caching = true;
    chosen.max_num_batched_tokens = kPageTokens;
    chosen.kv_cache_tokens = 21 * kPageTokens;  // One page too few for both answers.
    return Engine(checkpoint_path("qwen3"), chosen);
  };
  const auto logprobs_alone = [&](const char* type) {
    Engine engine = load(type);
    return together(engine, std::array{job}).front().logprobs;
  };
  const std::vector<float> exact = logprobs_alone("bf16");
  for (const char* type : {"q8_0", "turbo4", "turbo3", "turbo2"}) {
    SCOPED_TRACE(type);
    const std::vector<float> alone = logprobs_alone(type);
    // q8_0's own error is near bf16's rounding, which any change stirs up.
    const double tolerance = rms_error(alone, exact) + load_reference("qwen3").tolerance();

    Engine engine = load(type);
    const Answer preempted = together(engine, std::array{other, job}).back();
    EXPECT_EQ(engine.stats().preemptions, 1);
    EXPECT_LT(rms_error(preempted.logprobs, alone), tolerance);

    together(engine, std::array{other});  // It leaves other tokens in the slot's exact pages.
    const Answer cached = together(engine, std::array{job}).front();
    EXPECT_EQ(cached.cached_tokens, 7 * kPageTokens);
    EXPECT_LT(rms_error(cached.logprobs, alone), tolerance);
  }
}

}  // namespace
}  // namespace longwave::test
