// Recurrent layers on the CPU. Their families are held to Transformers in families_test.cpp.
#include <gmock/gmock.h>

#include "devices/cpu/cpu.hpp"
#include "devices/gpu/lowering.hpp"
#include "devices/small_model.hpp"
#include "kernels/scalar_model.hpp"

namespace longwave::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int kHybridVocab = 50;
constexpr const char* kHybrid = "synthetic:qwen3.5-9b";

/// The recurrent heads are of the published size.
std::string hybrid_sizes(const std::string& more = "") {
  return R"({"num_hidden_layers": 2, "full_attention_interval": 2, "hidden_size": 128,
             "intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1,
             "head_dim": 128, "vocab_size": 50, "linear_num_key_heads": 1,
             "linear_num_value_heads": 2)" +
         more + "}";
}

void expect_the_scalar_logits(const Model& model) {
  const std::vector<TokenId> tokens = random_tokens(21, kHybridVocab, 1);
  const std::vector<float> exact = scalar_logits(model, tokens, Precision::kExact);
  for (const cpu::Kernels& kernels : cpu::available_kernels()) {
    SCOPED_TRACE(kernels.target);
    const std::vector<float> logits =
        Rig(cpu::make_backend(model, rig_options(1), kernels)).logits(tokens, kHybridVocab);
    EXPECT_LE(relative_error(logits, exact), kSmallModelError);
    Rig threaded(cpu::make_backend(model, rig_options(3), kernels));
    for (const int chunk : {1, 2, 5})
      EXPECT_TRUE(threaded.logits(tokens, kHybridVocab, chunk) == logits) << chunk;
  }
}

TEST(Recurrent, TheScalarModelIsTransformers) {
  for (const char* name : kRecurrentCheckpoints) {
    const Reference reference = load_reference(name);
    const auto logits =
        scalar_logits(load_model(checkpoint_path(name)), reference.tokens, Precision::kExact);
    EXPECT_LT(rms_error(logits, reference.logits), reference.bf16_error / 100) << name;
  }
}

TEST(Recurrent, MatchesTransformersOnEveryKernelSet) {
  const char* name = "recurrent/qwen3_5";
  const Reference reference = load_reference(name);
  for (const cpu::Kernels& kernels : cpu::available_kernels()) {
    Rig rig(cpu::make_backend(load_model(checkpoint_path(name)), rig_options(2), kernels));
    EXPECT_LE(rms_error(rig.logits(reference.tokens, reference.vocab()), reference.logits),
              reference.tolerance())
        << kernels.target;
  }
}

TEST(Recurrent, TakesHeadsOfAnySizeAndAnyConvolution) {
  for (
      const char* sizes :
      {"", R"(, "linear_key_head_dim": 1, "linear_value_head_dim": 1, "linear_conv_kernel_dim": 1)",
       R"(, "linear_key_head_dim": 17, "linear_value_head_dim": 129, "linear_conv_kernel_dim": 7)"}) {
    SCOPED_TRACE(sizes);
    expect_the_scalar_logits(load_model(kHybrid, hybrid_sizes(sizes)));
  }
}

TEST(Recurrent, MayBeRounded) {
  for (const char* format : {"fp8", "int8", "int4", "nvfp4"}) {
    SCOPED_TRACE(format);
    expect_the_scalar_logits(
        load_model(kHybrid, {.overrides = hybrid_sizes(), .quantization = format}));
  }
}

TEST(Recurrent, StaysQuantisedWhetherOrNotItsRatesAndDecaysAre) {
  for (const std::string exempt : {"", R"("in_proj_a", "in_proj_b", "conv1d")"}) {
    const Model model = load_model(kHybrid, hybrid_sizes(R"(, "quantization_config": {
        "quant_method": "fp8", "weight_block_size": [128, 128], "modules_to_not_convert": [)" +
                                                         exempt + "]}"));
    for (const TiledOp& op : fuse(model).ops) {
      if (op.kind != TaskKind::kGemm || op.ending == Ending::kLogits) continue;
      EXPECT_EQ(op.quantised.format, WeightFormat::kFp8) << op.name;
    }
    expect_the_scalar_logits(model);
  }
}

TEST(Recurrent, RanksMayShareAKeyHead) {
  const Model model = load_model(kHybrid, hybrid_sizes());
  const std::vector<TokenId> tokens = random_tokens(21, kHybridVocab, 1);
  EngineOptions options;
  options.device = "cpu";
  options.hf_overrides = hybrid_sizes();
  options.max_seq_length = kRigContext;
  options.tensor_parallel = 2;
  EXPECT_LE(relative_error(Engine(kHybrid, options).logits(tokens),
                           scalar_logits(model, tokens, Precision::kExact)),
            kSmallModelError);
  options.hf_overrides = hybrid_sizes(R"(, "linear_num_value_heads": 3)");
  EXPECT_THAT([&] { Engine(kHybrid, options); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("3 value heads")));
}

TEST(Recurrent, StatesCountInTheMemoryCheck) {
  // Each state takes 70 GB.
  const Model model = load_model(kHybrid, hybrid_sizes(R"(, "hidden_size": 1,
      "num_hidden_layers": 17, "full_attention_interval": 17, "linear_num_value_heads": 1024,
      "linear_key_head_dim": 1024, "linear_value_head_dim": 1024)"));
  BackendOptions options = rig_options(1);
  options.slots = cpu::kMaxRows;
  EXPECT_THAT([&] { cpu::make_backend(model, options); },
              ThrowsMessage<OutOfMemory>(HasSubstr("the recurrent states of 128 sequences")));
}

TEST(Recurrent, HeadsThatAGpuCannotTakeAreRefusedByName) {
  for (const char* size : {R"({"linear_value_head_dim": 129})", R"({"linear_conv_kernel_dim": 5})"})
    EXPECT_THAT(gpu::unsupported(load_model(kHybrid, size)), HasSubstr("recurrent heads of up to"));
}

}  // namespace
}  // namespace longwave::test
