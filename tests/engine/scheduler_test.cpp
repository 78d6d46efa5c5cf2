#include "engine/scheduler.hpp"
#include "engine/step_budget.hpp"

#include <gmock/gmock.h>
#include <malloc.h>

#include <random>

#include "engine/fake_requests.hpp"
#include "engine/warm_up.hpp"

namespace longwave::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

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
    EXPECT_EQ(scheduler.step().front().request, streaming);
    EXPECT_EQ(backend.steps[step].size(), 8);
  }
}

TEST(Scheduler, AStepAmongStreamsKeepsToItsBudgetOfTime) {
  const auto step_sizes = [](const StepCosts& costs, bool streamed = true) {
    constexpr int kLong = 4096;
    FakeBackend backend(8, 2048, 80, kLong, 1);
    backend.model_costs(costs);
    Scheduler scheduler(backend, kLong);
    Request answer = request(1, 5);
    answer.streamed = streamed;
    scheduler.add(answer);
    scheduler.step();
    scheduler.add(request(4000, 1));
    finish(scheduler);
    std::vector<size_t> sizes(backend.steps.size());
    std::ranges::transform(backend.steps, sizes.begin(), &std::vector<Row>::size);
    return sizes;
  };
  using testing::ElementsAre;
  EXPECT_THAT(step_sizes({}), ElementsAre(1, 2048, 1954, 1, 1));
  EXPECT_THAT(step_sizes({.row_ns = kStepBudgetNs / 1500}), ElementsAre(1, 1024, 1024, 1024, 932));
  // Later rows see more keys. Once nobody streams, the rest goes at once.
  EXPECT_THAT(step_sizes({.row_ns = kStepBudgetNs / 1500, .key_ns = {15}}),
              ElementsAre(1, 1024, 512, 512, 512, 1444));
  EXPECT_THAT(step_sizes({.row_ns = kStepBudgetNs}), ElementsAre(1, 256, 256, 256, 256, 2048, 932));
  EXPECT_EQ(step_sizes({.row_ns = kStepBudgetNs}, /*streamed=*/false), step_sizes({}));
}

TEST(StepBudget, CountsARecurrentStateAsReadAndWritten) {
  BackendInfo info;
  info.max_rows = 2048;
  info.costs = {.row_ns = kStepBudgetNs / 1500, .cache_byte_ns = 1};
  const auto prompt_rows = [&](double share_of_budget) {
    info.state_bytes = static_cast<int64_t>(share_of_budget * kStepBudgetNs);
    StepBudget budget(info);
    budget.add_decoding_row(0);
    return budget.prompt_rows();
  };
  EXPECT_EQ(prompt_rows(0), 1023);
  EXPECT_EQ(prompt_rows(0.2), 767);
}

TEST(Scheduler, DecodingRowsComeBeforeAnOlderRequestsPrompt) {
  FakeBackend backend(8, 16, 16, kContext, 1);
  Scheduler scheduler(backend, kContext);
  scheduler.add(request(40, 1));
  scheduler.add(request(1, 4));
  scheduler.step();
  ASSERT_EQ(backend.steps[0].size(), 16);
  EXPECT_EQ(backend.steps[0][0].slot, 1);
  EXPECT_EQ(backend.steps[0][1].slot, 0);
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

TEST(Scheduler, ThoseWhoWaitHoldNoRoomForTheirAnswers) {
  constexpr int kLongContext = 1 << 17;
  FakeBackend backend(2, 8, kLongContext / kPageTokens, kLongContext);
  Scheduler scheduler(backend, kLongContext);
  const auto allocated = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  const size_t before = allocated();
  for (int i = 0; i < 1000; ++i) scheduler.add(request(2, kLongContext - 2));
  EXPECT_LT(allocated() - before, 4 * sizeof(TokenId) * kLongContext);
}

TEST(Scheduler, StopTokensAreBarredUntilTheLeastLengthHasBeenSeen) {
  FakeBackend backend(8, 8, 16, kContext);
  Scheduler scheduler(backend, kContext);
  Request barred = request(3, 9);
  barred.min_length = 3 + 4;
  barred.stop_tokens = {kFakeVocab - 1};
  EXPECT_EQ(barred.penalised(3).at(0).bias, -std::numeric_limits<float>::infinity());
  const RequestId id = scheduler.add(barred);
  const RequestId other = scheduler.add(request(3, 20, 1));
  const Answers answers = finish(scheduler);
  EXPECT_EQ(answers.at(id).tokens, alone(barred).tokens);
  EXPECT_EQ(answers.at(other).tokens, alone(request(3, 20, 1)).tokens);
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

int64_t rows_read(const FakeBackend& backend) {
  int64_t rows = 0;
  for (const auto& step : backend.steps) rows += std::ssize(step);
  return rows;
}

TEST(Scheduler, ChoicesThatArriveTogetherReadTheirPromptOnce) {
  FakeBackend backend(8, 256, 16, kContext);
  Scheduler scheduler(backend, kContext, /*caches_prefixes=*/true);
  for (int i = 0; i < 5; ++i) scheduler.add(request(130, 1));
  for (const auto& [id, answer] : finish(scheduler)) {
    EXPECT_EQ(answer.tokens, alone(request(130, 1)).tokens);
    EXPECT_EQ(answer.cached_tokens, id == 0 ? 0 : 128);
  }
  EXPECT_EQ(rows_read(backend), 130 + 4 * 2);
}

TEST(Scheduler, AConversationReusesThePagesOfItsLastAnswer) {
  FakeBackend backend(8, 256, 16, kContext);
  Scheduler scheduler(backend, kContext, /*caches_prefixes=*/true);
  scheduler.add(request(10, 190));
  Request next = request(10, 200);
  const std::vector<TokenId> answer = finish(scheduler).at(0).tokens;
  next.tokens.insert(next.tokens.end(), answer.begin(), answer.end());
  scheduler.add(next);
  EXPECT_EQ(finish(scheduler).at(1).cached_tokens, 192);
}

TEST(Scheduler, ACompressedCacheReadsItsExactPagesAgain) {
  FakeBackend backend(8, 512, 16, 512);
  backend.keep_exact_pages();
  Scheduler scheduler(backend, 512, /*caches_prefixes=*/true);
  scheduler.add(request(400, 1));
  finish(scheduler);
  backend.steps.clear();
  scheduler.add(request(400, 1));
  EXPECT_EQ(finish(scheduler).at(1).cached_tokens, 256);
  ASSERT_EQ(backend.steps.size(), 2);
  EXPECT_EQ(backend.steps[0].size(), kPageTokens);
  EXPECT_EQ(backend.steps[1].front().position, 320);
  EXPECT_EQ(backend.resumptions, 1);
}

TEST(WarmUp, RunsAWholeChunkAndAFullBatchAndLeavesNothingQueued) {
  FakeBackend backend(8, 128, 16, kContext);
  warm_up(backend, kContext);
  EXPECT_EQ(backend.steps.front().size(), 128);
  EXPECT_EQ(backend.steps.back().back().slot, 7);
  EXPECT_EQ(backend.queued(), 0);
}

constexpr int kTrafficContext = 384;

/// Requests of every kind, many of which start alike.
class Traffic {
 public:
  explicit Traffic(unsigned seed) : random_(seed) {}

  int between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  bool one_in(int times) { return between(1, times) == 1; }

  Request next() {
    const int length = one_in(3) ? between(60, 66) : between(1, kTrafficContext - 1);
    Request made = request(length, between(1, kTrafficContext - length), random_());
    const int shared = one_in(2) ? length : between(0, length);
    std::ranges::copy(random_tokens(shared, kFakeVocab, between(0, 1)), made.tokens.begin());
    for (int i = between(0, 4); i > 0; --i) made.stop_tokens.push_back(between(0, kFakeVocab - 1));
    if (one_in(4)) made.penalties.frequency = 1;
    if (one_in(3)) made.top_logprobs = 0;
    if (one_in(10)) {
      made.tokens[between(0, length - 1)] = kPoison;
    } else {
      made.scores_prompt = made.top_logprobs == 0 && one_in(2);
    }
    return made;
  }

 private:
  std::mt19937 random_;
};

struct Totals {
  int64_t preemptions = 0;
  int64_t resumptions = 0;
  int64_t right_drafts = 0;
  int64_t wrong_drafts = 0;
};

/// Its context may be shorter than the target's, and its pool may run dry.
std::unique_ptr<Speculator> random_speculator(Traffic& traffic, const BackendInfo& target) {
  const int context = traffic.one_in(4) ? 200 : kTrafficContext;
  auto draft = std::make_unique<FakeBackend>(target.slots, 2 * target.slots, traffic.between(6, 18),
                                             context, target.queue_depth);
  draft->errs = [](int32_t token) { return token % 4 == 0; };
  return drafting_with(std::move(draft), context,
                       {.step_rows = std::min(target.max_rows, target.max_outputs)});
}

/// Arrivals and cancellations at random, on a device of random size.
void check_random_traffic(unsigned seed, bool speculates, Totals& totals, bool slides = false) {
  SCOPED_TRACE(testing::Message() << "seed " << seed);
  Traffic traffic(seed);
  const int slots = traffic.between(1, 8);
  const int max_rows = seed % 3 == 0 ? kTrafficContext : traffic.between(1, 12);
  FakeBackend backend(slots, max_rows, traffic.between(6, 18), kTrafficContext,
                      seed % 4 == 0 ? 1 : 3);
  if (traffic.one_in(2)) backend.limit_outputs(slots);
  if (traffic.one_in(3)) backend.keep_exact_pages();
  int64_t fewest_pages = backend.info().pages();
  if (slides) {
    const int window = traffic.between(2, 100);
    const auto pages =
        static_cast<int>(kv::most_pages(window, max_rows, backend.info().first_pages)) +
        traffic.between(0, 8);
    backend.add_window(window, pages);
    fewest_pages = std::min<int64_t>(fewest_pages, pages);
  }
  const bool caches_prefixes = !traffic.one_in(4);
  Scheduler scheduler(backend, kTrafficContext, caches_prefixes,
                      speculates ? random_speculator(traffic, backend.info()) : nullptr);

  Answers expected;
  Answers answers;
  for (int turn = 0; turn < 600; ++turn) {
    if (traffic.one_in(20)) {
      const Request next = traffic.next();
      expected[scheduler.add(next)] = alone(next);
    }
    if (traffic.one_in(100) && !expected.empty()) {
      const RequestId id = traffic.between(0, static_cast<int>(expected.size()) - 1);
      scheduler.cancel(id);
      expected[id].tokens.resize(answers[id].tokens.size());
      expected[id].logprobs.resize(answers[id].logprobs.size());
      expected[id].finish = answers[id].finish;
    }
    record(scheduler.step(), answers);
  }
  answers = finish(scheduler, answers);

  for (const auto& [id, answer] : expected) {
    EXPECT_EQ(answers[id].tokens, answer.tokens) << "request " << id;
    EXPECT_EQ(answers[id].logprobs, answer.logprobs) << "request " << id;
    EXPECT_EQ(answers[id].finish, answer.finish) << "request " << id;
  }
  EXPECT_EQ(scheduler.free_pages(), fewest_pages);
  EXPECT_EQ(scheduler.stats().held_kv_tokens, 0);
  totals.preemptions += scheduler.preemptions();
  totals.resumptions += backend.resumptions;
  const DraftStats drafts = scheduler.stats().drafts;
  totals.right_drafts += drafts.accepted_tokens;
  totals.wrong_drafts += drafts.drafted_tokens - drafts.accepted_tokens;
}

TEST(Scheduler, AnyTrafficGivesEachRequestItsOwnAnswerAndReturnsEveryPage) {
  Totals totals;
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    check_random_traffic(seed, /*speculates=*/false, totals);
  }
  EXPECT_GT(totals.preemptions, 100);
  EXPECT_GT(totals.resumptions, 500);
}

TEST(Scheduler, AWindowKeepsWhatItReadsInAnyTraffic) {
  Totals totals;
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    check_random_traffic(seed, /*speculates=*/seed % 2 == 0, totals, /*slides=*/true);
  }
  EXPECT_GT(totals.preemptions, 100);
  EXPECT_GT(totals.resumptions, 300);
}

TEST(Scheduler, SpeculationChangesNoAnswerInAnyTraffic) {
  Totals totals;
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    check_random_traffic(seed, /*speculates=*/true, totals);
  }
  EXPECT_GT(totals.preemptions, 100);
  EXPECT_GT(totals.resumptions, 500);
  EXPECT_GT(totals.right_drafts, 10'000);
  EXPECT_GT(totals.wrong_drafts, 10'000);
}

}  // namespace
}  // namespace longwave::test
