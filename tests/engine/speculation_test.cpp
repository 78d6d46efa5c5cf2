// Speculation on real back ends: the same tokens, the same bits and the same distribution.
#include <gmock/gmock.h>

#include <cmath>

#include "devices/gpu/backend.hpp"
#include "devices/small_model.hpp"
#include "devices/stripes.hpp"
#include "engine/drafts/model_drafter.hpp"
#include "engine/same_answers.hpp"
#include "support/gpus.hpp"

namespace longwave::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// "cpu", or a GPU as in gpus.hpp.
class Speculating : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cpu") return;
    if (const std::string reason = why_absent(GetParam()); !reason.empty()) GTEST_SKIP() << reason;
  }

  static std::unique_ptr<Backend> backend(const Model& model, BackendOptions options) {
    if (GetParam() != "cpu") {
      return std::make_unique<gpu::GpuBackend>(open_gpu(GetParam()), model, options);
    }
    options.workers = 1;
    return make_backend({}, model, options);
  }
};

/// The emulator is slow, so it takes only the test of what a rollback leaves in the cache.
class RollingBack : public Speculating {};

std::string device_name(const testing::TestParamInfo<std::string>& test) { return test.param; }
INSTANTIATE_TEST_SUITE_P(Devices, Speculating, testing::Values("cpu", "cuda", "hip"), device_name);
INSTANTIATE_TEST_SUITE_P(Devices, RollingBack, testing::Values("cpu", "cuda", "hip", "gfx942"),
                         device_name);

/// The small model's first layer alone: often right, and often wrong.
Model first_layer_of(Model model) {
  // The head follows the first layer, in place of the last.
  const Graph head = layer_range(model, model.layers, model.layers + 1);
  std::erase_if(model.nodes, [](const Node& node) { return node.layer > 0; });
  model.layers = 1;
  for (Node node : std::span(head.nodes).subspan(1)) {
    node.input = static_cast<Value>(model.nodes.size()) - 1;
    node.layer = 1;
    model.add(node);
  }
  return model;
}

/// Draft tokens cost nothing, so every row that the device has to spare gets one.
std::unique_ptr<Speculator> eager(std::unique_ptr<Drafter> drafter, const Backend& target) {
  return std::make_unique<Speculator>(std::move(drafter),
                                      DraftCosts{draft_costs(target.info()).step_rows});
}

std::unique_ptr<Speculator> eager(std::unique_ptr<Backend> draft, int vocab,
                                  const Backend& target) {
  const ModelDrafter::Limits limits{target.info().slots, kRigContext, vocab};
  return eager(std::make_unique<ModelDrafter>(std::move(draft), limits, DraftCosts{}), target);
}

Request asking(int prompt_length, int new_tokens, const Sampling& sampling = {}) {
  return {.tokens = random_tokens(prompt_length, kSmallVocab, prompt_length),
          .sampling = sampling,
          .stop_tokens = {},
          .max_length = prompt_length + new_tokens,
          .top_logprobs = 2};
}

Answers answers_to(std::span<const Request> requests, Scheduler& scheduler) {
  for (const Request& each : requests) scheduler.add(each);
  return finish(scheduler);
}

kv::Scheme turbo(int first_pages, int recent_pages) {
  const kv::LayerTypes types{kv::Type::kTurbo4, kv::Type::kTurbo3};
  return {{types, types}, first_pages, recent_pages};
}

TEST_P(Speculating, GivesThePlainAnswersInABatchThatIsPreempted) {
  const Model model = load_model(kSmallModel, small_overrides());
  std::vector<Request> requests{asking(5, 200), asking(63, 150, {.temperature = 0.1F, .seed = 1}),
                                asking(130, 120, {.temperature = 1, .top_p = 0.9F, .seed = 2}),
                                asking(60, 150)};
  requests[3].penalties.frequency = 0.3F;
  for (const kv::Scheme& scheme : {kv::Scheme{}, turbo(1, 2), turbo(0, 0)}) {
    BackendOptions options = rig_options();
    options.slots = 4;
    options.max_rows =
        8;  // A GPU's prefill, which would read a preempted answer, rounds differently.
    auto draft = backend(first_layer_of(model), options);
    options.kv = scheme;
    options.wanted_pages = options.needed_pages = 9;  // They come to 16.
    const auto target = backend(model, options);
    Scheduler plain(*target, 256);
    const Answers expected = answers_to(requests, plain);

    Scheduler fast(*target, 256, false, eager(std::move(draft), kSmallVocab, *target));
    expect_same(answers_to(requests, fast), expected);
    const DraftStats drafts = fast.stats().drafts;
    EXPECT_GT(fast.preemptions(), 0);
    EXPECT_GT(drafts.accepted_tokens, 50);
    EXPECT_GT(drafts.drafted_tokens - drafts.accepted_tokens, 50);
  }
}

/// Knows the answer, and spoils a later draft token of each draft than of the one before.
class ScriptedDrafter final : public Drafter {
 public:
  explicit ScriptedDrafter(std::vector<TokenId> sequence) : sequence_(std::move(sequence)) {}
  void assess(Draft& draft) override { draft.chances.fill(1); }
  void propose(std::span<Draft> drafts) override {
    Draft& draft = drafts[0];
    std::copy_n(&sequence_[draft.tokens.size()], draft.count, draft.draft_tokens.begin());
    draft.draft_tokens[made_++ % kMaxDraftTokens] ^= 1;
  }
  void forget(int /*slot*/) override {}

 private:
  std::vector<TokenId> sequence_;
  int made_ = 0;
};

// Two drafts in turn run over the end of a page and are cut back to before it. With one recent
// page, the ring has two places, so a third page takes that of the first.
TEST_P(RollingBack, OverTheEndOfAPageLeavesNoTrace) {
  const Model model = load_model(kSmallModel, small_overrides());
  const std::array requests{asking(2 * kPageTokens - 6, 14, {.temperature = 1, .seed = 3})};
  for (const kv::Scheme& scheme : {kv::Scheme{}, turbo(0, 1)}) {
    BackendOptions options = rig_options();
    options.slots = 1;
    options.max_rows = GetParam() == "cpu" ? 8 : 128;  // The CPU sizes its ring by this.
    options.kv = scheme;
    const auto target = backend(model, options);
    Scheduler plain(*target, kRigContext);
    const Answers expected = answers_to(requests, plain);

    std::vector<TokenId> sequence = requests[0].tokens;
    sequence.insert(sequence.end(), expected.at(0).tokens.begin(), expected.at(0).tokens.end());
    Scheduler fast(*target, kRigContext, false,
                   eager(std::make_unique<ScriptedDrafter>(sequence), *target));
    expect_same(answers_to(requests, fast), expected);
    EXPECT_THAT(fast.stats().drafts, testing::FieldsAre(5, 7 + 7 + 7 + 6 + 2, 0 + 1 + 2 + 3 + 2));
  }
}

/// The planted fault: one draft token in ten stands, whatever was drawn.
class Lenient final : public Backend {
 public:
  explicit Lenient(Backend& honest) : honest_(honest) {}

  void submit(std::span<const Row> rows, std::span<const Output> outputs) override {
    rows_.assign(rows.begin(), rows.end());
    honest_.submit(rows, outputs);
  }
  // No prompt here has two tokens, so a slot's later rows are draft tokens, whose step runs alone.
  void draw_masked(std::span<const int32_t> outputs, std::span<const uint32_t> masks) override {
    honest_.draw_masked(outputs, masks);
  }
  std::span<const int32_t> collect() override {
    const std::span<const int32_t> drawn = honest_.collect();
    tokens_.assign(drawn.begin(), drawn.end());
    for (size_t i = 1; i < rows_.size(); ++i) {
      if (rows_[i].slot == rows_[i - 1].slot && ++draft_tokens_ % 10 == 0) {
        tokens_[i - 1] = rows_[i].token;
      }
    }
    return tokens_;
  }

  [[nodiscard]] const BackendInfo& info() const override { return honest_.info(); }
  void map_pages(int group, int slot, int first, std::span<const int32_t> pages) override {
    honest_.map_pages(group, slot, first, pages);
  }
  void resume(int /*slot*/, int /*position*/) override {}
  void set_penalised(int /*slot*/, std::span<const PenalisedToken> /*penalised*/) override {}
  [[nodiscard]] const Logprobs& logprobs(int output) const override {
    return honest_.logprobs(output);
  }
  void read_logits(std::span<float> /*logits*/) override {}
  std::vector<float> survey_keys(const std::function<void()>& /*fill_page*/) override { return {}; }
  void set_key_means(std::span<const float> /*means*/) override {}

 private:
  Backend& honest_;
  std::vector<Row> rows_;
  std::vector<int32_t> tokens_;
  int draft_tokens_ = 0;
};

constexpr int kFewTokens = 4;
constexpr float kWarm = 0.25F;  // About the spread of the small model's logits.

/// Of the two tokens after token 0, by the softmax of the model's logits.
std::vector<double> chances_of_pairs(Rig& rig) {
  std::vector<double> chances;
  for (TokenId first = 0; first < kFewTokens; ++first) {
    const std::vector<float> logits = rig.logits(std::array{0, first}, kFewTokens);
    const auto softmax = [&](int row, TokenId token) {
      const std::span of_row(&logits[size_t{kFewTokens} * row], kFewTokens);
      double total = 0;
      for (const float logit : of_row) total += std::exp(logit / kWarm);
      return std::exp(of_row[token] / kWarm) / total;
    };
    for (TokenId second = 0; second < kFewTokens; ++second) {
      chances.push_back(softmax(0, first) * softmax(1, second));
    }
  }
  return chances;
}

double chi_square_of_pairs(Scheduler& scheduler, std::span<const double> chances) {
  constexpr int kDraws = 3000;
  for (uint64_t seed = 0; seed < kDraws; ++seed) {
    scheduler.add({.tokens = {0},
                   .sampling = {.temperature = kWarm, .seed = seed},
                   .stop_tokens = {},
                   .max_length = 4});
  }
  std::vector<int> counts(chances.size());
  for (const auto& [id, answer] : finish(scheduler)) {
    ++counts.at(answer.tokens.at(0) * kFewTokens + answer.tokens.at(1));
  }
  const DraftStats drafts = scheduler.stats().drafts;
  EXPECT_GT(drafts.accepted_tokens, kDraws / 4);
  EXPECT_GT(drafts.drafted_tokens - drafts.accepted_tokens, kDraws / 4);
  double sum = 0;
  for (size_t i = 0; i < counts.size(); ++i) {
    sum += std::pow(counts[i] - kDraws * chances[i], 2) / (kDraws * chances[i]);
  }
  return sum;
}

TEST_P(Speculating, KeepsTheDistributionWhichALenientCheckDoesNot) {
  constexpr double kCritical = 37.7;  // With 15 degrees of freedom, exceeded once in 1,000.
  const Model model = load_model(kSmallModel, small_overrides(kFewTokens));
  Model stranger = first_layer_of(model);
  first_in<op::RmsNorm>(stranger, 1).norm.weight.recipe.mean =
      -1;  // It likes best what the target likes least.
  BackendOptions options = rig_options();
  options.slots = 2;
  options.max_rows = 8;
  Rig rig(backend(model, options));
  const std::vector<double> chances = chances_of_pairs(rig);
  const auto chi_square_on = [&](Backend& target) {
    Scheduler scheduler(target, kRigContext, false,
                        eager(backend(stranger, options), kFewTokens, target));
    return chi_square_of_pairs(scheduler, chances);
  };
  EXPECT_LT(chi_square_on(*rig.backend), kCritical);
  Lenient lenient(*rig.backend);
  EXPECT_GT(chi_square_on(lenient), kCritical);
}

/// Many times the committed checkpoint "qwen3", with two more rows in its vocabulary.
EngineOptions large_target(const std::string& device, const std::string& speculate) {
  EngineOptions options;
  options.device = device;
  options.threads = 1;
  options.speculate = speculate;
  options.max_seq_length = 4096;  // More than the draft model's.
  options.hf_overrides = R"({"num_hidden_layers": 2, "hidden_size": 256, "intermediate_size": 2048,
      "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "vocab_size": 303})";
  return options;
}

// Two models that have nothing in common agree only because they share their random numbers.
TEST_P(Speculating, ThroughTheEngineWithEitherDrafter) {
  for (const std::string& speculate : {std::string("ngram"), checkpoint_path("qwen3")}) {
    SamplingParams params;
    params.temperature = speculate == "ngram" ? 0 : 10;
    params.seed = 1;
    params.max_tokens = 300;
    params.logprobs = 1;
    params.ignore_eos = true;
    Engine plain(kSmallModel, large_target(GetParam(), "off"));
    Engine fast(kSmallModel, large_target(GetParam(), speculate));
    for (Engine* engine : {&plain, &fast}) engine->submit(random_tokens(40, 303, 1), params);
    expect_same(finish(fast), finish(plain));
    EXPECT_GT(fast.stats().drafts.accepted_tokens, 100) << speculate;
    EXPECT_EQ(plain.stats().drafts.count, 0);
  }
}

// With the bias, answers soon repeat themselves.
TEST(Speculate, ServesPenaltiesAndConstraintsOnSeveralRanks) {
  std::vector<Answers> answers;
  for (const char* speculate : {"off", "ngram"}) {
    EngineOptions options = large_target("cpu", speculate);
    options.tensor_parallel = 2;
    Engine engine(kSmallModel, options);
    SamplingParams params;
    params.temperature = 0;
    params.max_tokens = 40;
    params.logprobs = 1;
    params.logit_bias = {{4, 10.0F}};
    params.frequency_penalty = 0.3F;
    answers.emplace_back();
    for (const bool constrained : {false, true}) {
      if (constrained) params.constraint = std::make_shared<Stripes>();
      const int64_t accepted = engine.stats().drafts.accepted_tokens;
      engine.submit(random_tokens(5, 303, 1), params);
      answers.back() = finish(engine, answers.back());
      EXPECT_EQ(engine.stats().drafts.accepted_tokens > accepted, answers.size() == 2);
    }
  }
  expect_same(answers[1], answers[0]);
}

TEST(Speculate, RefusesWhatCannotDraftByName) {
  const auto loading = [](const std::string& speculate) {
    return [=] { Engine(kSmallModel, large_target("cpu", speculate)); };
  };
  EXPECT_THAT(loading(checkpoint_path("llama3")),
              ThrowsMessage<std::invalid_argument>(HasSubstr("llama3 has 263 tokens")));
  EXPECT_THAT(loading("ngrams"), ThrowsMessage<std::invalid_argument>(HasSubstr("'ngrams'")));
}

TEST(Speculate, SaysWhenADraftModelIsTooLargeToHelp) {
  EngineOptions options;
  options.device = "cpu";
  options.speculate = checkpoint_path("qwen3");
  EXPECT_THAT(Engine(checkpoint_path("qwen3"), options).info().notes,
              testing::Contains(HasSubstr("too large")));
}

}  // namespace
}  // namespace longwave::test
