#include "models/rounding.hpp"

#include <map>
#include <stdexcept>
#include <string_view>

#include "checkpoint/rounded_matrix.hpp"

namespace longwave {
namespace {

ScaleGroup group_for(WeightFormat format, int64_t cols) {
  if (format == WeightFormat::kFp8) return {128, 128};
  if (format != WeightFormat::kInt4) return {};
  return {1, cols % 128 == 0 ? 128 : cols % 64 == 0 ? 64 : 32};
}

}  // namespace

std::optional<WeightFormat> rounded_format(const std::string& name) {
  const std::map<std::string_view, WeightFormat> formats{{"fp8", WeightFormat::kFp8},
                                                         {"int8", WeightFormat::kInt8},
                                                         {"int4", WeightFormat::kInt4},
                                                         {"nvfp4", WeightFormat::kFp4}};
  return formats.contains(name) ? std::optional(formats.at(name)) : std::nullopt;
}

std::optional<WeightFormat> rounding_format(const std::string& option,
                                            const QuantisationConfig& checkpoint) {
  if (option.empty()) return {};
  const std::optional<WeightFormat> format = rounded_format(option);
  // vLLM names a method, and perhaps a kernel or a format after it, as in "awq_marlin".
  const std::string method =
      option == "compressed_tensors" ? "compressed-tensors" : option.substr(0, option.find('_'));
  if (checkpoint.present()) {
    if (format ? checkpoint.uses(*format) : method == checkpoint.method()) return {};
    throw std::invalid_argument("quantization is '" + option +
                                "', but the checkpoint is already quantised otherwise, by " +
                                checkpoint.method() + "; leave the option out");
  }
  if (format) return format;
  throw std::invalid_argument("quantization is '" + option +
                              "', but the checkpoint is not quantised; it can be rounded to fp8, "
                              "int8, int4 or nvfp4");
}

void round_weights(Graph& graph, WeightFormat format) {
  using enum op::Linear::Sharding;
  for (Node& node : graph.nodes) {
    const auto round_parts = [&](std::string_view matrix, std::vector<Projection>& parts) {
      const std::string name =
          "the " + std::string(matrix) + " matrix of layer " + std::to_string(node.layer);
      for (Projection& part : parts)
        part.weight = rounded(part.weight, format, group_for(format, part.weight.cols), name);
    };
    if (auto* experts = node.as<op::Experts>()) {
      round_parts("experts' gate/up", experts->gate_up);
      round_parts("experts' down", experts->down);
    }
    // A router is small, and an error in it changes which experts run.
    auto* linear = node.as<op::Linear>();
    if (linear != nullptr && linear->sharding != kVocabulary && linear->sharding != kWhole)
      round_parts(linear->name, linear->parts);
  }
}

}  // namespace longwave
