#include "engine/scheduler.hpp"

#include <gmock/gmock.h>

#include <random>

#include "backends/small_model.hpp"
#include "engine/fake_backend.hpp"

namespace longwave::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int kContext = 256;

Request request(int prompt_length, int new_tokens, unsigned seed = 0) {
  return {.tokens = random_tokens(prompt_length, kFakeVocab, seed),
          .sampling = {.seed = seed},
          .stop_tokens = {},
          .max_length = prompt_length + new_tokens};
}

/// What the request gets with no scheduler at all.
Answer alone(Request request) {
  Answer answer;
  while (answer.finish == FinishReason::kNone) {
    const TokenId token = fake_next_token(request.tokens, request.sampling.seed);
    if (token == kNonFiniteLogits) {
      answer.finish = FinishReason::kError;
      break;
    }
    request.tokens.push_back(token);
    answer.tokens.push_back(token);
    if (std::ssize(request.tokens) == request.max_length) answer.finish = FinishReason::kLength;
    if (std::ranges::count(request.stop_tokens, token) > 0) answer.finish = FinishReason::kStop;
  }
  return answer;
}

TEST(Scheduler, KeepsStepsQueuedButNonePastTheLastToken) {
  FakeBackend backend(8, 8, 16, kContext);
  Scheduler scheduler(backend, kContext);
  scheduler.add(request(3, 5));
  for (const int queued : {2, 2, 2, 1, 0}) {
    EXPECT_EQ(scheduler.step().size(), 1);
    EXPECT_EQ(backend.queued(), queued);
  }
  EXPECT_TRUE(scheduler.idle());
  EXPECT_TRUE(scheduler.step().empty());
  ASSERT_EQ(backend.steps.size(), 5);
  EXPECT_EQ(backend.steps[1][0].token, kLastSampled);
}

TEST(Scheduler, ALongPromptSharesItsStepsWithThoseWhoDecode) {
  FakeBackend backend(8, 8, 16, kContext);
  Scheduler scheduler(backend, kContext);
  scheduler.add(request(70, 1));
  const RequestId streaming = scheduler.add(request(1, 100));
  for (int step = 0; step < 10; ++step) {
    EXPECT_EQ(scheduler.step().back().request, streaming);
    EXPECT_EQ(backend.steps[step].size(), 8);
  }
}

TEST(Scheduler, PromptsThatAreKeptApartTakeTurnsWithDecodeSteps) {
  FakeBackend backend(8, 32, 16, kContext);
  backend.keep_prompts_apart(32, 16);
  Scheduler scheduler(backend, kContext);
  scheduler.add(request(40, 4));
  scheduler.add(request(100, 1));
  finish(scheduler);
  std::vector<size_t> sizes(backend.steps.size());
  std::ranges::transform(backend.steps, sizes.begin(), &std::vector<Row>::size);
  EXPECT_THAT(sizes, testing::ElementsAre(32, 32, 1, 16, 1, 16, 1, 32, 12));
}

TEST(Scheduler, RequestsBeyondTheSlotsAreServedInOrder) {
  FakeBackend backend(2, 8, 16, kContext);
  Scheduler scheduler(backend, kContext);
  for (int i = 0; i < 7; ++i) scheduler.add(request(2, 4));
  std::vector<RequestId> finished;
  while (!scheduler.idle()) {
    for (const TokenEvent& event : scheduler.step()) {
      if (event.finish != FinishReason::kNone) finished.push_back(event.request);
    }
  }
  EXPECT_THAT(finished, testing::ElementsAre(0, 1, 2, 3, 4, 5, 6));
  EXPECT_EQ(backend.steps.size(), 16) << "a slot stood empty between two requests";
}

TEST(Scheduler, ADryPoolPreemptsTheNewest) {
  FakeBackend backend(8, 8, 4, kContext);
  Scheduler scheduler(backend, kContext);
  const RequestId oldest = scheduler.add(request(1, 200, 1));
  const RequestId newest = scheduler.add(request(1, 200, 2));
  Answers answers;
  for (int step = 0; step < 200; ++step) record(scheduler.step(), answers);
  EXPECT_EQ(answers[oldest].finish, FinishReason::kLength);
  EXPECT_EQ(scheduler.preemptions(), 1);
  EXPECT_EQ(finish(scheduler, answers).at(newest).tokens, alone(request(1, 200, 2)).tokens);
}

TEST(Scheduler, OneWhoIsPreemptedReturnsOnlyAfterItsQueuedTokens) {
  // The first needs a second page for its last token alone, so there is room again at once.
  FakeBackend backend(8, 128, 3, 192);
  Scheduler scheduler(backend, 192);
  scheduler.add(request(60, 6, 1));
  const RequestId preempted = scheduler.add(request(63, 20, 2));
  EXPECT_EQ(finish(scheduler).at(preempted).tokens, alone(request(63, 20, 2)).tokens);
  EXPECT_EQ(scheduler.preemptions(), 1);
}

TEST(Scheduler, ScoresAfterDroppingStepsThatRanPastACancellation) {
  FakeBackend backend(8, 8, 4, kContext);
  Scheduler scheduler(backend, kContext);
  const RequestId id = scheduler.add(request(3, 50));
  scheduler.step();
  scheduler.cancel(id);
  scheduler.cancel(id);

  const auto tokens = random_tokens(kContext, kFakeVocab, 1);
  std::vector<float> logits(kContext);
  scheduler.score(tokens, 7, logits);
  for (size_t i = 0; i < tokens.size(); ++i) {
    ASSERT_EQ(logits[i], fake_next_token(std::span(tokens).first(i + 1), 0));
  }
  EXPECT_EQ(scheduler.free_pages(), 4);
}

TEST(Scheduler, KeepsFailingAfterTheBackEndFails) {
  FakeBackend backend(8, 8, 16, kContext);
  Scheduler scheduler(backend, kContext);
  const RequestId id = scheduler.add(request(3, 50));
  scheduler.step();
  backend.broken = true;
  const auto names_the_cause = ThrowsMessage<std::runtime_error>(HasSubstr("the card fell out"));
  EXPECT_THAT([&] { scheduler.step(); }, names_the_cause);

  backend.broken = false;
  EXPECT_THAT([&] { scheduler.step(); }, names_the_cause);
  EXPECT_THAT([&] { scheduler.add(request(1, 1)); }, names_the_cause);
  scheduler.cancel(id);
  EXPECT_TRUE(scheduler.idle());
}

/// Arrivals, stops, poison and cancellations at random, on a device of random size. Returns the
/// number of pre-emptions.
int64_t check_random_traffic(unsigned seed) {
  SCOPED_TRACE(testing::Message() << "seed " << seed);
  std::mt19937 random(seed);
  const auto between = [&](int low, int high) {
    return low + static_cast<int>(random() % (high - low + 1));
  };
  const int slots = between(1, 8);
  const int max_rows = seed % 3 == 0 ? kContext : between(1, 12);
  FakeBackend backend(slots, max_rows, between(4, 12), kContext, seed % 4 == 0 ? 1 : 3);
  if (seed % 5 < 2) backend.keep_prompts_apart(max_rows, (max_rows + 1) / 2);
  Scheduler scheduler(backend, kContext);

  Answers expected;
  Answers answers;
  for (int turn = 0; turn < 600; ++turn) {
    if (between(0, 19) == 0) {
      const int length = between(0, 1) == 0 ? between(1, kContext - 1) : between(60, 66);
      Request next = request(length, between(1, kContext - length), random());
      for (int i = between(0, 4); i > 0; --i) next.stop_tokens.push_back(random() % kFakeVocab);
      if (between(0, 9) == 0) next.tokens[between(0, length - 1)] = kPoison;
      expected[scheduler.add(next)] = alone(next);
    }
    if (between(0, 99) == 0 && !expected.empty()) {
      const RequestId id = between(0, static_cast<int>(expected.size()) - 1);
      scheduler.cancel(id);
      expected[id].tokens.resize(answers[id].tokens.size());
      expected[id].finish = answers[id].finish;
    }
    record(scheduler.step(), answers);
  }
  answers = finish(scheduler, answers);

  for (const auto& [id, answer] : expected) {
    EXPECT_EQ(answers[id].tokens, answer.tokens) << "request " << id;
    EXPECT_EQ(answers[id].finish, answer.finish) << "request " << id;
  }
  EXPECT_EQ(scheduler.free_pages(), backend.info().pages);
  return scheduler.preemptions();
}

TEST(Scheduler, AnyTrafficGivesEachRequestItsOwnAnswerAndReturnsEveryPage) {
  int64_t preemptions = 0;
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    preemptions += check_random_traffic(seed);
  }
  EXPECT_GT(preemptions, 100);
}

TEST(PagePool, ReusesWhatCameBackBeforeTouchingAFreshPage) {
  PagePool pool(100);
  const std::array taken{pool.take(), pool.take(), pool.take()};
  EXPECT_THAT(taken, testing::ElementsAre(0, 1, 2));
  pool.give_back(std::span(taken).first(2));
  EXPECT_THAT((std::array{pool.take(), pool.take(), pool.take()}), testing::ElementsAre(0, 1, 3));
  EXPECT_EQ(pool.free_pages(), 96);
}

}  // namespace
}  // namespace longwave::test
