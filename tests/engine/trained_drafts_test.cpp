// EAGLE-3, DFlash, DSpark and MTP: their makers' logits, and the target's own answers.
#include <gmock/gmock.h>

#include <cmath>
#include <filesystem>
#include <fstream>

#include "checkpoint/json.hpp"
#include "devices/cpu/cpu.hpp"
#include "devices/small_model.hpp"
#include "engine/drafts/speculation.hpp"
#include "engine/drafts/trained_drafter.hpp"

namespace longwave::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int kVocab = 83;

bool is_mtp(const std::string& name) { return name.starts_with("mtp"); }
std::string path_of(const std::string& name) { return checkpoint_path("drafts/" + name); }
std::string target_of(const std::string& name) { return path_of(is_mtp(name) ? name : "target"); }

/// Keeps the logits of every output.
class Recorder final : public DraftRunner {
 public:
  explicit Recorder(Backend& backend) : runner_(dynamic_cast<DraftRunner&>(backend)) {}

  std::span<const int32_t> run_draft(const DraftStep& step) override {
    const std::span<const int32_t> tokens = runner_.run_draft(step);
    logits.resize(logits.size() + tokens.size() * kVocab);
    read_draft_logits(step.pass, std::span(logits).last(tokens.size() * kVocab));
    return tokens;
  }
  void read_draft_logits(DraftPass pass, std::span<float> out) override {
    runner_.read_draft_logits(pass, out);
  }
  [[nodiscard]] int64_t draft_bytes(DraftPass pass) const override {
    return runner_.draft_bytes(pass);
  }

  std::vector<float> logits;

 private:
  DraftRunner& runner_;
};

struct Round {
  std::vector<TokenId> tokens;
  Sampling sampling;
  std::array<TokenId, kMaxDraftTokens> draft_tokens;
};

struct Log {
  std::vector<Round> rounds;
  size_t least_length = 0;  ///< Of a sequence that drafts.
};

/// Drafts all that it may, and notes each whole round. Seeded drafts are seldom right, so it puts
/// some tokens of any answer that it knows in the place of theirs.
class Steered final : public Drafter {
 public:
  Steered(std::unique_ptr<Drafter> own, std::vector<std::vector<TokenId>> sequences, Log& log)
      : own_(std::move(own)), sequences_(std::move(sequences)), log_(log) {}

  [[nodiscard]] bool reads_steps() const override { return own_->reads_steps(); }
  void read_step(std::span<const Row> rows, std::span<const TokenId> next_tokens) override {
    own_->read_step(rows, next_tokens);
  }
  [[nodiscard]] int rows_ahead() const override { return own_->rows_ahead(); }
  void forget(int slot) override { own_->forget(slot); }

  void assess(Draft& draft) override {
    own_->assess(draft);
    for (float& chance : draft.chances)
      chance = chance > 0 && draft.tokens.size() >= log_.least_length ? 1 : 0;
  }

  void propose(std::span<Draft> drafts) override {
    own_->propose(drafts);
    for (Draft& draft : drafts) {
      if (draft.count < kMaxDraftTokens) continue;
      log_.rounds.push_back(
          {{draft.tokens.begin(), draft.tokens.end()}, draft.sampling, draft.draft_tokens});
      for (const std::vector<TokenId>& known : sequences_) {
        if (known.size() < draft.tokens.size() + kMaxDraftTokens ||
            !std::ranges::equal(draft.tokens, std::span(known).first(draft.tokens.size())))
          continue;
        std::copy_n(&known[draft.tokens.size()], log_.rounds.size() % (kMaxDraftTokens + 1),
                    draft.draft_tokens.begin());
      }
    }
  }

 private:
  std::unique_ptr<Drafter> own_;
  std::vector<std::vector<TokenId>> sequences_;
  Log& log_;
};

Request continuation(std::vector<TokenId> prompt, int new_tokens, const Sampling& sampling = {}) {
  const int length = static_cast<int>(prompt.size()) + new_tokens;
  return {.tokens = std::move(prompt),
          .sampling = sampling,
          .stop_tokens = {},
          .max_length = length,
          .top_logprobs = 2};
}

class TrainedDrafts : public testing::TestWithParam<std::string> {
 protected:
  static constexpr int kContext = 256;

  TrainedDrafts()
      : target_(load_model(target_of(GetParam()))),
        draft_(is_mtp(GetParam()) ? load_mtp(target_of(GetParam()), target_, {})
                                  : load_trained_draft(path_of(GetParam()), target_, {})) {
    options_.slots = 3;
    options_.states_per_slot = kMaxDraftTokens + 1;
  }

  BackendOptions& options() { return options_; }
  [[nodiscard]] std::vector<Round> rounds() const { return log_.rounds; }
  [[nodiscard]] const std::vector<float>& draft_logits() const { return recorder_->logits; }

  Scheduler& drafting(std::vector<std::vector<TokenId>> sequences = {}) {
    BackendOptions with_draft = options_;
    with_draft.draft = &draft_;
    backend_ = cpu::make_backend(target_, with_draft);
    recorder_ = std::make_unique<Recorder>(*backend_);
    const DraftCosts free{.step_rows = backend_->info().max_rows};
    auto own = std::make_unique<TrainedDrafter>(*recorder_, backend_->info(), draft_.block, free);
    auto steered = std::make_unique<Steered>(std::move(own), std::move(sequences), log_);
    return scheduler_.emplace(*backend_, kContext, /*caches_prefixes=*/true,
                              std::make_unique<Speculator>(std::move(steered), free));
  }

  Answers plain_answers(std::span<const Request> requests) {
    const auto backend = cpu::make_backend(target_, options_);
    Scheduler plain(*backend, kContext);
    for (const Request& request : requests) plain.add(request);
    return finish(plain);
  }

  /// The first round after a prompt, with nothing in the prefix cache.
  std::array<TokenId, kMaxDraftTokens> drafted_afresh(Scheduler& scheduler, const Round& round) {
    Request request =
        continuation({round.tokens.begin(), round.tokens.end() - 1}, 20, round.sampling);
    request.cache_salt = ++salt_;
    log_ = {{}, round.tokens.size()};
    const RequestId id = scheduler.add(request);
    while (log_.rounds.empty() && !scheduler.idle()) scheduler.step();
    scheduler.cancel(id);
    EXPECT_EQ(log_.rounds.at(0).tokens, round.tokens);
    return log_.rounds.at(0).draft_tokens;
  }

 private:
  Model target_;
  DraftModel draft_;
  BackendOptions options_ = rig_options(2);
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Recorder> recorder_;
  std::optional<Scheduler> scheduler_;
  Log log_;
  uint64_t salt_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Makers, TrainedDrafts,
                         testing::Values("eagle3", "eagle3_specforge", "eagle3_deepspec",
                                         "eagle3_speculators", "eagle3_speculators_normed",
                                         "dflash", "dflash_speculators", "dflash_deepspec",
                                         "dspark", "dspark_specforge", "dspark_speculators",
                                         "mtp_qwen3_5", "mtp_qwen3_5_moe"),
                         [](const auto& test) { return test.param; });

TEST_P(TrainedDrafts, MeetTheLogitRule) {
  Reference reference = load_reference("drafts/" + GetParam());
  drafted_afresh(drafting(), {reference.tokens, {}, {}});
  std::vector<float> logits = draft_logits();
  ASSERT_EQ(logits.size(), reference.logits.size());
  for (size_t i = 0; i < logits.size(); ++i)
    ASSERT_EQ(logits[i] == -INFINITY, reference.logits[i] == -INFINITY) << "token " << i % kVocab;
  std::erase(logits, -INFINITY);
  std::erase(reference.logits, -INFINITY);
  const double error = rms_error(logits, reference.logits);
  EXPECT_LE(error, reference.tolerance());
  std::printf("%.2f times the error of its makers' code in bf16\n", error / reference.bf16_error);
}

// The first three run together, and outgrow the pool. The last finds its prompt in the prefix
// cache.
TEST_P(TrainedDrafts, ChangeNoAnswerAndDraftAlikeAfterAnyHistory) {
  options().max_rows = 24;
  options().wanted_pages = options().needed_pages = 7;
  const std::vector requests{
      continuation(random_tokens(100, kVocab, 1), 60),
      continuation(random_tokens(55, kVocab, 2), 60),
      continuation(random_tokens(110, kVocab, 3), 45, {.temperature = 1, .top_p = 0.9F, .seed = 3}),
      continuation({7}, 20),
      continuation(random_tokens(70, kVocab, 4), 2),
      continuation(random_tokens(70, kVocab, 4), 30, {.temperature = 0.5F, .seed = 4})};
  const Answers expected = plain_answers(requests);
  std::vector<std::vector<TokenId>> sequences;
  for (const auto& [id, answer] : expected) {
    std::vector<TokenId>& sequence = sequences.emplace_back(requests[id].tokens);
    sequence.insert(sequence.end(), answer.tokens.begin(), answer.tokens.end());
  }

  Scheduler& fast = drafting(sequences);
  Answers answers;
  for (const Request& request : requests) {
    if (fast.add(request) >= 2) answers = finish(fast, answers);
  }
  for (const auto& [id, answer] : expected) {
    EXPECT_EQ(answers.at(id).tokens, answer.tokens) << "request " << id;
    EXPECT_EQ(answers.at(id).top_logprobs, answer.top_logprobs) << "request " << id;
  }
  EXPECT_EQ(answers.at(5).cached_tokens, kPageTokens);
  EXPECT_GT(fast.preemptions(), 0);
  EXPECT_GT(fast.stats().drafts.accepted_tokens, 50);

  const std::vector<Round> made = rounds();
  ASSERT_GT(made.size(), 15);
  for (size_t i = 0; i < made.size(); i += 3)
    EXPECT_EQ(drafted_afresh(fast, made[i]), made[i].draft_tokens) << "round " << i;
}

// Where all tokens are about as likely, only a draw with the target's random numbers agrees with
// it: almost always, if the draft's head has the token. By chance it would once in 83.
TEST_P(TrainedDrafts, DrawWithTheTargetsRandomNumbers) {
  Scheduler& fast = drafting();
  fast.add(continuation({1, 2, 3}, 100, {.temperature = 100, .seed = 1}));
  finish(fast);
  EXPECT_GT(fast.stats().drafts.accepted_tokens, 20);
}

EngineOptions speculating_with(const std::string& name) {
  EngineOptions options;
  options.device = "cpu";
  options.threads = 1;
  options.speculate = name == "off" ? name : is_mtp(name) ? "mtp" : path_of(name);
  return options;
}

TEST(TrainedDraft, ChangesNoAnswerWithRoundedWeightsOrACompressedCache) {
  for (const std::string name : {"eagle3_deepspec", "dflash", "dspark", "mtp_qwen3_5"}) {
    std::vector<Answers> answers;
    for (const std::string& speculate : {std::string("off"), name}) {
      EngineOptions options = speculating_with(speculate);
      options.cache_type_k = options.cache_type_v = "turbo4";
      options.kv_recent_tokens = options.kv_first_tokens = 0;
      options.quantization = "int8";
      options.num_speculative_tokens = 3;
      Engine engine(target_of(name), options);
      SamplingParams params;
      params.temperature = 20;
      params.seed = 1;
      params.max_tokens = 100;
      params.logprobs = 1;
      engine.submit(random_tokens(50, kVocab, 1), params);
      params.presence_penalty = 1;
      params.max_tokens = 10;
      engine.submit(random_tokens(5, kVocab, 2), params);
      answers.push_back(finish(engine));
      const DraftStats drafts = engine.stats().drafts;
      EXPECT_EQ(drafts.accepted_tokens > 0, speculate != "off") << speculate;
      EXPECT_LE(drafts.drafted_tokens, 3 * drafts.count);
    }
    for (const auto& [id, answer] : answers[0]) {
      EXPECT_EQ(answers[1].at(id).tokens, answer.tokens) << name;
      EXPECT_EQ(answers[1].at(id).logprobs, answer.logprobs) << name;
    }
  }
}

// DeepSpec saves copies of both.
TEST(TrainedDraft, HoldsNoSecondEmbeddingOrHead) {
  constexpr int kHidden = 40;
  constexpr int kRank = 6;
  constexpr int kKvWidth = 2 * 10;
  constexpr int kLayer = kHidden * (2 * 40 + 2 * kKvWidth + 3 * 18 + 2) + 2 * 10;
  constexpr int kContextLayer = kHidden * (2 * kKvWidth + 1) + 10;
  constexpr int kValues =
      2 * (kLayer + kContextLayer) + 3 * kHidden * kHidden + kHidden + 2 * kVocab * kRank;
  const auto bytes = [](const std::string& name) {
    return Engine(target_of(name), speculating_with(name)).info().weight_bytes;
  };
  EXPECT_EQ(bytes("dspark") - bytes("off"), 2 * kValues);
}

TEST(TrainedDraft, RestsWhileItMisses) {
  Engine engine(target_of("eagle3"), speculating_with("eagle3"));
  SamplingParams params;
  params.temperature = 0;
  params.max_tokens = 1000;
  engine.submit(random_tokens(20, kVocab, 1), params);
  finish(engine);
  EXPECT_THAT(engine.stats().drafts.count, testing::AllOf(testing::Gt(0), testing::Lt(100)));
}

/// A copy of a draft, with a change to its config.
class AlteredDraft {
 public:
  AlteredDraft(const std::string& name, const char* patch) {
    std::filesystem::remove_all(folder_);
    std::filesystem::copy(path_of(name), folder_);
    Json config = Json::parse(std::ifstream(folder_ / "config.json"));
    config.merge_patch(Json::parse(patch));
    std::ofstream(folder_ / "config.json") << config;
  }
  AlteredDraft(const AlteredDraft&) = delete;
  AlteredDraft& operator=(const AlteredDraft&) = delete;
  ~AlteredDraft() { std::filesystem::remove_all(folder_); }

  [[nodiscard]] std::string path() const { return folder_.string(); }

 private:
  std::filesystem::path folder_ =
      std::filesystem::temp_directory_path() / ("longwave-draft-" + std::to_string(getpid()));
};

TEST(TrainedDraft, ForAnotherTargetOrInAnotherLayoutIsRefusedByName) {
  const std::vector<std::array<const char*, 3>> cases{
      {"dflash", R"({"hidden_size": 48})", "hidden_size is 48, and this one's is 40"},
      {"dflash", R"({"vocab_size": 84})", "vocab_size is 84, and this one's is 83"},
      {"dflash", R"({"num_target_layers": 36})", "num_hidden_layers is 36, and this one's is 9"},
      {"dflash", R"({"dflash_config": {"target_layer_ids": [1, 3, 8]}})", "input of layer 9"},
      {"dflash", R"({"dflash_config": {"target_layer_ids": [1, 3]}})", "fc.weight"},
      {"dflash", R"({"dflash_config": {"target_layer_ids": "1"}})", "target_layer_ids"},
      {"dflash", R"({"dflash_config": {"mask_token_id": 83}})", "mask_token_id"},
      {"dflash", R"({"dflash_config": {"projector_type": "domino"}})", "projector_type"},
      {"dflash", R"({"num_hidden_layers": 1})", "layers.1."},
      {"dflash", R"({"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]})",
       "sliding_window"},
      {"dspark", R"({"markov_head_type": "rnn"})", "markov_head_type"},
      {"dspark", R"({"architectures": ["Gemma4DSparkModel"]})", "Gemma4DSparkModel"},
      {"eagle3", R"({"target_hidden_size": 48})", "hidden_size is 48"},
      {"eagle3", R"({"hidden_size": 48, "target_hidden_size": 40})", "as wide as its target"},
      {"eagle3", R"({"draft_vocab_size": 36})", "d2t"},
      {"eagle3_speculators", R"({"speculators_model_type": "peagle"})", "peagle"},
      {"eagle3_speculators", R"({"fc_norm": true})", "norm_before_fc"},
  };
  for (const auto& [name, patch, words] : cases) {
    const AlteredDraft altered(name, patch);
    EngineOptions options = speculating_with("off");
    options.speculate = altered.path();
    EXPECT_THAT([&] { Engine(path_of("target"), options); },
                ThrowsMessage<std::invalid_argument>(
                    testing::AllOf(HasSubstr(altered.path()), HasSubstr(words))))
        << patch;
  }
}

TEST(TrainedDraft, IsRefusedByNameWhereItCannotRun) {
  const auto expect_refusal = [](const auto& load, const char* words) {
    EXPECT_THAT(load, ThrowsMessage<std::invalid_argument>(HasSubstr(words)));
  };
  EngineOptions options = speculating_with("mtp");
  expect_refusal([&] { Engine(path_of("target"), options); }, "type qwen3");
  expect_refusal([&] { Engine(checkpoint_path("recurrent/qwen3_5"), options); }, "without its MTP");
  options = speculating_with("dflash");
  expect_refusal(
      [&] {
        const Model target = load_model(path_of("target"));
        BackendOptions limits;
        Speculation(options, path_of("target"), target)
            .load_draft({.kind = DeviceKind::kCuda}, limits);
      },
      "only on the CPU");
  options.tensor_parallel = 2;
  expect_refusal([&] { Engine(path_of("target"), options); }, "only on one rank");
}

TEST(TrainedDraft, TakesSeededWeightsAsItsTargetDoes) {
  for (const std::string name : {"eagle3", "dspark_speculators", "mtp_qwen3_5_moe"}) {
    EngineOptions options = speculating_with(name);
    options.load_format = "dummy";
    Engine engine(is_mtp(name) ? checkpoint_path("recurrent/qwen3_5_moe") : target_of(name),
                  options);
    SamplingParams params;
    params.seed = 1;
    params.max_tokens = 40;
    engine.submit(random_tokens(5, kVocab, 1), params);
    finish(engine);
    EXPECT_GT(engine.stats().drafts.accepted_tokens, 0) << name;
  }
}

}  // namespace
}  // namespace longwave::test
