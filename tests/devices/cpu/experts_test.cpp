// Mixtures of experts on the CPU. Their families are held to Transformers in families_test.cpp.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "devices/cpu/cpu.hpp"
#include "devices/cpu/routes.hpp"
#include "devices/gpu/lowering.hpp"
#include "devices/registry.hpp"
#include "devices/routed_model.hpp"
#include "kernels/scalar_model.hpp"

namespace longwave::test::routed {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// Holds one step to the scalar model, and every other way of running its rows to its bits.
void expect_right(const Model& model, const std::vector<TokenId>& tokens, int distinct,
                  FormatChoice format = {}) {
  const std::vector<float> exact = scalar_logits(model, tokens, Precision::kExact);
  for (const cpu::Kernels& kernels : cpu::available_kernels()) {
    SCOPED_TRACE(kernels.target);
    const auto rig = [&](int workers) {
      BackendOptions options = rig_options(workers);
      options.weights = format;
      return Rig(cpu::make_backend(model, options, kernels));
    };
    Rig alone = rig(1);
    const std::vector<float> logits = alone.logits(tokens, kVocab);
    EXPECT_LE(relative_error(logits, exact), kSmallModelError);
    EXPECT_EQ(alone.backend->expert_stats().layers, 1);
    EXPECT_EQ(alone.backend->expert_stats().distinct, distinct);
    EXPECT_TRUE(alone.logits(tokens, kVocab, 1) == logits);
    EXPECT_TRUE(rig(5).logits(tokens, kVocab, 4) == logits);
  }
}

TEST(Experts, TheScalarModelIsTransformers) {
  for (const char* name : kExpertCheckpoints) {
    const Reference reference = load_reference(name);
    const auto logits =
        scalar_logits(load_model(checkpoint_path(name)), reference.tokens, Precision::kExact);
    EXPECT_LT(rms_error(logits, reference.logits), reference.bf16_error / 100) << name;
  }
}

TEST(Experts, NoTwoRowsAgree) { expect_right(routed_by_token(), first_tokens(), kExperts); }

TEST(Experts, NearlyAllRowsAgree) {
  std::vector<TokenId> tokens(40, 3);
  tokens[17] = 8;
  expect_right(routed_by_token(), tokens, 2 * kTopK);
}

TEST(Experts, AllTheRowsOfAFullStepChooseOne) {
  std::vector<float> bias;
  expect_right(routed_to_one(bias), random_tokens(cpu::kMaxRows, kVocab, 1), 1);
}

TEST(Experts, AllAreTied) {
  Model model = routed_by_token();
  zero(linear_named(model, "router").weight);
  expect_right(model, first_tokens(), kTopK);
}

TEST(Experts, MayBePacked) {
  expect_right(routed_by_token(), first_tokens(), kExperts, WeightFormat::kPacked);
}

TEST(Experts, MayBeRoundedButTheRouterIsNot) {
  for (const char* format : {"fp8", "int8", "int4", "nvfp4"}) {
    SCOPED_TRACE(format);
    const ModelOptions options{.overrides = sizes(), .quantization = format};
    Model rounded = load_model(kMixture, options);
    EXPECT_FALSE(linear_named(rounded, "router").weight.quantised);
    EXPECT_TRUE(first_in<op::Experts>(rounded, 0).down.back().weight.quantised);
    expect_right(routed_by_token(options), first_tokens(), kExperts);
  }
}

BackendInfo info_of(const Model& model) { return cpu::make_backend(model, rig_options(1))->info(); }

TEST(Experts, StayQuantisedBesideSharedOnesThatAreNot) {
  const Model model = routed_by_token({.overrides = sizes(R"(,
      "model_type": "glm4_moe", "first_k_dense_replace": 0, "quantization_config": {
        "quant_method": "awq", "bits": 4, "group_size": 64,
        "modules_to_not_convert": ["shared_experts", "mlp.gate"]})")});
  EXPECT_LT(info_of(model).expert_bytes, 3 * kHidden * kChannels);  // A byte a weight.
  EXPECT_THAT(gpu::unsupported(model), HasSubstr("shared experts"));
  expect_right(model, first_tokens(), kExperts);
}

TEST(Experts, ThatNoRowChoseAreNoPartOfAStepsBytes) {
  const BackendInfo info = info_of(routed_by_token());
  EXPECT_EQ(info.experts_per_token, kTopK);
  const int64_t expert_bytes = int64_t{2} * 3 * kHidden * kChannels;
  const int64_t embedding_bytes = int64_t{2} * kVocab * kHidden;
  // Each matrix's share is rounded down.
  EXPECT_NEAR(info.expert_bytes, expert_bytes, 2 * kExperts);
  EXPECT_NEAR(info.weight_bytes - info.weight_bytes_per_step,
              embedding_bytes + (kExperts - kTopK) * expert_bytes, 2 * kExperts * kTopK);
}

TEST(Experts, ThatAGpuCannotTakeAreRefusedByNameAndFallToTheCpu) {
  const std::string problem =
      gpu::unsupported(load_model(kMixture, sizes(R"(, "num_experts_per_tok": 17)")));
  const auto reason = HasSubstr("up to 16 experts for each token");
  GpuSurvey gpus;
  gpus.cuda.push_back({.device = "cuda:0", .name = "Example", .problem = {}});
  EXPECT_THAT([&] { choose_device(parse_device("cuda"), gpus, problem); },
              testing::ThrowsMessage<std::invalid_argument>(reason));
  const DeviceChoice choice = choose_device(parse_device("auto"), gpus, problem);
  EXPECT_EQ(choice.device.kind, DeviceKind::kCpu);
  EXPECT_THAT(choice.notes, ElementsAre(reason));
}

std::vector<int> chosen(const Routing& routing, const std::vector<float>& logits) {
  cpu::Buffer<float> row(1, logits.size());
  std::ranges::copy(logits, row[0]);
  cpu::Routes routes(1, routing.all_experts());
  routes.choose(routing, {}, row, 1);
  std::vector<int> experts;
  for (int expert = 0; expert < routing.all_experts(); ++expert)
    experts.insert(experts.end(), routes.of(expert).size(), expert);
  return experts;
}

TEST(Routes, TakeTheFirstOfEquals) {
  EXPECT_THAT(chosen({.experts = 5, .top_k = 3}, {0, 1, 1, 1, 2}), ElementsAre(1, 2, 4));
  const Routing grouped{.experts = 6, .top_k = 1, .scores = Routing::Scores::kSigmoid, .groups = 3};
  EXPECT_THAT(chosen(grouped, {3, -9, 1, 2, 2, 1}), ElementsAre(3));
}

TEST(Routes, AreDistinctWhateverTheLogits) {
  for (const auto scores : {Routing::Scores::kSoftmax, Routing::Scores::kSigmoid}) {
    for (const float logit : {NAN, INFINITY, -INFINITY}) {
      const Routing routing{.experts = 4, .top_k = 2, .shared = 1, .scores = scores, .groups = 2};
      EXPECT_THAT(chosen(routing, std::vector(4, logit)), ElementsAre(0, 1, 4)) << logit;
    }
  }
}

}  // namespace
}  // namespace longwave::test::routed
