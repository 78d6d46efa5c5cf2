// What is drafted, and when: the drafters, the speculator, and their part in the scheduler.
#include <gmock/gmock.h>

#include <numeric>

#include "engine/drafts/ngram_drafter.hpp"
#include "engine/fake_requests.hpp"

namespace longwave::test {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

constexpr DraftCosts kGpuCosts{.row = 0.01F, .pause = 0.05F, .draft_step = 0.13F};
constexpr DraftCosts kCpuCosts{.row = 0.2F, .draft_step = 0.1F};
constexpr int kLongContext = 1024;

TEST(FindMatch, TakesTheLongestThenTheLatest) {
  EXPECT_THAT(find_match(std::array{1}), FieldsAre(0, 0));
  EXPECT_THAT(find_match(std::array{1, 2, 3}), FieldsAre(0, 0));
  EXPECT_THAT(find_match(std::array{1, 2, 7, 2, 8, 1, 2}), FieldsAre(2, 2));
  EXPECT_THAT(find_match(std::array{1, 2, 7, 1, 2, 8, 1, 2}), FieldsAre(2, 5));
  EXPECT_THAT(find_match(std::array{4, 4, 4}), FieldsAre(2, 2));
  EXPECT_THAT(find_match(std::vector(99, 4)), FieldsAre(Match::kLongest, 98));
}

TEST(NgramDrafter, CopiesWhatFollowedAndGoesRoundALoop) {
  const std::array tokens{9, 1, 2, 3, 1};
  NgramDrafter drafter(1);
  Draft draft{.tokens = tokens, .sampling = {}, .count = kMaxDraftTokens};
  drafter.assess(draft);
  drafter.propose({&draft, 1});
  EXPECT_THAT(draft.draft_tokens, ElementsAre(2, 3, 1, 2, 3, 1, 2));
}

TEST(NgramDrafter, LosesAndRegainsItsTrustWithNoDraftTokenMade) {
  NgramDrafter drafter(1);
  std::vector<TokenId> tokens;
  const auto chance_after = [&](std::initializer_list<TokenId> more) {
    tokens.insert(tokens.end(), more);
    Draft draft{.tokens = tokens, .sampling = {}};
    drafter.assess(draft);
    return draft.chances[0];
  };
  float chance = 0;
  for (int i = 100; i < 130; ++i) chance = chance_after({i, 1});
  EXPECT_LT(chance, 0.01);
  for (int i = 200; i < 230; ++i) chance = chance_after({2, i, 1});
  EXPECT_GT(chance, 0.9);
}

/// Each draft token for slot i is right with chance rates[i].
class SteadyDrafter final : public Drafter {
 public:
  explicit SteadyDrafter(std::vector<float> rates) : rates_(std::move(rates)) {}
  void assess(Draft& draft) override {
    float chance = 1;
    for (float& each : draft.chances) each = chance *= rates_[draft.slot];
  }
  void propose(std::span<Draft> /*drafts*/) override {}
  void forget(int /*slot*/) override {}

 private:
  std::vector<float> rates_;
};

/// Empty for a plain step.
std::vector<int> counts_for(const std::vector<float>& rates, const DraftCosts& costs,
                            int length = 1, int room = 100) {
  const std::vector<TokenId> tokens(length);
  std::vector<Draft> drafts(rates.size(), {.tokens = tokens, .sampling = {}, .room = room});
  for (int slot = 0; slot < std::ssize(drafts); ++slot) drafts[slot].slot = slot;
  if (!Speculator(std::make_unique<SteadyDrafter>(rates), costs).choose(drafts)) return {};
  std::vector<int> counts(drafts.size());
  std::ranges::transform(drafts, counts.begin(), &Draft::count);
  return counts;
}

TEST(Speculator, GivesSpareRowsToTheLikeliestDraftTokens) {
  const DraftCosts lookup{.row = 0.01F, .pause = 0.05F};
  EXPECT_THAT(counts_for({0.9F}, lookup), ElementsAre(7));
  EXPECT_THAT(counts_for({0.9F}, lookup, 1, /*room=*/2), ElementsAre(2));
  EXPECT_THAT(counts_for({0.7F, 0, 0.9F}, lookup), ElementsAre(1, 0, 4));
  EXPECT_THAT(counts_for(std::vector(8, 0.9F), lookup), ElementsAre());
}

TEST(Speculator, MakesNoDraftTokenThatCostsMoreThanItSaves) {
  EXPECT_THAT(counts_for({0.1F}, {.row = 0.2F}), ElementsAre());
  EXPECT_THAT(counts_for({0.5F}, {.row = 0.2F}), ElementsAre(2));
  EXPECT_THAT(counts_for({0.5F}, {.row = 0.2F, .draft_step = 0.5F}), ElementsAre());
  EXPECT_THAT(counts_for({0.04F}, {.row = 0.01F}), ElementsAre(1));
  EXPECT_THAT(counts_for({0.04F}, {.row = 0.01F, .pause = 0.05F}), ElementsAre());
  EXPECT_THAT(counts_for({0.3F}, {.cached_token = 1e-4F}, 100), ElementsAre(3));
  EXPECT_THAT(counts_for({0.3F}, {.cached_token = 1e-4F}, 10'000), ElementsAre());
  EXPECT_THAT(counts_for(std::vector(32, 0.8F), {.step_rows = 128, .row = 0.2F}), ElementsAre());
}

TEST(DraftCosts, KeepAGpuInItsNarrowKernel) {
  BackendInfo info;
  info.kv_groups.emplace_back();
  info.weight_bytes_per_step = 1;
  info.max_rows = 128;
  EXPECT_EQ(draft_costs(info).step_rows, 128);
  info.same_bits_rows = 8;
  EXPECT_EQ(draft_costs(info).step_rows, 8);
  info.max_rows = 3;
  EXPECT_EQ(draft_costs(info).step_rows, 3);
}

TEST(DraftCosts, CountTheExpertsAndTheStateOfARowOnAGpu) {
  BackendInfo info;
  info.kv_groups.emplace_back();
  info.queue_depth = 3;
  info.weight_bytes_per_step = 1000;
  const float dense = draft_costs(info).row;
  info.experts_per_token = 8;
  info.expert_bytes = 50;
  info.state_bytes = 20;
  EXPECT_FLOAT_EQ(draft_costs(info).row, dense + 0.42F);
}

/// A target and a draft model that hash alike.
struct Pair {
  explicit Pair(const DraftCosts& costs, int queue_depth = 3, bool caches_prefixes = false)
      : target(4, 64, 32, kLongContext, queue_depth),
        owned(std::make_unique<FakeBackend>(4, 64, 32, kLongContext, queue_depth)),
        draft(*owned),
        scheduler(target, kLongContext, caches_prefixes,
                  drafting_with(std::move(owned), kLongContext, costs)) {}

  FakeBackend target;
  std::unique_ptr<FakeBackend> owned;
  FakeBackend& draft;
  Scheduler scheduler;
};

TEST(Drafts, ThatAreRightGiveEightTokensAStepUpToTheLast) {
  Pair pair({});
  pair.scheduler.add(request(100, 1 + 8 + 8 + 3));
  for (const size_t tokens : {1, 8, 8, 3}) {
    std::span<const TokenEvent> events;
    while (events.empty()) events = pair.scheduler.step();
    EXPECT_EQ(events.size(), tokens);
    if (tokens == 8) {
      EXPECT_EQ(pair.target.queued(), 1) << "the device waits for the caller";
    }
  }
  EXPECT_TRUE(pair.scheduler.idle());
  EXPECT_THAT(pair.scheduler.stats().drafts, FieldsAre(3, 16, 16));
}

TEST(Drafts, KeepToOneSideOfMinTokens) {
  Pair pair({});
  Request barred = request(10, 30);
  barred.min_length = 10 + 12;
  pair.scheduler.add(barred);
  finish(pair.scheduler);
  for (const std::vector<Row>& rows : pair.target.steps) {
    // A row draws the token after its own.
    EXPECT_EQ(rows.front().position + 1 < barred.min_length,
              rows.back().position + 1 < barred.min_length);
  }
  EXPECT_GT(pair.scheduler.stats().drafts.drafted_tokens, 7);
}

TEST(Drafts, AModelThatRolledBackDraftTokensAsIfItHadNeverErred) {
  Pair pair({});
  const auto errs = [](int32_t token) { return token % 5 == 0; };
  pair.draft.errs = errs;
  pair.scheduler.add(request(100, 600));
  const std::vector<TokenId> answer = alone(request(100, 600)).tokens;
  for (size_t seen = 0; !pair.scheduler.idle();) {
    const size_t tokens = pair.scheduler.step().size();
    seen += tokens;
    if (seen <= 1 || seen == answer.size()) continue;
    EXPECT_TRUE(tokens == 8 || errs(answer[seen - 1])) << seen;
  }
}

TEST(Drafts, PagesFilledByDraftTokensAreCachedToo) {
  Pair pair({}, 3, /*caches_prefixes=*/true);
  pair.scheduler.add(request(10, 183));
  Request next = request(10, 200);
  const std::vector<TokenId> answer = finish(pair.scheduler).at(0).tokens;
  next.tokens.insert(next.tokens.end(), answer.begin(), answer.end());
  pair.scheduler.add(next);
  EXPECT_EQ(finish(pair.scheduler).at(1).cached_tokens, 192);
}

/// The steps after which a GPU had nothing left in its queue, or only a step with draft tokens.
int pauses(Scheduler& scheduler, const FakeBackend& backend) {
  int count = 0;
  for (scheduler.step(); !scheduler.idle(); scheduler.step()) count += backend.queued() < 2;
  return count;
}

TEST(BackingOff, LeavesAGpuItsQueueWhenLookupsMiss) {
  FakeBackend backend(4, 64, 32, kLongContext);
  Scheduler scheduler(backend, kLongContext, false,
                      std::make_unique<Speculator>(std::make_unique<NgramDrafter>(4),
                                                   DraftCosts{.row = 0.01F, .pause = 0.05F}));
  scheduler.add(request(20, 1000));
  EXPECT_LT(pauses(scheduler, backend), 50);
}

/// By the costs, as a share of plain decoding's time.
double slowdown(const Pair& pair, const DraftCosts& costs, int prompt_length, int new_tokens) {
  const auto time = [&](const FakeBackend& backend) {
    return std::accumulate(backend.steps.begin(), backend.steps.end(), 0.0,
                           [&](double sum, const std::vector<Row>& rows) {
                             return sum + 1 + costs.row * static_cast<double>(rows.size());
                           });
  };
  const double plain = new_tokens + costs.row * static_cast<float>(prompt_length + new_tokens - 1);
  const double paused = costs.pause * static_cast<float>(pair.scheduler.stats().drafts.count);
  return (time(pair.target) + paused + costs.draft_step * time(pair.draft)) / plain - 1;
}

TEST(BackingOff, LimitsWhatAModelThatIsAlwaysWrongCosts) {
  for (const auto& [costs, queue_depth] : {std::pair{kGpuCosts, 3}, {kCpuCosts, 1}}) {
    Pair pair(costs, queue_depth);
    pair.draft.errs = [](int32_t /*token*/) { return true; };
    pair.scheduler.add(request(20, 1000));
    finish(pair.scheduler);
    EXPECT_GT(pair.scheduler.stats().drafts.count, 0);
    EXPECT_LT(slowdown(pair, costs, 20, 1000), 0.03) << queue_depth;
  }
}

TEST(BackingOff, EndsWhenTheModelIsRightAgain) {
  Pair pair(kGpuCosts);
  pair.draft.errs = [](int32_t /*token*/) { return true; };
  pair.scheduler.add(request(20, 1000));
  for (int step = 0; step < 300; ++step) pair.scheduler.step();
  pair.draft.errs = nullptr;
  finish(pair.scheduler);
  EXPECT_GT(pair.scheduler.stats().drafts.accepted_tokens, 400);
}

TEST(BackingOff, AModelReadsNoLongPromptForAShortAnswer) {
  Pair pair(kCpuCosts, 1);
  pair.scheduler.add(request(1000, 10));
  finish(pair.scheduler);
  EXPECT_TRUE(pair.draft.steps.empty());
}

}  // namespace
}  // namespace longwave::test
