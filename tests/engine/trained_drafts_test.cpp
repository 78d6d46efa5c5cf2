// EAGLE-3, DFlash, DSpark and MTP: their makers' logits, and the target's own answers.
#include <gmock/gmock.h>

#include "engine/draft_rig.hpp"
#include "engine/drafts/speculation.hpp"

namespace longwave::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class TrainedDrafts : public testing::TestWithParam<std::string>, protected DraftRig {
 protected:
  TrainedDrafts() : DraftRig(GetParam(), "cpu") {}
};

INSTANTIATE_TEST_SUITE_P(Makers, TrainedDrafts, testing::ValuesIn(trained_drafts()),
                         [](const auto& test) { return test.param; });

TEST_P(TrainedDrafts, MeetTheLogitRule) { expect_makers_logits(); }

// The first three run together, and outgrow the pool. The last finds its prompt in the prefix
// cache.
TEST_P(TrainedDrafts, ChangeNoAnswerAndDraftAlikeAfterAnyHistory) {
  options().max_rows = 24;
  options().wanted_pages = options().needed_pages = 7;
  const std::vector requests{
      continuation(random_tokens(100, kDraftVocab, 1), 60),
      continuation(random_tokens(55, kDraftVocab, 2), 60),
      continuation(random_tokens(110, kDraftVocab, 3), 45,
                   {.temperature = 1, .top_p = 0.9F, .seed = 3}),
      continuation({7}, 20),
      continuation(random_tokens(70, kDraftVocab, 4), 2),
      continuation(random_tokens(70, kDraftVocab, 4), 30, {.temperature = 0.5F, .seed = 4})};
  const Answers expected = plain_answers(requests);
  Scheduler& fast = drafting(sequences_of(requests, expected));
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
    EXPECT_EQ(drafted_afresh(fast, made[i]).draft_tokens, made[i].draft_tokens) << "round " << i;
}

// Where all tokens are about as likely, only a draw with the target's random numbers agrees with
// it: almost always, if the draft's head has the token. By chance it would once in 83.
TEST_P(TrainedDrafts, DrawWithTheTargetsRandomNumbers) {
  Scheduler& fast = drafting();
  fast.add(continuation({1, 2, 3}, 100, {.temperature = 100, .seed = 1}));
  finish(fast);
  EXPECT_GT(fast.stats().drafts.accepted_tokens, 20);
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
      engine.submit(random_tokens(50, kDraftVocab, 1), params);
      params.presence_penalty = 1;
      params.max_tokens = 10;
      engine.submit(random_tokens(5, kDraftVocab, 2), params);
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
  constexpr int kContextLayer = kHidden * 2 * kKvWidth + 10;
  constexpr int kValues =
      2 * (kLayer + kContextLayer) + 3 * kHidden * kHidden + 2 * kHidden + 2 * kDraftVocab * kRank;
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
  engine.submit(random_tokens(20, kDraftVocab, 1), params);
  finish(engine);
  EXPECT_THAT(engine.stats().drafts.count, testing::AllOf(testing::Gt(0), testing::Lt(100)));
}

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
  options.n_gpu_layers = 3;
  expect_refusal(
      [&] {
        const Model target = load_model(path_of("target"));
        BackendOptions limits;
        Speculation(options, path_of("target"), target)
            .load_draft({.kind = DeviceKind::kCuda}, limits);
      },
      "only on one device");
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
    engine.submit(random_tokens(5, kDraftVocab, 1), params);
    finish(engine);
    EXPECT_GT(engine.stats().drafts.accepted_tokens, 0) << name;
  }
}

}  // namespace
}  // namespace longwave::test
