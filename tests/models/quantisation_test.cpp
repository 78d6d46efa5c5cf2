#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <string>
#include <vector>

#include "checkpoint/quantised_view.hpp"
#include "graph/program.hpp"
#include "models/model.hpp"
#include "support/reference.hpp"

namespace longwave::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::vector<Tensor> matrices_of(const Graph& graph) {
  std::vector<Tensor> matrices;
  for (const Node& node : graph.nodes) {
    if (node.as<op::Linear>() == nullptr) continue;
    for (const Projection& part : node.as<op::Linear>()->parts) matrices.push_back(part.weight);
  }
  return matrices;
}

/// A letter for each matrix: FP8, 8-bit or 4-bit integers, NVFP4 or MXFP4, or - for none.
std::string formats_of(const Graph& graph) {
  std::string letters;
  for (const Tensor& matrix : matrices_of(graph))
    letters += matrix.quantised ? "--F84N"[static_cast<int>(matrix.quantised->format())] : '-';
  return letters;
}

Model tiny_with(const std::string& quantization_config, const std::string& option = "") {
  return load_model("synthetic:tiny",
                    {.overrides = R"({"tie_word_embeddings": false, "quantization_config": )" +
                                  quantization_config + "}",
                     .quantization = option});
}

std::string compressed(const std::string& weights, const std::string& more = "") {
  return R"({"quant_method": "compressed-tensors", "config_groups": {"a": {"targets": ["Linear"],
             "weights": )" +
         weights + "}}" + more + "}";
}

class MakersFile : public testing::TestWithParam<const char*> {};

TEST_P(MakersFile, HasTheWeightsThatItsMakersUnpack) {
  const MappedFile file(checkpoint_path(GetParam()) + "/reference.safetensors");
  std::span sums = parse_safetensors(file.bytes(), "reference").at("row_sums").bytes;
  const Model model = load_model(checkpoint_path(GetParam()));
  ASSERT_TRUE(model.quantised());
  for (const Tensor& matrix : matrices_of(model)) {
    std::vector<float> values(matrix.cols);
    for (int64_t row = 0; row < matrix.rows; ++row, sums = sums.subspan(sizeof(float))) {
      read_f32(matrix, row * matrix.cols, values);
      double sum = 0;
      double magnitude = 0;
      for (size_t col = 0; col < values.size(); ++col) {
        const double term = double{values[col]} * static_cast<double>(col % 7 + 1);
        sum += term;
        magnitude += std::abs(term);
      }
      float expected = 0;
      ASSERT_FALSE(sums.empty());
      std::memcpy(&expected, sums.data(), sizeof(expected));
      // Each side rounds a weight to fp32 at most twice.
      ASSERT_NEAR(sum, expected, 0x1p-22 * magnitude) << "row " << row;
    }
  }
  EXPECT_TRUE(sums.empty());
}

TEST_P(MakersFile, ItsConfigAloneGivesTheSameLayouts) {
  const Model real = load_model(checkpoint_path(GetParam()));
  const Model dummy = load_model(checkpoint_path(GetParam()), {.dummy = true});
  EXPECT_EQ(formats_of(dummy), formats_of(real));
  EXPECT_TRUE(fuse(dummy).ops == fuse(real).ops);
}

INSTANTIATE_TEST_SUITE_P(Quantised, MakersFile, testing::ValuesIn(kQuantisedCheckpoints));

TEST(QuantisationConfig, FindsModulesByEachKindOfPattern) {
  const std::pair<std::string, const char*> cases[] = {
      {R"({"quant_method": "fp8"})", "FFFFFFFFFFFFFF-"},
      {R"({"quant_method": "fp8", "modules_to_not_convert": ["model.layers.0", "gate", "o_proj"]})",
       "-------FFF-FFF-"},
      {R"({"quant_algo": "NVFP4", "ignore": ["model.layers.*.self_attn*"]})", "----NNN----NNNN"},
      {R"({"quant_method": "gptq", "bits": 4, "desc_act": true, "group_size": -1,
           "dynamic": {"-:.*1\\.mlp": {}, ".*down": {"bits": 8}}})",
       "44444484444----"},
      {compressed(R"({"num_bits": 8})", R"(, "ignore": ["re:.*[qk]_proj$", "re:mlp"])"),
       "--88888--888888"},
  };
  for (const auto& [config, formats] : cases)
    EXPECT_EQ(formats_of(tiny_with(config)), formats) << config;
}

TEST(QuantisationConfig, RefusesByName) {
  const std::pair<std::string, const char*> cases[] = {
      {R"({"quant_method": "bitsandbytes"})", R"(quant_method is "bitsandbytes")"},
      {R"({"load_in_4bit": true})", "quant_method is missing"},
      {R"({"quant_method": "fp8", "fmt": "e5m2"})", R"(fmt is "e5m2")"},
      {R"({"quant_method": "fp8", "weight_block_size": [128, 48]})",
       "weight_block_size is [128,48]"},
      {R"({"quant_method": "awq", "bits": 8, "group_size": 128})", "bits is 8"},
      {R"({"quant_method": "awq", "bits": 4, "group_size": 16})", "group_size is 16"},
      {R"({"quant_method": "awq", "bits": 4, "version": "GEMV"})", R"(version is "GEMV")"},
      {R"({"quant_method": "gptq", "bits": 3})", "bits is 3"},
      {R"({"quant_method": "gptq", "bits": 4, "desc_act": true})", "desc_act is true"},
      {R"({"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"})", "marlin"},
      {R"({"quant_method": "gptq", "bits": 4, "dynamic": {".*": {"bits": 2}}})", "bits is 2"},
      {R"({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"})", "W4A8_AWQ"},
      {R"({"quant_algo": "MIXED_PRECISION"})", "quantized_layers is missing"},
      {compressed(R"({"num_bits": 6})"), "num_bits is 6"},
      {compressed(R"({"num_bits": 4, "group_size": 256})"), "group_size is 256"},
      {compressed(R"({"num_bits": 4, "type": "float", "group_size": 64})"), "group_size is 64"},
      {compressed(R"({"num_bits": 4, "actorder": "group"})"), R"(actorder is "group")"},
      {compressed(R"({"num_bits": 4})", R"(, "format": "marlin-24")"), "marlin-24"},
      {compressed(R"({"num_bits": 4})", R"(, "sparsity_config": {"format": "sparse-bitmask"})"),
       "sparse-bitmask"},
      {compressed(R"({"num_bits": 4})", R"(, "transform_config": {"a": 1})"), "transform_config"},
      {compressed(R"({"num_bits": 4})", R"(, "ignore": ["re:("])"), R"(pattern "re:(")"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT([&] { tiny_with(each.first); },
                ThrowsMessage<std::invalid_argument>(HasSubstr(each.second)));
  }
}

TEST(Quantization, RoundsAllButTheHeadOrIsCheckedAgainstTheCheckpoint) {
  EXPECT_EQ(formats_of(tiny_with("null", "nvfp4")), "NNNNNNNNNNNNNN-");
  const std::string awq = R"({"quant_method": "awq", "bits": 4, "group_size": 128})";
  for (const char* option : {"awq", "awq_marlin", "int4"})
    EXPECT_EQ(formats_of(tiny_with(awq, option)), "44444444444444-");
  for (const char* option : {"gptq", "fp8", "int3"}) {
    EXPECT_THAT([&] { tiny_with(awq, option); },
                ThrowsMessage<std::invalid_argument>(HasSubstr("by awq")));
  }
  EXPECT_THAT([] { tiny_with("null", "awq"); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("is not quantised")));
}

}  // namespace
}  // namespace longwave::test
