// Heads of 512, which the kernels take as two halves, in a model whose last layers borrow them. The
// context is long enough for several rounds and splits.
#include "kernels/scalar_model.hpp"
#include "kernels/step_rig.hpp"
#include "support/gpus.hpp"
#include "support/reference.hpp"

namespace longwave::test {
namespace {

class HalvedHeads : public GpuTest<std::string> {
 protected:
  HalvedHeads() {
    for (Node& node : model_.nodes) {
      // Scores have no scale, so these set how sharp they are.
      if (auto* attention = node.as<op::Attention>())
        attention->query_norm.weight.recipe.mean = 0.1F;
      auto* linear = node.as<op::Linear>();
      if (linear == nullptr) continue;
      for (Projection& part : linear->parts) {
        if (!part.weight.selection) part.weight.recipe.stddev = 0.2F;
      }
    }
  }

  void expect_the_scalar_model(const BackendOptions& options) {
    constexpr int kDecoded = 3;
    const int length = emulated(gpu()) ? 76 : 840;
    const Case c{"", 0, 0, 0, 0, 0, model_.vocab, length, 0, emulated(gpu()) ? 1 : 7};
    const std::vector<int32_t> tokens = random_tokens(c);
    const std::vector<float> exact = scalar_logits(model_, tokens, Precision::kExact);
    const double bf16_error = rms_error(scalar_logits(model_, tokens, Precision::kBf16), exact);
    const auto backend = make_backend(model_, c, open(), options);
    EXPECT_LE(rms_error(run(*backend, c, 59), exact), 1.5 * bf16_error);

    // In the narrow kernel, the wide one, and beside a prompt.
    for (const auto& [others, prompt] : {std::pair{0, 0}, {17, 0}, {0, 9}}) {
      std::vector<Row> rows;
      std::vector<Output> outputs;
      for (int position = length - kDecoded; position < length; ++position) {
        outputs.push_back({{}, static_cast<int32_t>(rows.size())});
        rows.push_back({tokens[position], 1, position});
      }
      for (int slot = 2; slot < 2 + others; ++slot) rows.push_back({slot, slot, 0});
      for (int position = 0; position < prompt; ++position) rows.push_back({position, 0, position});
      backend->submit(rows, outputs);
      backend->collect();
      std::vector<float> logits(size_t{kDecoded} * c.vocab);
      backend->read_logits(logits);
      EXPECT_LE(rms_error(logits, std::span(exact).last(logits.size())), 1.5 * bf16_error)
          << others << ", " << prompt;
    }
  }

 private:
  Model model_ = load_model("synthetic:gemma-4-31b", R"({
      "num_hidden_layers": 3, "num_kv_shared_layers": 2, "hidden_size": 32, "intermediate_size": 16,
      "layer_types": ["full_attention", "full_attention", "full_attention"], "vocab_size": 64,
      "num_attention_heads": 4, "num_global_key_value_heads": 2})");
};

INSTANTIATE_TEST_SUITE_P(Gpus, HalvedHeads, testing::Values("cuda", "hip", "gfx942"),
                         [](const auto& test) { return test.param; });

TEST_P(HalvedHeads, AreTheScalarModels) { expect_the_scalar_model({}); }

TEST_P(HalvedHeads, MayBeCompressed) {
  BackendOptions options;
  options.kv = {.layers = {{kv::Type::kQ8, kv::Type::kQ8}}, .first_pages = 0, .recent_pages = 1};
  expect_the_scalar_model(options);
}

}  // namespace
}  // namespace longwave::test
