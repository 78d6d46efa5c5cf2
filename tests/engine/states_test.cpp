// Recurrent state under every feature of the scheduler. Each answer must have the bits that its
// request gets alone, from a model whose states last for hundreds of tokens.
#include <gmock/gmock.h>

#include <random>
#include <thread>

#include "devices/cpu/cpu.hpp"
#include "devices/small_model.hpp"
#include "engine/drafts/model_drafter.hpp"

namespace longwave::test {
namespace {

constexpr int kStatesVocab = 83;
using Tokens = std::vector<TokenId>;

const Model& recurrent_model() {
  static const Model model = load_model(checkpoint_path("recurrent/qwen3_5"));
  return model;
}

Tokens text(int length, unsigned seed) { return random_tokens(length, kStatesVocab, seed); }

Tokens operator+(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Request request_for(const Tokens& prompt, int new_tokens, uint64_t seed = 0) {
  return {.tokens = prompt,
          .sampling = {.temperature = 1, .seed = seed},
          .stop_tokens = {},
          .max_length = static_cast<int>(prompt.size()) + new_tokens,
          .top_logprobs = 0};
}

/// The CPU's back end with fewer states, and with steps queued ahead as on a GPU. It fails a step
/// in which one sequence writes a state that another uses, since only timing would show that.
class WatchedBackend final : public Backend {
 public:
  WatchedBackend(const BackendOptions& options, int states, int queue_depth)
      : cpu_(cpu::make_backend(recurrent_model(), options)), info_(cpu_->info()) {
    if (states > 0) info_.states = states;
    info_.queue_depth = queue_depth;
  }

  [[nodiscard]] const BackendInfo& info() const override { return info_; }
  void map_pages(int group, int slot, int first, std::span<const int32_t> pages) override {
    cpu_->map_pages(group, slot, first, pages);
  }
  void resume(int slot, int position) override { cpu_->resume(slot, position); }
  void set_penalised(int slot, std::span<const PenalisedToken> penalised) override {
    cpu_->set_penalised(slot, penalised);
  }

  void submit(std::span<const Row> rows, std::span<const Output> outputs) override {
    std::map<int32_t, int> writers;
    for (const Row& row : rows) {
      if (row.to_state == kNoState) continue;
      ASSERT_LT(row.to_state, info_.states);
      ASSERT_TRUE(writers.emplace(row.to_state, row.slot).second);
    }
    for (size_t i = 0; i < rows.size(); ++i) {
      if (rows[i].position == 0 || (i > 0 && rows[i - 1].slot == rows[i].slot)) continue;
      const auto writer = writers.find(rows[i].from_state);
      ASSERT_TRUE(writer == writers.end() || writer->second == rows[i].slot);
    }
    rows_read += std::ssize(rows);
    cpu_->submit(rows, outputs);
    keep_results(queued_.emplace_back());
  }

  void draw_masked(std::span<const int32_t> outputs, std::span<const uint32_t> masks) override {
    cpu_->draw_masked(outputs, masks);
    keep_results(queued_.back() = {});
  }

  std::span<const int32_t> collect() override {
    collected_ = std::move(queued_.front());
    queued_.erase(queued_.begin());
    return collected_.tokens;
  }

  [[nodiscard]] const Logprobs& logprobs(int output) const override {
    return collected_.logprobs[output];
  }
  void read_logits(std::span<float> logits) override { cpu_->read_logits(logits); }
  std::vector<float> survey_keys(const std::function<void()>& fill_page) override {
    return cpu_->survey_keys(fill_page);
  }
  void set_key_means(std::span<const float> means) override { cpu_->set_key_means(means); }

  int64_t rows_read = 0;

 private:
  struct Results {
    Tokens tokens;
    std::vector<Logprobs> logprobs;
  };

  void keep_results(Results& results) {
    for (const int32_t token : cpu_->collect()) {
      results.logprobs.push_back(cpu_->logprobs(static_cast<int>(results.tokens.size())));
      results.tokens.push_back(token);
    }
  }

  std::unique_ptr<Backend> cpu_;
  BackendInfo info_;
  std::vector<Results> queued_;
  Results collected_;
};

Answer by_itself(const Request& request, const kv::Scheme& scheme = {}) {
  BackendOptions options = rig_options(1);
  options.kv = scheme;
  Rig rig(cpu::make_backend(recurrent_model(), options));
  rig.scheduler.add(request);
  return finish(rig.scheduler).at(0);
}

void expect_as_alone(const Answer& answer, const Request& request, const kv::Scheme& scheme = {}) {
  const Answer expected = by_itself(request, scheme);
  EXPECT_EQ(answer.tokens, expected.tokens);
  EXPECT_EQ(answer.logprobs, expected.logprobs);
}

BackendOptions with_pages(int pages, int slots = 4) {
  BackendOptions options = rig_options(1);
  options.wanted_pages = options.needed_pages = pages;
  options.slots = slots;
  return options;
}

/// By the depth of the queue.
class SavedStates : public testing::TestWithParam<int> {
 protected:
  /// Runs them together, and returns the last one's answer.
  Answer ask(const std::vector<Request>& requests) {
    std::vector<RequestId> ids(requests.size());
    for (size_t i = 0; i < ids.size(); ++i) ids[i] = scheduler_.add(requests[i]);
    const Answers answers = finish(scheduler_);
    for (size_t i = 0; i < ids.size(); ++i) expect_as_alone(answers.at(ids[i]), requests[i]);
    return answers.at(ids.back());
  }

  int cached_pages(const Tokens& prompt) {
    return ask({request_for(prompt, 3)}).cached_tokens / kPageTokens;
  }

  [[nodiscard]] int64_t rows_read() const { return backend_.rows_read; }
  Scheduler& scheduler() { return scheduler_; }

 private:
  WatchedBackend backend_{with_pages(200), 0, GetParam()};
  Scheduler scheduler_{backend_, kRigContext, true};
};
INSTANTIATE_TEST_SUITE_P(Queues, SavedStates, testing::Values(1, 3));

TEST_P(SavedStates, TheNextTurnResumesAfterTheAnswer) {
  const Tokens prompt = text(150, 1);
  const Tokens answer = ask({request_for(prompt, 130)}).tokens;
  EXPECT_EQ(cached_pages(prompt + answer + text(90, 2)), 4);
}

TEST_P(SavedStates, OrAfterThePromptIfTheHistoryLeavesOutTheThought) {
  for (const int length : {5 * kPageTokens + 30, 5 * kPageTokens + 1, 5 * kPageTokens}) {
    Tokens prompt = text(length, length);
    ask({request_for(prompt, 130)});
    prompt.resize(length - 2);
    EXPECT_EQ(cached_pages(prompt + text(90, 2)), (length - 2) / kPageTokens);
  }
}

TEST_P(SavedStates, ASharedSystemPromptHitsInPartAndThenInWhole) {
  const Tokens system = text(7 * kPageTokens + 9, 1);
  EXPECT_EQ(cached_pages(system + text(3 * kPageTokens, 2)), 0);
  EXPECT_EQ(cached_pages(system + text(20, 3)), 6);
  EXPECT_EQ(cached_pages(system + text(200, 4)), 7);
}

TEST_P(SavedStates, RequestsThatArriveTogetherReadTheirSharedPagesTwiceAtMost) {
  const Tokens system = text(7 * kPageTokens, 1);
  std::vector<Request> requests;
  for (const int seed : {2, 3, 4, 5}) requests.push_back(request_for(system + text(200, seed), 1));
  ask(requests);
  EXPECT_EQ(rows_read(), 8 * kPageTokens + 4 * 200);
}

TEST_P(SavedStates, ChoicesReadTheirPromptOnce) {
  const Tokens prompt = text(5 * kPageTokens + 7, 1);
  ask({request_for(prompt, 20, 1), request_for(prompt, 20, 2), request_for(prompt, 20, 3)});
  EXPECT_EQ(rows_read(), 5 * kPageTokens + 3 * (7 + 19));
}

TEST_P(SavedStates, ASaltKeepsThemApart) {
  Request request = request_for(text(150, 1), 3);
  ask({request});
  request.cache_salt = 1;
  EXPECT_EQ(ask({request}).cached_tokens, 0);
}

TEST_P(SavedStates, ReadingLogitsSpoilsNone) {
  const Tokens prompt = text(150, 1);
  cached_pages(prompt);
  std::vector<float> logits(size_t{200} * kStatesVocab);
  scheduler().score(text(200, 2), 50, logits);
  EXPECT_EQ(cached_pages(prompt), 2);
}

/// Allows the even tokens, and is now and then slow to say so.
class SlowEvens final : public Constraint {
 public:
  [[nodiscard]] std::unique_ptr<Matcher> start() const override {
    return std::make_unique<Follower>();
  }

 private:
  class Follower final : public Matcher {
   public:
    void fill_mask(std::span<uint32_t> mask) override {
      if (++masks_ % 5 == 0) std::this_thread::sleep_for(4 * MaskPatience::kLeast);
      std::ranges::fill(mask, 0x55555555U);
    }
    void advance(TokenId /*token*/) override {}

   private:
    int masks_ = 0;
  };
};

TEST_P(SavedStates, ALateMaskFeedsNoRowTwice) {
  Request request = request_for(text(10, 1), 30);
  request.constraint = std::make_shared<SlowEvens>();
  request.mask_words = mask_words(kStatesVocab);
  ask({request, request_for(text(10, 2), 30)});
  EXPECT_EQ(rows_read(), 2 * (10 + 29));
}

/// Knows every answer, by its request's seed, and spoils one token of most drafts.
class KnowingDrafter final : public Drafter {
 public:
  explicit KnowingDrafter(std::vector<Tokens> sequences) : sequences_(std::move(sequences)) {}
  void assess(Draft& draft) override { draft.chances.fill(1); }
  void propose(std::span<Draft> drafts) override {
    for (Draft& draft : drafts) {
      std::copy_n(&sequences_[draft.sampling.seed][draft.tokens.size()], draft.count,
                  draft.draft_tokens.begin());
      const size_t spoilt = made_++ % (kMaxDraftTokens + 2);
      if (spoilt < kMaxDraftTokens) draft.draft_tokens[spoilt] /= 2;
    }
  }
  void forget(int /*slot*/) override {}

 private:
  std::vector<Tokens> sequences_;
  size_t made_ = 0;
};

/// They branch from one another's prompts and answers.
std::vector<Request> related_requests(std::vector<Tokens>& sequences,
                                      std::vector<Answer>& answers) {
  std::mt19937 random(1);
  std::vector<Request> requests;
  for (unsigned i = 0; i < 24; ++i) {
    Tokens prompt = i % 6 == 0 ? Tokens{} : sequences[random() % i];
    prompt.resize(std::min<size_t>(prompt.size(), random() % 400));
    requests.push_back(request_for(prompt + text(1 + random() % 120, i), 1 + random() % 250, i));
    answers.push_back(by_itself(requests.back()));
    sequences.push_back(requests.back().tokens + answers.back().tokens);
  }
  return requests;
}

TEST_P(SavedStates, SurvivePreemptionCancellationAndDraftsInAPoolOfAnySize) {
  std::vector<Tokens> sequences;
  std::vector<Answer> expected;
  const std::vector<Request> requests = related_requests(sequences, expected);
  for (const int states : {4, 5, 9, 28}) {
    SCOPED_TRACE(states);
    WatchedBackend backend(with_pages(13), states, GetParam());
    Scheduler crowded(backend, 13 * kPageTokens, true,
                      std::make_unique<Speculator>(std::make_unique<KnowingDrafter>(sequences),
                                                   DraftCosts{.step_rows = 16}));
    for (const Request& request : requests) crowded.add(request);
    Answers answers;
    for (int step = 0; !crowded.idle(); ++step) {
      record(crowded.step(), answers);
      if (step % 70 == 69) crowded.cancel(answers.rbegin()->first);
    }
    int cached_tokens = 0;
    for (const auto& [id, answer] : answers) {
      const auto& logprobs = expected[id].logprobs;
      EXPECT_THAT(answer.logprobs,
                  testing::ElementsAreArray(logprobs.data(), answer.tokens.size()));
      cached_tokens += answer.cached_tokens;
    }
    EXPECT_EQ(answers.size(), requests.size());
    const DraftStats drafts = crowded.stats().drafts;
    EXPECT_GT(drafts.accepted_tokens, 0);
    EXPECT_GT(drafts.drafted_tokens, drafts.accepted_tokens);
    EXPECT_GT(crowded.preemptions(), 0);
    EXPECT_TRUE(states < 9 || cached_tokens > 0);

    // No state has leaked, so every slot can still run.
    for (int i = 0; i < 4; ++i)
      crowded.add({.tokens = {1}, .sampling = {}, .stop_tokens = {}, .max_length = 2});
    size_t most = 0;
    while (!crowded.idle()) most = std::max(most, crowded.step().size());
    EXPECT_EQ(most, 4);
  }
}

// Its first page is read again, from no state, before it resumes. With no recent pages, resuming
// changes no bit.
TEST(States, ResumeOnACompressedCache) {
  BackendOptions options = with_pages(40);
  options.kv = {{{kv::Type::kTurbo4, kv::Type::kTurbo3}}, /*first_pages=*/1, /*recent_pages=*/0};
  WatchedBackend backend(options, 0, 1);
  Scheduler scheduler(backend, kRigContext, true);
  const Request request = request_for(text(4 * kPageTokens + 5, 1), 10);
  for (const int cached_pages : {0, 3}) {
    const RequestId id = scheduler.add(request);
    const Answer answer = finish(scheduler).at(id);
    expect_as_alone(answer, request, options.kv);
    EXPECT_EQ(answer.cached_tokens, cached_pages * kPageTokens);
  }
}

// Drafting for itself, a model is wrong only where its state is.
TEST(States, OfADraftModelGoBackPastItsWrongTokens) {
  /// Has the target reject some right tokens.
  class Spoiler final : public Drafter {
   public:
    explicit Spoiler(std::unique_ptr<Drafter> own, Tokens sequence)
        : own_(std::move(own)), sequence_(std::move(sequence)) {}
    void assess(Draft& draft) override {
      own_->assess(draft);
      draft.chances.fill(1);
    }
    void propose(std::span<Draft> drafts) override {
      Draft& draft = drafts[0];
      // Every other draft is drawn with the wrong seed.
      const bool misled = made_++ % 2 == 0;
      draft.sampling.seed += misled ? 1 : 0;
      own_->propose(drafts);
      if (misled) return;
      EXPECT_THAT(std::span(draft.draft_tokens).first(draft.count),
                  testing::ElementsAreArray(&sequence_[draft.tokens.size()], draft.count));
    }
    void forget(int slot) override { own_->forget(slot); }

   private:
    std::unique_ptr<Drafter> own_;
    Tokens sequence_;
    int made_ = 0;
  };

  const Request request = request_for(text(140, 1), 200);
  BackendOptions options = rig_options(1);
  const auto target = cpu::make_backend(recurrent_model(), options);
  options.states_per_slot = ModelDrafter::kStatesPerSlot;
  options.spare_states = false;
  auto drafter = std::make_unique<ModelDrafter>(cpu::make_backend(recurrent_model(), options),
                                                ModelDrafter::Limits{8, kRigContext, kStatesVocab},
                                                DraftCosts{});
  auto spoiler =
      std::make_unique<Spoiler>(std::move(drafter), request.tokens + by_itself(request).tokens);
  Scheduler scheduler(*target, kRigContext, false,
                      std::make_unique<Speculator>(std::move(spoiler), DraftCosts{}));
  scheduler.add(request);
  expect_as_alone(finish(scheduler).at(0), request);
  const DraftStats drafts = scheduler.stats().drafts;
  EXPECT_GT(drafts.accepted_tokens, 100);
  EXPECT_GT(drafts.drafted_tokens - drafts.accepted_tokens, 50);
}

}  // namespace
}  // namespace longwave::test
