#include "kv/scheme.hpp"

#include <gmock/gmock.h>

#include <set>
#include "models/model.hpp"

namespace longwave::kv {
namespace {

using enum Type;
using testing::ElementsAre;

Model model(int head_dim = 128) {
  return load_model("synthetic:qwen3-0.6b",
                    R"({"num_hidden_layers": 5, "num_key_value_heads": 2, "head_dim": )" +
                        std::to_string(head_dim) + "}");
}

std::vector<Type> parse(const char* text, int protected_layers = 1, int head_dim = 128) {
  return parse_layer_types("cache_type_k", text, model(head_dim), protected_layers);
}

TEST(LayerTypes, ProtectTheEndsUnlessTheyAreNamed) {
  EXPECT_THAT(parse("turbo4"), ElementsAre(kQ8, kTurbo4, kTurbo4, kTurbo4, kQ8));
  EXPECT_THAT(parse("turbo3", 0), testing::Each(kTurbo3));
  EXPECT_THAT(parse("0-1:bf16, turbo4"), ElementsAre(kBf16, kBf16, kTurbo4, kTurbo4, kQ8));
  EXPECT_THAT(parse("4:turbo2"), ElementsAre(kBf16, kBf16, kBf16, kBf16, kTurbo2));
  EXPECT_THAT(parse("f16", 1, 80), testing::Each(kBf16));
}

TEST(LayerTypes, ThatMakeNoSenseAreRefusedByName) {
  for (const auto& [text, reason] :
       {std::pair{"turbo5", "'turbo5' is no KV cache type"},
        {"", "'' is no KV cache type"},
        {"3-5:q8_0", "'5' is no layer of this model, which has 0 to 4"},
        {"x:q8_0", "'x' is no layer"},
        {"3-1:q8_0", "runs backwards"},
        {"0-2:q8_0,2:bf16", "layer 2 is given two types"},
        {"q8_0,turbo4", "two types have no layers"}}) {
    const auto attempt = [text] { parse(text); };
    EXPECT_THAT(attempt, testing::ThrowsMessage<std::invalid_argument>(testing::AllOf(
                             testing::HasSubstr("cache_type_k"), testing::HasSubstr(reason))));
  }
  EXPECT_THAT([] { parse("turbo4", 1, 640); },
              testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr("not 640")));
}

TEST(Scheme, CountsPagesAndExactRings) {
  const Scheme scheme{std::vector(5, LayerTypes{kBf16, kTurbo3}), 1, 2};
  EXPECT_EQ(scheme.bytes_per_token(4, model().attention_layers()[4]), 2 * (256 + 50));
  EXPECT_EQ(scheme.bytes_per_slot(model(), 8), 5 * 2 * 256 * kPageTokens * (1 + 2 + 1));
}

TEST(ExactRule, NoStepOverwritesAPageThatOneOfItsRowsReads) {
  for (const int rows : {1, 8, 128}) {
    const ExactRule rule = Scheme{{}, 1, 2}.exact_rule(rows);
    for (int first = 0; first < 700; ++first) {
      std::set<int> places;
      for (int page = 0; page <= (first + rows - 1) / kPageTokens; ++page) {
        if (!rule.exact(page, first)) continue;
        ASSERT_LT(rule.place(page), rule.slot_pages());
        ASSERT_TRUE(places.insert(rule.place(page)).second) << rows << " rows from " << first;
      }
    }
  }
}

}  // namespace
}  // namespace longwave::kv
