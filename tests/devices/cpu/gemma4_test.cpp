// The operators that came with Gemma 4. It is held to Transformers in families_test.cpp.
#include <gmock/gmock.h>

#include "devices/cpu/cpu.hpp"
#include "devices/gpu/lowering.hpp"
#include "devices/small_model.hpp"
#include "graph/shard.hpp"
#include "kernels/scalar_model.hpp"

namespace longwave::test {
namespace {

TEST(Gemma4, TheScalarModelIsTransformers) {
  for (const char* name : kGemma4Checkpoints) {
    const Reference reference = load_reference(name);
    const auto logits =
        scalar_logits(load_model(checkpoint_path(name)), reference.tokens, Precision::kExact);
    EXPECT_LT(rms_error(logits, reference.logits), reference.bf16_error / 100) << name;
  }
}

// Its GEMMs have several widths that fill no block, and integers' zeros multiply their padding.
TEST(Gemma4, MayBeRoundedOnEveryKernelSet) {
  for (const char* name : {"gemma4/gemma4", "gemma4/gemma4_small"}) {
    const Reference reference = load_reference(name);
    const auto tokens = std::span(reference.tokens).first(50);
    for (const char* format : {"", "fp8", "int4"}) {
      const Model model = load_model(checkpoint_path(name), {.quantization = format});
      const std::vector<float> exact = scalar_logits(model, tokens, Precision::kExact);
      for (const cpu::Kernels& kernels : cpu::available_kernels()) {
        SCOPED_TRACE(testing::Message() << name << ' ' << format << ' ' << kernels.target);
        Rig rig(cpu::make_backend(model, rig_options(3), kernels));
        const std::vector<float> logits = rig.logits(tokens, reference.vocab());
        EXPECT_LE(rms_error(logits, exact), reference.tolerance());
        EXPECT_TRUE(rig.logits(tokens, reference.vocab(), 1) == logits);
      }
    }
  }
}

TEST(Gemma4, LayersThatShareKeysHaveNoCache) {
  const Model model = load_model(checkpoint_path("gemma4/gemma4_small"));
  EXPECT_EQ(model.layers, 5);
  EXPECT_THAT(model.cached_layers(), testing::ElementsAre(0, 1, 2));
}

TEST(Gemma4, FitsTheGpuKernelsWithAnyRanks) {
  const char* small =
      R"({"num_hidden_layers": 35, "num_kv_shared_layers": 20, "num_key_value_heads": 1,
      "hidden_size_per_layer_input": 256, "use_double_wide_mlp": true, "attention_k_eq_v": false})";
  for (const Model& model :
       {load_model("synthetic:gemma-4-31b"), load_model("synthetic:gemma-4-26b-a4b"),
        load_model("synthetic:gemma-4-31b", small)}) {
    EXPECT_EQ(gpu::unsupported(model), "");
    for (const int ranks : {2, 8})
      EXPECT_EQ(gpu::unsupported(shard(gpu::with_kernel_heads(model), 0, ranks)), "") << ranks;
  }
}

TEST(Spacing, FitsLayersThatTakeTurnsAndNoOthers) {
  Spacing spacing;
  int index = 0;
  for (const int place : {1, 3, 5, 9, 11, 13, 17}) {
    EXPECT_TRUE(spacing.extend(index, place));
    EXPECT_EQ(spacing.at(index++), place);
  }
  EXPECT_FALSE(spacing.extend(index, 21));
}

}  // namespace
}  // namespace longwave::test
