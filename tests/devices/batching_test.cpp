#include "devices/on_device.hpp"
#include "kernels/scalar_model.hpp"

namespace longwave::test {
namespace {

class Batching : public OnDevice {};
LONGWAVE_ON_EVERY_DEVICE(Batching);

constexpr int kVocab = 250;  // Within every checkpoint's.

struct Job {
  std::vector<TokenId> prompt;
  SamplingParams params;
};

/// Lengths either side of a page, and long enough to be split; every other job samples.
Job job(int index) {
  constexpr std::array kLengths{5, 63, 1, 64, 290, 65, 17, 128, 2};
  Job job{.prompt = random_tokens(kLengths[index], kVocab, index), .params = {}};
  job.params.temperature = index % 2 == 0 ? 0.0F : 0.9F;
  job.params.top_p = 0.9F;
  job.params.seed = index;
  job.params.max_tokens = 30 + 3 * index;
  job.params.ignore_eos = true;
  return job;
}

std::vector<TokenId> alone(Engine& engine, const Job& job) {
  const RequestId id = engine.submit(job.prompt, job.params);
  return finish(engine).at(id).tokens;
}

TEST_P(Batching, GivesWhatEachRequestGetsAlone) {
  for (const char* name : {"qwen3", "mistral"}) {
    Engine engine(checkpoint_path(name), same_bits_options());
    for (const int batch : {1, 3, 8, 9}) {
      std::vector<RequestId> ids(batch);
      for (int i = 0; i < batch; ++i) ids[i] = engine.submit(job(i).prompt, job(i).params);
      const Answers answers = finish(engine);
      for (int i = 0; i < batch; ++i) {
        EXPECT_EQ(answers.at(ids[i]).tokens, alone(engine, job(i)))
            << name << ", request " << i << " of " << batch;
        EXPECT_EQ(answers.at(ids[i]).tokens.size(), job(i).params.max_tokens);
      }
    }
  }
}

TEST_P(Batching, AnInvariantAnswerIsTheSameInAnyCompany) {
  constexpr int kRequests = 600;
  const auto answers = [&](int count, const std::function<void(EngineOptions&)>& change) {
    EngineOptions chosen = options();
    chosen.batch_invariant = true;
    chosen.max_seq_length = 512;
    change(chosen);
    Engine engine(checkpoint_path("qwen3"), chosen);
    for (int i = 0; i < count; ++i) {
      Job each = job(i < 18 ? i % 9 : 2 + i % 2 * 6);
      each.params.logprobs = 2;
      each.params.frequency_penalty = i % 3 == 0 ? 0.3F : 0;
      each.params.max_tokens = i < 18 ? 70 : 3;
      engine.submit(each.prompt, each.params);
    }
    return finish(engine);
  };
  const Answers alone = answers(kRequests, [](auto& o) { o.max_num_batched_requests = 1; });
  const auto expect_same = [&](const char* company, const Answers& others) {
    for (const auto& [id, answer] : others) {
      ASSERT_EQ(answer.tokens, alone.at(id).tokens) << company << ", request " << id;
      ASSERT_EQ(answer.top_logprobs, alone.at(id).top_logprobs) << company << ", request " << id;
    }
  };
  expect_same("512", answers(kRequests, [](auto& o) { o.max_num_batched_requests = 512; }));
  expect_same("small chunks", answers(90, [](auto& o) { o.max_num_batched_tokens = 45; }));
  expect_same("pre-empted", answers(18, [](auto& o) {
                o.kv_cache_tokens = 640;
                o.enable_prefix_caching = true;
              }));
  expect_same("drafts", answers(5, [](auto& o) { o.speculate = "ngram"; }));
}

// More requests than slots, so that prompts share chunks and batches are wide and
// ragged. Rounding may swap two tokens, so each is held to the scalar model's logits for its own
// past.
void expect_ragged_requests_to_follow_the_scalar_model(EngineOptions many, int slots) {
  const Model model = load_model(checkpoint_path("qwen3"));
  const double slack = 8 * load_reference("qwen3").tolerance();
  many.max_num_batched_requests = slots;
  many.max_num_batched_tokens = 300;
  Engine engine(checkpoint_path("qwen3"), many);
  SamplingParams greedy;
  greedy.temperature = 0;
  greedy.ignore_eos = true;
  std::map<RequestId, std::vector<TokenId>> prompts;
  for (int i = 0; i < slots + 6; ++i) {
    const auto prompt = random_tokens(i % 10 == 0 && i < 70 ? 200 + 3 * i : 1 + i % 30, kVocab, i);
    greedy.max_tokens = 12 + i % 7;
    prompts[engine.submit(prompt, greedy)] = prompt;
  }
  const Answers answers = finish(engine);
  for (auto& [id, tokens] : prompts) {
    const std::vector<TokenId>& answer = answers.at(id).tokens;
    ASSERT_EQ(answer.size(), 12 + id % 7);
    const size_t first = tokens.size() - 1;
    tokens.insert(tokens.end(), answer.begin(), answer.end());
    const std::vector<float> logits = scalar_logits(model, tokens, Precision::kExact);
    for (size_t i = 0; i < answer.size(); ++i) {
      const auto row = std::span(logits).subspan((first + i) * model.vocab, model.vocab);
      EXPECT_GE(row[answer[i]], std::ranges::max(row) - slack)
          << "request " << id << ", token " << i;
    }
  }
}

TEST_P(Batching, ManyRaggedRequestsFollowTheScalarModel) {
  EngineOptions many = options();
  for (const int slots : {64, 140}) expect_ragged_requests_to_follow_the_scalar_model(many, slots);
  many.cache_type_k = many.cache_type_v = "q8_0";
  expect_ragged_requests_to_follow_the_scalar_model(many, 140);
}

TEST_P(Batching, PreemptionLosesNothing) {
  Rig rig(backend(load_model(checkpoint_path("qwen2")), 0, same_bits_rows()));
  // Five come to 25 pages, and the pool has 16.
  const auto add = [&](int i) {
    return rig.add(random_tokens(20 + i, kVocab, i), 260, {.temperature = 1, .seed = 7});
  };
  std::array<RequestId, 5> ids{};
  for (int i = 0; i < std::ssize(ids); ++i) ids[i] = add(i);
  const Answers answers = finish(rig.scheduler);
  EXPECT_GT(rig.scheduler.preemptions(), 0);
  EXPECT_EQ(rig.scheduler.free_pages(), rig.backend->info().pages());
  for (int i = 0; i < std::ssize(ids); ++i) {
    const RequestId id = add(i);
    EXPECT_EQ(answers.at(ids[i]).tokens, finish(rig.scheduler).at(id).tokens) << i;
  }
}

TEST_P(Batching, CancellingFreesTheOnlySlot) {
  EngineOptions one_slot = options();
  one_slot.max_num_batched_requests = 1;
  Engine engine(checkpoint_path("llama3"), one_slot);
  Job endless = job(0);
  endless.params.max_tokens = 10'000;
  const RequestId first = engine.submit(endless.prompt, endless.params);
  const RequestId second = engine.submit(job(1).prompt, job(1).params);
  Answers answers;
  while (answers.empty()) record(engine.step(), answers);
  engine.cancel(first);

  answers = finish(engine, answers);
  EXPECT_EQ(answers.at(first).tokens.size(), 1);
  EXPECT_EQ(answers.at(second).tokens, alone(engine, job(1)));
}

TEST_P(Batching, StopsAtAStopTokenThoughLaterStepsWereQueued) {
  Engine engine(checkpoint_path("smollm2"), options());
  Job stopping = job(1);
  std::vector<TokenId> expected = alone(engine, stopping);
  stopping.params.stop_token_ids = {expected[10]};
  expected.erase(std::ranges::find(expected, expected[10]) + 1, expected.end());
  const auto logits = engine.logits(stopping.prompt);

  const RequestId id = engine.submit(stopping.prompt, stopping.params);
  const Answer answer = finish(engine).at(id);
  EXPECT_EQ(answer.tokens, expected);
  EXPECT_EQ(answer.finish, FinishReason::kStop);
  EXPECT_TRUE(engine.logits(stopping.prompt) == logits);
}

TEST_P(Batching, FillsTheContextToItsLastPosition) {
  EngineOptions short_context = options();
  short_context.max_seq_length = 2 * kPageTokens;
  short_context.kv_cache_tokens = 2 * kPageTokens;
  Engine engine(checkpoint_path("qwen3"), short_context);
  Job unbounded = job(0);
  unbounded.params.max_tokens.reset();
  const RequestId id = engine.submit(unbounded.prompt, unbounded.params);
  const Answer answer = finish(engine).at(id);
  EXPECT_EQ(unbounded.prompt.size() + answer.tokens.size(), 2 * kPageTokens);
  EXPECT_EQ(answer.finish, FinishReason::kLength);
}

}  // namespace
}  // namespace longwave::test
