// Trained drafts on GPUs: their makers' logits, the target's own answers, and one wait a round.
#include <gmock/gmock.h>

#include <numbers>
#include <set>

#include "devices/stripes.hpp"
#include "engine/draft_rig.hpp"
#include "engine/same_answers.hpp"
#include "support/wrapped_driver.hpp"

namespace longwave::test {
namespace {

using testing::Combine;
using testing::Values;
using testing::ValuesIn;

using GpuAndDraft = std::tuple<std::string, std::string>;

class GpuDrafts : public GpuTest<GpuAndDraft> {
 protected:
  static std::string name() { return std::get<1>(GetParam()); }
};

/// These run many rounds, which are slow to emulate.
class GpuRounds : public GpuDrafts {};

std::string gpu_and_draft(const testing::TestParamInfo<GpuAndDraft>& test) {
  return std::get<0>(test.param) + "_" + std::get<1>(test.param);
}

INSTANTIATE_TEST_SUITE_P(Gpus, GpuDrafts,
                         Combine(Values("cuda", "hip", "gfx942"), ValuesIn(trained_drafts())),
                         gpu_and_draft);
INSTANTIATE_TEST_SUITE_P(Cards, GpuRounds,
                         Combine(Values("cuda", "hip"), ValuesIn(trained_drafts())), gpu_and_draft);
INSTANTIATE_TEST_SUITE_P(Emulated, GpuRounds,
                         Combine(Values("gfx942"), Values("eagle3_speculators_normed",
                                                          "dspark_speculators", "mtp_qwen3_5_moe")),
                         gpu_and_draft);

TEST_P(GpuDrafts, MeetTheLogitRule) {
  DraftRig rig(name(), gpu());
  rig.options().max_rows = 128;
  rig.expect_makers_logits();
}

/// Each round's first draft token must have the logits that it would after a plain prompt. Later
/// ones follow from draws, which a near tie could turn.
void expect_no_trace_of_history(DraftRig& rig, Scheduler& scheduler) {
  std::vector<float> logits;
  std::vector<float> expected;
  for (const Round& round : rig.rounds()) {
    std::copy_n(round.logits.begin(), kDraftVocab, std::back_inserter(logits));
    std::copy_n(rig.drafted_afresh(scheduler, round).logits.begin(), kDraftVocab,
                std::back_inserter(expected));
  }
  rig.expect_near(logits, expected);
}

// The first prompt ends early, so it decodes beside the second's last chunks. Both answers run over
// the end of a page.
TEST_P(GpuRounds, ChangeNoAnswerInABatchWithPenaltiesAndAConstraint) {
  DraftRig rig(name(), gpu());
  rig.options().batch_invariant = true;
  rig.options().max_rows = 40;
  std::array requests{
      continuation(random_tokens(57, kDraftVocab, 1), 16),
      continuation(random_tokens(59, kDraftVocab, 2), 14, {.temperature = 1, .seed = 2})};
  requests[0].penalties = {.repetition = 1.5F, .frequency = 2};
  requests[1].penalties.presence = 1;
  requests[1].constraint = std::make_shared<Stripes>();
  requests[1].mask_words = mask_words(kDraftVocab);
  const Answers expected = rig.plain_answers(requests);

  Scheduler& fast = rig.drafting(sequences_of(requests, expected));
  for (const Request& request : requests) fast.add(request);
  expect_same(finish(fast), expected);
  EXPECT_GT(fast.stats().drafts.accepted_tokens, 3);
  expect_no_trace_of_history(rig, fast);
}

class LargerDrafts : public GpuDrafts {};
INSTANTIATE_TEST_SUITE_P(Gpus, LargerDrafts,
                         Combine(Values("cuda", "hip", "gfx950"),
                                 Values("eagle3_speculators", "dflash", "dspark")),
                         gpu_and_draft);

// More rows and taps than one launch joins, features and logits that take a workgroup several
// turns, and a head that packs.
TEST_P(LargerDrafts, AgreeWithTheCpuAndScreenTheirHeadsExactly) {
  const Json sizes{{"hidden_size", 256}, {"vocab_size", kSmallVocab}};
  const Json taps{0, 1, 1, 0, 1, 0, 0, 1, 1};
  Json patch = sizes;
  patch.update({{"num_target_layers", 3},
                {"target_layer_ids", taps},
                {"dflash_config", {{"target_layer_ids", taps}}},
                {"eagle_aux_hidden_state_layer_ids", taps},
                {"transformer_layer_config", sizes},
                {"norm_before_fc", false},
                {"fc_norm", true}});
  const AlteredDraft altered(name(), patch.dump().c_str());
  Json overrides = Json::parse(small_overrides());
  overrides.update({{"hidden_size", 256}, {"num_hidden_layers", 3}});
  const Model target = load_model(kSmallModel, overrides.dump());
  const Round prompt{random_tokens(262, kSmallVocab, 1)};

  DraftRig cpu(target, altered.path(), "cpu", {.dummy = true});
  std::vector<float> expected = cpu.drafted_afresh(cpu.drafting(), prompt).logits;
  DraftRig rig(target, altered.path(), gpu(), {.dummy = true});
  rig.options().max_rows = 272;
  rig.options().weights = WeightFormat::kPacked;
  Scheduler& scheduler = rig.drafting();
  Round round = rig.drafted_afresh(scheduler, prompt);
  for (std::vector<float>* logits : {&round.logits, &expected}) {
    logits->resize(kSmallVocab);
    std::erase(*logits, -INFINITY);
  }
  // With the draft's, there are twice the small model's layers.
  EXPECT_LT(relative_error(round.logits, expected), std::numbers::sqrt2 * kSmallModelError);
  rig.recorder().screens = true;
  EXPECT_EQ(rig.drafted_afresh(scheduler, prompt).draft_tokens, round.draft_tokens);
}

// A block's last rows lie on a new page, which doubles attention's splits.
TEST_P(LargerDrafts, AgreeWithTheCpuAcrossTheEndOfAPage) {
  const Round prompt{random_tokens(2 * kPageTokens - 3, kDraftVocab, 1)};
  const auto first_logits = [&](DraftRig& rig) {
    rig.options().max_rows = 2 * kPageTokens;
    std::vector<float> logits = rig.drafted_afresh(rig.drafting(), prompt).logits;
    logits.resize(kDraftVocab);
    return logits;
  };
  DraftRig cpu(name(), "cpu");
  DraftRig rig(name(), gpu());
  rig.expect_near(first_logits(rig), first_logits(cpu));
}

using GemmShapes = std::multiset<std::array<int, 3>>;

class WatchedKernels final : public gpu::PrefillKernels {
 public:
  WatchedKernels(std::unique_ptr<gpu::PrefillKernels> real, GemmShapes& gemms)
      : real_(std::move(real)), gemms_(gemms) {}

  gpu::GemmOutcome multiply(const gpu::LargeGemm& gemm) override {
    gemms_.insert({gemm.rows, gemm.outputs, gemm.cols});
    return real_->multiply(gemm);
  }

  [[nodiscard]] Abilities abilities() const override { return real_->abilities(); }
  [[nodiscard]] int grouped_tile_rows(int mean_rows) const override {
    return real_->grouped_tile_rows(mean_rows);
  }
  void attend(const kernels::FlashLaunch& launch) override { real_->attend(launch); }
  void attend(const kernels::QuantisedFlashLaunch& launch) override { real_->attend(launch); }
  void attend(const kernels::SplitAttentionLaunch& launch) override { real_->attend(launch); }
  void finish(const kernels::PrefillLaunch& launch, int workgroups) override {
    real_->finish(launch, workgroups);
  }

 private:
  std::unique_ptr<gpu::PrefillKernels> real_;
  GemmShapes& gemms_;
};

/// Counts the host's waits, and notes the large GEMMs.
class Watched final : public WrappedDriver {
 public:
  using WrappedDriver::WrappedDriver;

  void wait(Event event) override {
    ++waits;
    WrappedDriver::wait(event);
  }
  void download(void* target, const void* source, size_t bytes) override {
    ++waits;
    WrappedDriver::download(target, source, bytes);
  }

  std::unique_ptr<gpu::PrefillKernels> prefill_kernels() override {
    return std::make_unique<WatchedKernels>(WrappedDriver::prefill_kernels(), gemms);
  }

  int waits = 0;
  GemmShapes gemms;
};

// On NVIDIA a GEMM's splits follow from its rows, and its bits from those.
TEST_P(GpuRounds, LeaveAPromptTheGemmsThatItHasWithNoDraft) {
  DraftRig rig(name(), gpu());
  rig.options().max_rows = 32;
  std::vector<Answers> answers;
  std::vector<GemmShapes> gemms;
  for (const TrainedDraft* draft : std::array<const TrainedDraft*, 2>{nullptr, &rig.draft()}) {
    rig.options().draft = draft;
    const auto driver = std::make_shared<Watched>(open());
    gpu::GpuBackend backend(driver, rig.target(), rig.options());
    Scheduler scheduler(backend, DraftRig::kContext);
    scheduler.add(continuation(random_tokens(30, kDraftVocab, 1), 1));
    answers.push_back(finish(scheduler));
    gemms.push_back(driver->gemms);
  }
  expect_same(answers[1], answers[0]);
  EXPECT_TRUE(std::ranges::includes(gemms[1], gemms[0]));
}

TEST(Taps, BeyondTheKernelsOperatorsAreRefusedByName) {
  TrainedDraft draft;
  draft.taps = {1, 2, 3};
  Program program = fuse(with_taps(load_model(path_of("target")), draft));
  program.ops.resize(kernels::kMaxOps - 3);
  EXPECT_EQ(gpu::with_tap_stages(program).ops.size(), kernels::kMaxOps);
  program.ops.emplace_back();
  EXPECT_THAT([&] { gpu::with_tap_stages(program); },
              testing::ThrowsMessage<std::invalid_argument>(
                  testing::HasSubstr("reads 3 of its target's layers, and beside this target the "
                                     "GPU kernels have room for 2")));
}

// All tokens are about as likely, so the target agrees only with a draft that has its random
// numbers. The second prompt is read while the first answer decodes apart from it.
TEST_P(GpuRounds, WaitOnceAndChangeNoAnswerWithPackedWeightsAndACompressedCache) {
  DraftRig rig(name(), gpu());
  BackendOptions& options = rig.options();
  options.max_rows = 32;
  options.decodes_apart = true;
  options.weights = WeightFormat::kPacked;
  options.kv.layers.assign(rig.target().attention_layers().size(),
                           {kv::Type::kTurbo4, kv::Type::kTurbo4});
  std::array requests{continuation({1, 2, 3}, 18, {.temperature = 100, .seed = 1}),
                      continuation(random_tokens(40, kDraftVocab, 1), 5)};
  requests[1].top_logprobs = kNoLogprobs;
  const Answers expected = rig.plain_answers(requests);

  options.draft = &rig.draft();
  const auto driver = std::make_shared<Watched>(open());
  gpu::GpuBackend backend(driver, rig.target(), options);
  const DraftCosts free;
  Scheduler fast(backend, DraftRig::kContext, /*caches_prefixes=*/false,
                 std::make_unique<Speculator>(std::make_unique<TrainedDrafter>(
                                                  backend, backend.info(), rig.draft().block, free),
                                              free));
  for (const Request& request : requests) fast.add(request);
  Answers answers;
  while (!fast.idle()) {
    driver->waits = 0;
    record(fast.step(), answers);
    EXPECT_EQ(driver->waits, 1);
  }
  expect_same(answers, expected);
  EXPECT_GT(fast.stats().drafts.accepted_tokens, 0);
}

}  // namespace
}  // namespace longwave::test
