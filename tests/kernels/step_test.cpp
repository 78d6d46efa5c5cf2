// The step kernel, through the GPU back end, at the edges of its tiles.
#include <gmock/gmock.h>

#include <tuple>
#include <utility>

#include "kernels/scalar_model.hpp"
#include "kernels/step_rig.hpp"
#include "kv/codec.hpp"
#include "support/gpus.hpp"
#include "support/reference.hpp"
#include "support/wrapped_driver.hpp"

namespace longwave::test {
namespace {

class Step : public GpuTest<std::tuple<std::string, Case>> {};
class LongContext : public Step {};
class FarContext : public Step {
 protected:
  void expect_the_bits_of_plain_steps(const Model& model);
};
class OnGpu : public GpuTest<std::string> {};
class OnCard : public OnGpu {};

TEST_P(Step, MatchesTheScalarModelWithTheSameBitsHoweverItRuns) {
  Case c = std::get<Case>(GetParam());
  const Model model = make_model(c);
  const std::vector<float> logits = run(*make_backend(model, c, open()), c, 1);
  const std::vector<float> exact = scalar_logits(model, random_tokens(c), Precision::kExact);
  const double bf16_error =
      rms_error(scalar_logits(model, random_tokens(c), Precision::kBf16), exact);
  const std::vector<float> wide = run_among(*make_backend(model, c, open()), c, 63, 1);
  const std::vector<float> prefilled = run(*make_backend(model, c, open()), c, 59);
  for (const std::span<const float> actual :
       {std::span(logits), std::span(wide), std::span(prefilled)}) {
    EXPECT_LE(rms_error(actual, exact), 1.5 * bf16_error);
    // A fault at one tile edge would hide in the mean. Rounding alone varies about this much.
    for (size_t first = 0; first < exact.size(); first += c.vocab) {
      ASSERT_LE(rms_error(actual.subspan(first, c.vocab), std::span(exact).subspan(first, c.vocab)),
                4 * bf16_error)
          << "position " << first / c.vocab;
    }
  }

  c.workers = c.workers == 0 ? 3 : 0;
  const auto other = make_backend(model, c, open());
  EXPECT_TRUE(run(*other, c, 8) == logits);
  const int narrow_rows = other->megakernel().topology().narrow_rows;
  EXPECT_TRUE(run_among(*other, c, narrow_rows, 8) == wide);
  if (narrow_rows == kernels::kDoubleRows) {
    // One row, or up to eight, in either group.
    const std::vector<float> doubled = run_among(*other, c, 8, 1);
    EXPECT_LE(rms_error(doubled, exact), 1.5 * bf16_error);
    EXPECT_TRUE(run_among(*other, c, 8, 8) == doubled);
  }
  other->megakernel().set_tracing(true);
  EXPECT_TRUE(run(*other, c, 7) == logits);
}

// The emulator takes the last tokens alone in steps, since it would need minutes for them all.
TEST_P(LongContext, IsReadInChunksAndThenDecodedAsTheScalarModelDoes) {
  constexpr int kDecoded = 3;
  const Case& c = std::get<Case>(GetParam());
  const Model model = make_model(c);
  const std::vector<int32_t> tokens = random_tokens(c);
  const std::vector<float> exact = scalar_logits(model, tokens, Precision::kExact);
  const double bf16_error = rms_error(scalar_logits(model, tokens, Precision::kBf16), exact);
  const auto backend = make_backend(model, c, open());
  EXPECT_LE(rms_error(run(*backend, c, 59), exact), 1.5 * bf16_error);

  for (const int others : {0, 9, 17}) {
    std::vector<Row> rows;
    std::vector<Output> outputs;
    for (int position = c.tokens - kDecoded; position < c.tokens; ++position) {
      outputs.push_back({{}, static_cast<int32_t>(rows.size())});
      rows.push_back({tokens[position], 1, position});
    }
    for (int slot = 2; slot < 2 + others; ++slot) rows.push_back({slot, slot, 0});
    backend->submit(rows, outputs);
    backend->collect();
    std::vector<float> logits(size_t{kDecoded} * c.vocab);
    backend->read_logits(logits);
    EXPECT_LE(rms_error(logits, std::span(exact).last(logits.size())), 1.5 * bf16_error) << others;
  }
}

// Past some thousands of keys, Hopper reads a cache once for more of a sequence's rows, and takes
// turbo4's levels from a table.
void FarContext::expect_the_bits_of_plain_steps(const Model& model) {
  constexpr int kDecoded = 80;
  const Case& c = std::get<Case>(GetParam());
  const std::vector<int32_t> tokens = random_tokens(c);
  const auto decode = [&](const kv::Scheme& scheme, int chunk) {
    BackendOptions options;
    options.kv = scheme;
    const auto backend = make_backend(model, c, open(), options);
    std::vector<float> logits;
    for (int first = 0; first < c.tokens;) {
      const bool decodes = first >= c.tokens - kDecoded;
      const int end = decodes ? std::min(first + chunk, c.tokens)
                              : std::min(first + kernels::kMaxRows, c.tokens - kDecoded);
      std::vector<Row> rows;
      std::vector<Output> outputs;
      for (; first < end; ++first) {
        if (decodes) outputs.push_back({{}, static_cast<int32_t>(rows.size())});
        rows.push_back({tokens[first], 1, first});
      }
      backend->submit(rows, outputs);
      backend->collect();
      logits.resize(logits.size() + outputs.size() * c.vocab);
      if (decodes) backend->read_logits(std::span(logits).last(outputs.size() * c.vocab));
    }
    return logits;
  };
  constexpr kv::LayerTypes kTurbo4{kv::Type::kTurbo4, kv::Type::kTurbo4};
  constexpr kv::LayerTypes kOthers{kv::Type::kQ8, kv::Type::kTurbo3};
  for (const kv::Scheme& scheme :
       {kv::Scheme{}, kv::Scheme{{kTurbo4, kTurbo4}, 1, 2}, kv::Scheme{{kOthers, kOthers}, 0, 0}}) {
    const std::vector<float> plain = decode(scheme, 1);
    for (const int chunk : {8, 5})
      EXPECT_TRUE(decode(scheme, chunk) == plain)
          << chunk << ", " << kv::name_of(scheme.type(0, kv::kKeys));
  }
}

TEST_P(FarContext, GivesDraftRowsTheBitsOfPlainSteps) {
  expect_the_bits_of_plain_steps(make_model(std::get<Case>(GetParam())));
}

TEST_P(FarContext, DoesSoWithSinks) {
  const Case& c = std::get<Case>(GetParam());
  Model model = make_model(c);
  for (int index = 0; index < model.layers; ++index) {
    const LayerWeights layer = layer_of(model, index);
    layer.attention.sinks = layer.query.bias.part(0, 1, 0, c.heads);
    layer.attention.sinks.recipe.mean = 9;  // As heavy as all the keys.
  }
  expect_the_bits_of_plain_steps(model);
}

// A norm on each side of each branch, soft caps, and a window in one layer of two.
constexpr const char* kCapped =
    R"(, "model_type": "gemma2", "sliding_window": 333, "query_pre_attn_scalar": 16,
    "attn_logit_softcapping": 5, "final_logit_softcapping": 3)";
// Norms after the branches and over whole projections, and a window shorter than a step.
constexpr const char* kPostNorms = R"(, "model_type": "olmo3", "sliding_window": 5)";

constexpr Case kEdges[] = {{"SmallerThanATile", 8, 1, 1, 1, 64, 15, 9, 0, 6},
                           {"EitherSideOfABlock", 63, 65, 2, 1, 128, 17, 9, 0, 6},
                           {"EitherSideOfAPanel", 513, 511, 8, 2, 64, 129, 9, 1, 6},
                           {"PastAWindow", 4097, 200, 1, 1, 64, 100, 9, 5, 6},
                           {"SeveralWindows", 96, 8200, 1, 1, 64, 100, 9, 1, 6},
                           {"SplitOut", 200, 64, 33, 1, 64, 100, 9, 0, 6},
                           {"MoreSquaresThanOneLoad", 8208, 16, 1, 1, 64, 16, 9, 0, 6},
                           {"ThreeBlocksOfHeads", 64, 64, 34, 2, 128, 64, 140, 0, 1},
                           {"SeveralRounds64", 64, 64, 3, 1, 64, 64, 800, 0, 100},
                           {"SeveralRounds128", 64, 64, 4, 2, 128, 64, 800, 1, 100},
                           {"ManySplits64", 64, 64, 4, 2, 64, 64, 1100, 0, 1},
                           {"ManySplits128", 64, 64, 2, 1, 128, 64, 1100, 7, 3},
                           {"SeveralRounds256", 64, 64, 4, 2, 256, 64, 800, 1, 100},
                           {"PaddedHeads", 64, 64, 6, 2, 96, 64, 140, 0, 1},
                           {"CappedInAWindow", 200, 2100, 4, 2, 128, 64, 800, 0, 1, kCapped},
                           {"CappedInAWindow256", 64, 64, 2, 1, 256, 64, 800, 7, 3, kCapped},
                           {"PostNorms", 4100, 64, 33, 3, 64, 64, 140, 0, 1, kPostNorms}};

// CDNA's panels and windows are half as wide.
constexpr Case kEmulatedEdges[] = {{"SmallerThanATile", 8, 1, 1, 1, 64, 15, 9, 0, 6},
                                   {"EitherSideOfAPanel", 257, 255, 2, 1, 128, 65, 9, 1, 6},
                                   {"PastAWindow", 2049, 16, 1, 1, 64, 16, 9, 5, 6},
                                   {"SplitDown", 64, 2050, 10, 1, 64, 16, 9, 0, 6},
                                   {"PostNorms", 80, 2050, 3, 1, 256, 16, 9, 0, 6, kPostNorms}};

constexpr Case kLongContexts[] = {{"SeveralRounds", 64, 64, 2, 1, 64, 64, 450, 0, 100},
                                  {"ManySplits", 64, 64, 2, 2, 128, 64, 300, 0, 1},
                                  {"CappedInAWindow", 64, 64, 2, 1, 64, 64, 500, 0, 1, kCapped}};

constexpr Case kFarContexts[] = {
    {"FourHeads", 64, 64, 8, 2, 128, 64, 8300, 0, 5},
    {"ThreeHeads", 64, 64, 3, 1, 64, 64, 8300, 3, 50},
    {"TwelveHeads", 64, 64, 12, 1, 128, 64, 8300, 0, 50},
    {"CappedInAWindow", 64, 64, 8, 1, 128, 64, 8300, 0, 5, kCapped},
    {"CappedInAWindow256", 64, 64, 4, 1, 256, 64, 8300, 0, 5, kCapped}};

using testing::Combine;
using testing::Values;
using testing::ValuesIn;
INSTANTIATE_TEST_SUITE_P(Cards, Step, Combine(Values("cuda", "hip"), ValuesIn(kEdges)),
                         kGpuAndCase);
INSTANTIATE_TEST_SUITE_P(Emulated, Step, Combine(Values("gfx942"), ValuesIn(kEmulatedEdges)),
                         kGpuAndCase);
INSTANTIATE_TEST_SUITE_P(Cards, FarContext, Combine(Values("cuda", "hip"), ValuesIn(kFarContexts)),
                         kGpuAndCase);
INSTANTIATE_TEST_SUITE_P(Gpus, LongContext,
                         Combine(Values("cuda", "hip", "gfx90a", "gfx942", "gfx950"),
                                 ValuesIn(kLongContexts)),
                         kGpuAndCase);

/// A device on which the last workgroup never starts.
class MissingWorker final : public WrappedDriver {
 public:
  using WrappedDriver::WrappedDriver;

  void launch(int variant, int workers, const kernels::Launch& launch) override {
    WrappedDriver::launch(variant, workers - 1, launch);
  }
};

TEST(Divisor, IsExactEitherSideOfEachMultiple) {
  for (int value = 1; value <= 4096; ++value) {
    const kernels::Divisor divisor = kernels::Divisor::of(value);
    for (int quotient = 1; quotient < 128; ++quotient) {
      ASSERT_EQ(divisor.quotient(quotient * value - 1), quotient - 1) << value;
      ASSERT_EQ(divisor.quotient(quotient * value), quotient) << value;
    }
  }
}

constexpr Case kLarge{"Large", 1024, 3072, 16, 8, 128, 2000, 200, 0, 1};

TEST_P(OnGpu, NamesTheTaskAndCounterOfAStallAndLeavesTheCardUsable) {
  // Every worker has a part in the head.
  const int vocab = kTileRows * open()->properties().resident_workers;
  const Case c{"Stall", 64, 64, 2, 2, 64, vocab, 1, 0, 1};
  const Model model = make_model(c);
  BackendOptions options;
  options.deadline_ns = 20'000'000;
  const auto stuck = make_backend(model, c, std::make_unique<MissingWorker>(open()), options);
  EXPECT_THAT([&] { run(*stuck, c, 1); },
              testing::ThrowsMessage<std::runtime_error>(testing::ContainsRegex(
                  "waited to run .*, but counter [0-9]+ stayed at [0-9]+ of [0-9]+")));
  EXPECT_NO_THROW(run(*make_backend(model, c, open()), c, 1));
}

// A sum of squares that overflows would scale the row to zeros, whose logits are finite and wrong.
TEST_P(OnGpu, ReportsAResidualWhoseSquaresOverflow) {
  const Case c{"Overflow", 64, 64, 1, 1, 64, 16, 12, 0, 1};
  Model model = make_model(c);
  embedding_weight(model).recipe.stddev = 1e20F;
  const auto backend = make_backend(model, c, open());
  for (const int count : {1, c.tokens}) {
    std::vector<Row> rows(count);
    for (int i = 0; i < count; ++i) rows[i].position = i;
    backend->submit(rows, std::array{Output{.sampling = {}, .row = count - 1}});
    EXPECT_EQ(backend->collect()[0], kNonFiniteLogits) << count;
  }
}

TEST_P(OnCard, RepeatsItsBitsAtEveryPacing) {
  const Model model = make_model(kLarge);
  const auto backend = make_backend(model, kLarge, open());
  const std::vector<float> logits = run(*backend, kLarge, 1);
  const std::vector<float> wide = run_among(*backend, kLarge, 40, 8);
  const std::vector<float> few = run_among(*backend, kLarge, 8, 8);
  for (int repeat = 0; repeat < 100; ++repeat) {
    backend->megakernel().tune(
        {{1 + repeat % 13, 1 + repeat % 12, 1 + repeat % 4, repeat % 3 * 9, repeat % 7 * 200},
         kLarge.pages_per_split});
    ASSERT_TRUE(run(*backend, kLarge, 4 + repeat % 5) == logits) << repeat;
    ASSERT_TRUE(run_among(*backend, kLarge, 1 + repeat % 8, 8) == few) << repeat;
    ASSERT_TRUE(run_among(*backend, kLarge, 16 + repeat % 41, 8) == wide) << repeat;
  }
}

TEST_P(OnCard, HasTheSameBitsInEveryPlacementAndSync) {
  using enum Placement;
  Case c = kLarge;
  c.tokens = 24;
  const Model model = make_model(c);
  const std::vector<float> expected = run_among(*make_backend(model, c, open()), c, 56, 8);
  for (const Policy policy : {Policy{kTall, 0, Sync::kFlat}, Policy{kMTile}, Policy{kMTile, 3},
                              Policy{kMSplit}, Policy{kFlat}}) {
    BackendOptions options;
    options.policy = policy;
    const auto backend = make_backend(model, c, open(), options);
    for (const int others : {16, 29, 56}) {
      EXPECT_TRUE(run_among(*backend, c, others, 8) == expected)
          << longwave::name_of(policy.placement) << ", " << others;
    }
  }
}

const auto kGpuName = [](const auto& info) { return info.param; };
INSTANTIATE_TEST_SUITE_P(Gpus, OnGpu, Values("cuda", "hip", "gfx90a", "gfx942"), kGpuName);
INSTANTIATE_TEST_SUITE_P(Cards, OnCard, Values("cuda", "hip"), kGpuName);

}  // namespace
}  // namespace longwave::test
