#include <gmock/gmock.h>

#include <atomic>
#include <random>
#include <thread>

#include "engine/fake_requests.hpp"
#include "engine/scheduler.hpp"

namespace longwave::test {
namespace {

/// Allows a third of the tokens, chosen by all those before, so a stale mask changes the answer.
class Thirds final : public Constraint {
 public:
  /// Called before each mask, with the answer's length.
  using Hook = std::function<void(int)>;
  explicit Thirds(Hook hook = [](int) {}) : hook_(std::move(hook)) {}

  [[nodiscard]] std::unique_ptr<Matcher> start() const override {
    return std::make_unique<Follower>(hook_);
  }

 private:
  class Follower final : public Matcher {
   public:
    explicit Follower(Hook hook) : hook_(std::move(hook)) {}
    void fill_mask(std::span<uint32_t> mask) override {
      hook_(length_);
      std::ranges::fill(mask, 0);
      for (int token = sum_ % 3; token < kFakeVocab; token += 3)
        mask[token / 32] |= 1U << token % 32;
    }
    void advance(TokenId token) override {
      sum_ += token / 3 + 1;
      ++length_;
    }

   private:
    Hook hook_;
    int sum_ = 0;
    int length_ = 0;
  };

  Hook hook_;
};

Request constrained(Request request, Thirds::Hook hook = [](int) {}) {
  request.constraint = std::make_shared<Thirds>(std::move(hook));
  request.mask_words = mask_words(kFakeVocab);
  return request;
}

std::vector<TokenId> expected_tokens(Request request) {
  if (!request.constraint) return alone(request).tokens;
  const auto matcher = Thirds().start();
  std::vector<uint32_t> mask(request.mask_words);
  std::vector<TokenId> answer;
  while (std::ssize(request.tokens) < request.max_length) {
    matcher->fill_mask(mask);
    const uint64_t seed = request.sampling.seed + (request.penalises() ? answer.size() : 0);
    answer.push_back(fake_masked(fake_next_token(request.tokens, seed), mask));
    request.tokens.push_back(answer.back());
    matcher->advance(answer.back());
  }
  return answer;
}

TEST(MaskPatience, FollowsTheDecodeStepsAndNeverFeedsOnItself) {
  using std::chrono::milliseconds;
  MaskPatience patience;
  for (const int idle_ms : {8, 8, 48}) patience.note_step(milliseconds(idle_ms));
  EXPECT_EQ(patience.limit(), milliseconds(7));
  // A device that is never busy, and masks that are always late.
  for (int step = 0; step < 12; ++step) patience.note_step(patience.limit());
  EXPECT_EQ(patience.limit(), MaskPatience::kLeast);
}

TEST(Constraint, ALateMaskHoldsUpNobodyElse) {
  for (const int depth : {1, 3}) {
    FakeBackend backend(8, 8, 16, kContext, depth);
    Scheduler scheduler(backend, kContext);
    std::atomic<bool> released{false};
    const Request stuck = constrained(request(3, 6), [&](int length) {
      if (length == 2) released.wait(false);
    });
    const RequestId stuck_id = scheduler.add(stuck);
    Answers answers;
    while (answers[stuck_id].tokens.size() < 2) record(scheduler.step(), answers);

    for (const Request& other : {request(4, 30, 1), constrained(request(4, 30, 2))}) {
      const RequestId id = scheduler.add(other);
      while (answers[id].finish == FinishReason::kNone) record(scheduler.step(), answers);
      EXPECT_EQ(answers[id].tokens, expected_tokens(other));
    }
    EXPECT_EQ(answers[stuck_id].tokens.size(), 2);
    released = true;
    released.notify_all();
    while (!scheduler.idle()) record(scheduler.step(), answers);
    EXPECT_EQ(answers[stuck_id].tokens, expected_tokens(stuck));
  }
}

TEST(Constraint, OneThatFailsEndsItsOwnRequestAlone) {
  FakeBackend backend(8, 8, 16, kContext);
  Scheduler scheduler(backend, kContext);
  const RequestId broken = scheduler.add(constrained(request(3, 9), [](int length) {
    if (length == 4) throw std::runtime_error("too complex");
  }));
  const RequestId other = scheduler.add(request(3, 20, 1));
  const Answers answers = finish(scheduler);
  EXPECT_EQ(answers.at(broken).finish, FinishReason::kError);
  EXPECT_EQ(answers.at(broken).tokens.size(), 4);
  EXPECT_EQ(answers.at(other).tokens, alone(request(3, 20, 1)).tokens);
}

/// Knows the answer, but for each fifth token.
class Prompter final : public Drafter {
 public:
  explicit Prompter(const Request& request)
      : prompt_length_(request.tokens.size()), answer_(expected_tokens(request)) {}

  void assess(Draft& draft) override { draft.chances.fill(1); }
  void propose(std::span<Draft> drafts) override {
    for (int i = 0; i < drafts[0].count; ++i) {
      const size_t at = drafts[0].tokens.size() - prompt_length_ + i;
      drafts[0].draft_tokens[i] = answer_.at(at) ^ static_cast<TokenId>(at % 5 == 0);
    }
  }
  void forget(int /*slot*/) override {}

 private:
  size_t prompt_length_;
  std::vector<TokenId> answer_;
};

TEST(Constraint, TakesDraftTokensWithOrWithoutPenaltiesHoweverLateItsMasks) {
  for (unsigned choice = 0; choice < 8; ++choice) {
    FakeBackend backend(4, 16, 16, kContext, (choice & 1) == 0 ? 1 : 3);
    Request each = constrained(request(3, 100, choice), [&](int length) {
      if ((choice & 2) != 0 && length % 17 == 0)
        std::this_thread::sleep_for(3 * MaskPatience::kLeast);
    });
    each.penalties.frequency = (choice & 4) == 0 ? 0 : 1;
    Scheduler scheduler(
        backend, kContext, false,
        std::make_unique<Speculator>(std::make_unique<Prompter>(each), DraftCosts{}));
    scheduler.add(each);
    EXPECT_EQ(finish(scheduler).at(0).tokens, expected_tokens(each)) << choice;
    EXPECT_GT(scheduler.stats().drafts.accepted_tokens, 10) << choice;
  }
}

TEST(Constraint, AnyTrafficGivesEachRequestItsOwnAnswer) {
  int taken_back = 0;
  int64_t preemptions = 0;
  int64_t drafts = 0;
  for (unsigned seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    // With room for one context, pre-emption does not depend on which masks come late.
    FakeBackend backend(4, 16, seed < 9 ? 4 : 6, kContext, seed % 2 == 0 ? 1 : 3);
    auto draft = std::make_unique<FakeBackend>(4, 16, 16, kContext);
    Scheduler scheduler(backend, kContext, true,
                        seed % 3 == 0 ? drafting_with(std::move(draft), kContext) : nullptr);
    std::map<RequestId, Request> sent;
    Answers answers;
    for (unsigned i = 0; i < 8; ++i) {
      Request each =
          request(1 + static_cast<int>(random() % 70), 1 + static_cast<int>(random() % 90), i);
      if (random() % 3 == 0) each.penalties.frequency = 1;
      const int slow = static_cast<int>(random() % 30);
      const auto dawdle = [slow](int length) {
        if (length % 30 == slow) std::this_thread::sleep_for(3 * MaskPatience::kLeast);
      };
      if (random() % 4 != 0) each = constrained(each, dawdle);
      const RequestId id = scheduler.add(each);
      sent[id] = each;
      for (unsigned steps = random() % 9; steps > 0; --steps) record(scheduler.step(), answers);
      if (random() % 6 != 0) continue;
      scheduler.cancel(id);
      sent.erase(id);
    }
    while (!scheduler.idle()) record(scheduler.step(), answers);
    for (const auto& [id, each] : sent)
      EXPECT_EQ(answers[id].tokens, expected_tokens(each)) << seed;
    EXPECT_EQ(scheduler.stats().held_kv_tokens, 0);
    taken_back += backend.rows_taken_back;
    preemptions += scheduler.stats().preemptions;
    drafts += scheduler.stats().drafts.count;
  }
  EXPECT_GT(taken_back, 0);
  EXPECT_GT(preemptions, 0);
  EXPECT_GT(drafts, 0);
}

}  // namespace
}  // namespace longwave::test
