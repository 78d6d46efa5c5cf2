#include "models/rounding.hpp"

#include <string>

#include "checkpoint/rounded_matrix.hpp"

namespace longwave {
namespace {

ScaleGroup group_for(WeightFormat format, int64_t cols) {
  if (format == WeightFormat::kFp8) return {128, 128};
  if (format != WeightFormat::kInt4) return {};
  return {1, cols % 128 == 0 ? 128 : cols % 64 == 0 ? 64 : 32};
}

}  // namespace

std::optional<WeightFormat> rounding_format(std::string_view name) {
  if (name == "fp8") return WeightFormat::kFp8;
  if (name == "int8") return WeightFormat::kInt8;
  if (name == "int4") return WeightFormat::kInt4;
  if (name == "nvfp4") return WeightFormat::kFp4;
  return {};
}

void round_weights(Graph& graph, WeightFormat format) {
  for (Node& node : graph.nodes) {
    auto* linear = node.as<op::Linear>();
    if (linear == nullptr || linear->sharding == op::Linear::Sharding::kVocabulary) continue;
    const std::string name =
        "the " + std::string(linear->name) + " matrix of layer " + std::to_string(node.layer);
    for (Projection& part : linear->parts)
      part.weight = rounded(part.weight, format, group_for(format, part.weight.cols), name);
  }
}

}  // namespace longwave
