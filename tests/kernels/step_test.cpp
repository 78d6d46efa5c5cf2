// The step kernel, through the GPU back end, at the edges of its tiles.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "backends/cuda/cuda.hpp"
#include "backends/cuda/driver.hpp"
#include "backends/gpu/backend.hpp"
#include "kernels/scalar_model.hpp"
#include "support/reference.hpp"

namespace longwave::test {
namespace {

struct Case {
  const char* name;
  int hidden, mlp, heads, kv_heads, head_dim, vocab;
  int tokens;
  int workers;
  int pages_per_split;
};

/// Weights that keep every activation near 1, and scores sharp enough for each position to matter.
Model make_model(const Case& c) {
  const auto field = [](const char* name, int value) {
    return ",\"" + std::string(name) + "\":" + std::to_string(value);
  };
  Model model = load_model("synthetic:qwen3-8b",
                           R"({"num_hidden_layers":2,"attention_bias":true,"rope_theta":10000)" +
                               field("hidden_size", c.hidden) + field("intermediate_size", c.mlp) +
                               field("num_attention_heads", c.heads) +
                               field("num_key_value_heads", c.kv_heads) +
                               field("head_dim", c.head_dim) + field("vocab_size", c.vocab) + "}");
  model.embedding.recipe.stddev = 1;
  for (LayerWeights& layer : model.layers) {
    layer.query_norm.recipe.mean = 2;
    for (Linear* linear : {&layer.query, &layer.key, &layer.value, &layer.out, &layer.gate,
                           &layer.up, &layer.down}) {
      linear->weight.recipe.stddev = 1 / std::sqrt(static_cast<float>(linear->weight.cols));
      linear->bias.recipe.stddev = 0.3F;
    }
  }
  return model;
}

std::vector<int32_t> random_tokens(const Case& c) {
  std::mt19937 random(1);
  std::vector<int32_t> tokens(c.tokens);
  for (int32_t& token : tokens) token = static_cast<int32_t>(random() % c.vocab);
  return tokens;
}

std::unique_ptr<gpu::GpuBackend> make_backend(const Model& model, const Case& c,
                                              std::unique_ptr<gpu::Driver> driver,
                                              int64_t deadline_ns = 0) {
  // In reverse, so that a kernel that ignores the table fails.
  const int each = ceil_div(c.tokens, kPageTokens);
  std::vector<int32_t> pages(static_cast<size_t>(each) * kernels::kMaxRows);
  std::iota(pages.rbegin(), pages.rend(), 0);
  BackendOptions options;
  options.workers = c.workers;
  options.max_rows = kernels::kMaxRows;
  options.max_seq_length = c.tokens;
  options.needed_pages = std::ssize(pages);
  options.deadline_ns = deadline_ns;
  auto backend = std::make_unique<gpu::GpuBackend>(std::move(driver), model, options);
  for (int slot = 0; slot < kernels::kMaxRows; ++slot) {
    backend->map_pages(slot, 0, std::span(pages).subspan(int64_t{slot} * each, each));
  }
  gpu::Tuning tuning = gpu::default_tuning(model.config, false);
  tuning.pages_per_split = c.pages_per_split;
  backend->megakernel().tune(tuning);
  return backend;
}

std::vector<float> run(gpu::GpuBackend& backend, const Case& c, int chunk) {
  const std::vector<int32_t> tokens = random_tokens(c);
  std::vector<float> logits(tokens.size() * c.vocab);
  for (int first = 0; first < c.tokens; first += chunk) {
    std::vector<Row> rows;
    std::vector<Output> outputs;
    for (int position = first; position < std::min(first + chunk, c.tokens); ++position) {
      rows.push_back({tokens[position], 1, position});
      outputs.push_back({{}, position - first});
    }
    backend.submit(rows, outputs);
    backend.collect();
    backend.read_logits(std::span(logits).subspan(int64_t{first} * c.vocab, rows.size() * c.vocab));
  }
  return logits;
}

/// Runs the tokens in the wide kernel, among other sequences of other lengths, which have no
/// outputs.
std::vector<float> run_wide(gpu::GpuBackend& backend, const Case& c, int others, int chunk) {
  const std::vector<int32_t> tokens = random_tokens(c);
  std::vector<float> logits(tokens.size() * c.vocab);
  for (int first = 0; first < c.tokens; first += chunk) {
    std::vector<Row> rows;
    std::vector<Output> outputs;
    for (int slot = 1; slot <= others; ++slot) {
      rows.push_back({slot % c.vocab, slot, first / chunk / (1 + slot % 3)});
    }
    for (int position = first; position < std::min(first + chunk, c.tokens); ++position) {
      outputs.push_back({{}, static_cast<int32_t>(rows.size())});
      rows.push_back({tokens[position], 0, position});
    }
    backend.submit(rows, outputs);
    backend.collect();
    backend.read_logits(
        std::span(logits).subspan(int64_t{first} * c.vocab, outputs.size() * c.vocab));
  }
  return logits;
}

class CudaStep : public testing::TestWithParam<Case> {
 protected:
  void SetUp() override {
    const cuda::Survey survey = cuda::survey();
    if (survey.devices.empty()) GTEST_SKIP() << survey.problem;
    if (!survey.devices[0].problem.empty()) GTEST_SKIP() << survey.devices[0].problem;
  }
};

TEST_P(CudaStep, MatchesTheScalarModelWithTheSameBitsHoweverItRuns) {
  Case c = GetParam();
  const Model model = make_model(c);
  const std::vector<float> logits = run(*make_backend(model, c, cuda::make_driver(0)), c, 1);
  const std::vector<float> exact = scalar_logits(model, random_tokens(c), Precision::kExact);
  const double bf16_error =
      rms_error(scalar_logits(model, random_tokens(c), Precision::kBf16), exact);
  const std::vector<float> wide = run_wide(*make_backend(model, c, cuda::make_driver(0)), c, 63, 1);
  const std::vector<float> prefilled = run(*make_backend(model, c, cuda::make_driver(0)), c, 59);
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
  const auto other = make_backend(model, c, cuda::make_driver(0));
  EXPECT_TRUE(run(*other, c, 8) == logits);
  EXPECT_TRUE(run_wide(*other, c, 8, 8) == wide);
  other->megakernel().set_tracing(true);
  EXPECT_TRUE(run(*other, c, 7) == logits);
}

INSTANTIATE_TEST_SUITE_P(
    cuda, CudaStep,
    testing::Values(Case{"SmallerThanATile", 8, 1, 1, 1, 64, 15, 9, 0, 6},
                    Case{"EitherSideOfABlock", 63, 65, 2, 1, 128, 17, 9, 0, 6},
                    Case{"EitherSideOfAPanel", 513, 511, 8, 2, 64, 129, 9, 1, 6},
                    Case{"PastAWindow", 4097, 200, 1, 1, 64, 100, 9, 5, 6},
                    Case{"SeveralWindows", 96, 8200, 1, 1, 64, 100, 9, 1, 6},
                    Case{"SplitOut", 200, 64, 33, 1, 64, 100, 9, 0, 6},
                    Case{"MoreSquaresThanOneLoad", 8208, 16, 1, 1, 64, 16, 9, 0, 6},
                    Case{"ThreeBlocksOfHeads", 64, 64, 34, 2, 128, 64, 140, 0, 1},
                    Case{"SeveralRounds64", 64, 64, 3, 1, 64, 64, 800, 0, 100},
                    Case{"SeveralRounds128", 64, 64, 4, 2, 128, 64, 800, 1, 100},
                    Case{"ManySplits64", 64, 64, 4, 2, 64, 64, 1100, 0, 1},
                    Case{"ManySplits128", 64, 64, 2, 1, 128, 64, 1100, 7, 3}),
    [](const auto& info) { return info.param.name; });

/// A device on which the last worker never starts.
class MissingWorker : public gpu::Driver {
 public:
  [[nodiscard]] gpu::DeviceProperties properties() const override { return real_->properties(); }
  gpu::Allocation allocate(size_t bytes) override { return real_->allocate(bytes); }
  gpu::Allocation allocate_host(size_t bytes) override { return real_->allocate_host(bytes); }
  void describe(wave::Matrix& matrix) override { real_->describe(matrix); }
  void upload(void* target, const void* source, size_t bytes) override {
    real_->upload(target, source, bytes);
  }
  void clear(void* target, size_t bytes) override { real_->clear(target, bytes); }
  void launch(kernels::KernelChoice kernel, int workers, const kernels::Launch& launch) override {
    real_->launch(kernel, workers - 1, launch);
  }
  void download(void* target, const void* source, size_t bytes) override {
    real_->download(target, source, bytes);
  }
  std::unique_ptr<gpu::PrefillKernels> prefill_kernels() override {
    return real_->prefill_kernels();
  }
  Mark mark() override { return real_->mark(); }
  void wait(Mark mark) override { real_->wait(mark); }

 private:
  std::unique_ptr<gpu::Driver> real_ = cuda::make_driver(0);
};

constexpr Case kLarge{"Large", 1024, 3072, 16, 8, 128, 2000, 200, 0, 1};

TEST_F(CudaStep, NamesTheTaskAndCounterOfAStallAndLeavesTheCardUsable) {
  Case c = kLarge;
  c.workers = 4;
  c.tokens = 2;
  const Model model = make_model(c);
  const auto stuck = make_backend(model, c, std::make_unique<MissingWorker>(), 20'000'000);
  EXPECT_THAT([&] { run(*stuck, c, 1); },
              testing::ThrowsMessage<std::runtime_error>(testing::ContainsRegex(
                  "waited to run QKV of layer 0, tiles .*, but counter 0 stayed at 3 of 4")));
  EXPECT_NO_THROW(run(*make_backend(model, c, cuda::make_driver(0)), c, 1));
}

TEST_F(CudaStep, RepeatsItsBitsAtEveryPacing) {
  const Model model = make_model(kLarge);
  const auto backend = make_backend(model, kLarge, cuda::make_driver(0));
  const std::vector<float> logits = run(*backend, kLarge, 1);
  const std::vector<float> wide = run_wide(*backend, kLarge, 40, 8);
  for (int repeat = 0; repeat < 100; ++repeat) {
    backend->megakernel().tune({{1 + repeat % 13, 1 + repeat % 12}, kLarge.pages_per_split});
    ASSERT_TRUE(run(*backend, kLarge, 4 + repeat % 5) == logits) << repeat;
    ASSERT_TRUE(run_wide(*backend, kLarge, 8 + repeat % 49, 8) == wide) << repeat;
  }
}

}  // namespace
}  // namespace longwave::test
