// Mixtures of experts in the narrow kernel, the wide one and prefill, against the scalar model.
#include <utility>

#include "devices/gpu/backend.hpp"
#include "devices/routed_model.hpp"
#include "kernels/scalar_model.hpp"
#include "support/gpus.hpp"

namespace longwave::test::routed {
namespace {

using kernels::kMaxRows;
using kernels::kNarrowRows;

constexpr int kMostRows = 200;

/// Attention adds nothing to these models, so each row may be a sequence of its own.
class Steps {
 public:
  Steps(std::unique_ptr<gpu::Driver> driver, const Model& model, WeightFormat format,
        bool invariant)
      : backend_(std::move(driver), model, options_of(format, invariant)), vocab_(model.vocab) {
    for (int32_t slot = 0; slot < kMostRows; ++slot) backend_.map_pages(0, slot, 0, {&slot, 1});
  }

  std::vector<float> logits(std::span<const TokenId> tokens, size_t step_rows) {
    std::vector<float> all(tokens.size() * vocab_);
    for (size_t first = 0; first < tokens.size(); first += step_rows) {
      std::vector<Row> rows;
      std::vector<Output> outputs;
      for (int row = 0; std::cmp_less(row, std::min(step_rows, tokens.size() - first)); ++row) {
        rows.push_back({tokens[first + row], row, 0});
        outputs.push_back({{}, row});
      }
      backend_.submit(rows, outputs);
      backend_.collect();
      backend_.read_logits(std::span(all).subspan(first * vocab_, rows.size() * vocab_));
    }
    return all;
  }

  [[nodiscard]] ExpertStats stats() const { return backend_.expert_stats(); }

 private:
  static BackendOptions options_of(WeightFormat format, bool invariant) {
    BackendOptions options;
    options.weights = format;
    options.batch_invariant = invariant;
    options.max_seq_length = kPageTokens;
    options.max_rows = options.slots = kMostRows;
    options.wanted_pages = options.needed_pages = kMostRows;
    return options;
  }

  gpu::GpuBackend backend_;
  size_t vocab_;
};

class GpuExperts : public GpuTest<std::string> {
 protected:
  /// The tokens are repeated, to fill more than the wide kernel.
  void expect_right(const Model& model, std::vector<TokenId> tokens, int distinct) {
    for (size_t i = 0; tokens.size() <= kMaxRows; ++i) tokens.push_back(tokens[i]);
    const std::vector<float> exact = scalar_logits(model, tokens, Precision::kExact);
    const auto expect_near = [&](std::span<const float> logits) {
      EXPECT_LE(relative_error(logits, std::span(exact).first(logits.size())), kSmallModelError);
    };
    const auto starts = [](const std::vector<float>& part, const std::vector<float>& whole) {
      return std::equal(part.begin(), part.end(), whole.begin());
    };
    const auto first = [&](int count) { return std::span(tokens).first(count); };

    Steps plain(open(), model, WeightFormat::kBf16, false);
    expect_near(plain.logits(tokens, tokens.size()));
    EXPECT_EQ(plain.stats().distinct, distinct);
    expect_near(plain.logits(first(kMaxRows), kMaxRows));
    EXPECT_EQ(plain.stats().layers, 2);
    EXPECT_EQ(plain.stats().distinct, 2 * distinct);
    expect_near(plain.logits(first(19), 19));
    const std::vector<float> narrow = plain.logits(first(kNarrowRows + 1), kNarrowRows);
    expect_near(narrow);
    EXPECT_TRUE(starts(plain.logits(first(3), 1), narrow));
    Steps packed(open(), model, WeightFormat::kPacked, false);
    EXPECT_TRUE(starts(packed.logits(first(5), 5), narrow));

    Steps invariant(open(), model, WeightFormat::kPacked, true);
    const std::vector<float> large = invariant.logits(tokens, tokens.size());
    expect_near(large);
    EXPECT_TRUE(starts(invariant.logits(first(41), 40), large));
  }
};

INSTANTIATE_TEST_SUITE_P(Gpus, GpuExperts, testing::Values("cuda", "hip", "gfx942"),
                         [](const auto& test) { return test.param; });

class EveryTargetsExperts : public GpuExperts {};
INSTANTIATE_TEST_SUITE_P(Gpus, EveryTargetsExperts,
                         testing::Values("cuda", "hip", "gfx90a", "gfx942", "gfx950"),
                         [](const auto& test) { return test.param; });

TEST_P(EveryTargetsExperts, NoTwoRowsAgree) {
  expect_right(routed_by_token(), first_tokens(), kExperts);
}

TEST_P(GpuExperts, AllTheRowsChooseOne) {
  std::vector<float> bias;
  expect_right(routed_to_one(bias), random_tokens(kMostRows, kVocab, 1), 1);
}

TEST_P(GpuExperts, NearlyAllRowsAgree) {
  std::vector<TokenId> tokens(40, 3);
  tokens[2] = 8;
  expect_right(routed_by_token(), tokens, 2 * kTopK);
}

TEST_P(GpuExperts, AllAreTied) {
  Model model = routed_by_token();
  zero(linear_named(model, "router").weight);
  expect_right(model, first_tokens(), kTopK);
}

TEST_P(GpuExperts, MayBeQuantised) {
  for (const char* format : {"fp8", "int8", "int4", "nvfp4"}) {
    SCOPED_TRACE(format);
    expect_right(routed_by_token({.overrides = sizes(), .quantization = format}), {0, 4, 8},
                 3 * kTopK);
  }
}

TEST_P(GpuExperts, MayBeHundredsOfWhichARowTakesMany) {
  expect_right(routed_by_token({.overrides = sizes(R"(, "num_experts": 500,
                   "num_experts_per_tok": 10, "moe_intermediate_size": 24)")}),
               {49, 0, 12, 25, 38}, 50);
}

TEST_P(GpuExperts, MayHaveMoreColumnsThanAWorkerHolds) {
  const std::string channels = emulated(gpu()) ? "2120" : "4168";
  expect_right(routed_by_token({.overrides = sizes(R"(, "num_experts": 4, "hidden_size": 64,
                   "moe_intermediate_size": )" + channels)}),
               {0, 1}, 4);
}

TEST_P(GpuExperts, MayHaveMoreOutputsThanAPass) {
  const std::string hidden = emulated(gpu()) ? "584" : "8584";
  expect_right(routed_by_token({.overrides = sizes(R"(, "num_experts": 6,
                   "moe_intermediate_size": 72, "hidden_size": )" +
                                                   hidden)}),
               {2, 0, 1}, 6);
}

}  // namespace
}  // namespace longwave::test::routed
