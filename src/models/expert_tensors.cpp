#include "models/expert_tensors.hpp"

#include <cstdint>
#include <utility>
#include <vector>

namespace longwave {
namespace {

std::string find_router(const TensorSource& source, const std::string& layer, const char* usual) {
  for (const char* name : {usual, "mlp.gate", "block_sparse_moe.router"}) {
    if (source.has(layer + name + ".weight")) return name;
  }
  return usual;
}

class ExpertReader {
 public:
  /// `block` starts the names of the experts' tensors.
  ExpertReader(const TensorSource& source, std::string block, int hidden, int channels,
               const ExpertLayout& layout)
      : source_(source),
        block_(std::move(block)),
        hidden_(hidden),
        channels_(channels),
        layout_(layout) {}

  [[nodiscard]] Projection projection(const std::string& module, int outputs, int inputs) const {
    return {source_.take(module + ".weight", {outputs, inputs}),
            layout_.biases ? source_.take(module + ".bias", {outputs}) : Tensor{}};
  }

  void take_routed(op::Experts& experts) const {
    const int count = experts.routing.experts;
    for (const auto& [gate_up, down] : {std::pair("experts.gate_up_proj", "experts.down_proj"),
                                        std::pair("input_linear.weight", "output_linear.weight")}) {
      if (!source_.has(block_ + gate_up) && !source_.has(block_ + gate_up + "_blocks")) continue;
      experts.gate_up = stack(block_ + gate_up, count, 2, channels_, hidden_);
      experts.down = stack(block_ + down, count, 1, hidden_, channels_);
      return;
    }
    const bool numbered = source_.has(block_ + "experts.0.w1.weight");
    for (int expert = 0; expert < count; ++expert) {
      const std::string own = block_ + "experts." + std::to_string(expert) + ".";
      for (const char* name : {numbered ? "w1" : "gate_proj", numbered ? "w3" : "up_proj"})
        experts.gate_up.push_back(projection(own + name, channels_, hidden_));
      experts.down.push_back(projection(own + (numbered ? "w2" : "down_proj"), hidden_, channels_));
    }
  }

  /// They are stored as one wide MLP, which is the sum of its slices.
  void take_shared(op::Experts& experts) const {
    const int width = experts.routing.shared * channels_;
    const std::string mlp =
        block_ + (experts.routing.gates_shared ? "shared_expert." : "shared_experts.");
    const auto weight = [&](const char* name, int outputs, int inputs) {
      return source_.take(mlp + name + ".weight", {outputs, inputs});
    };
    const Tensor gate = weight("gate_proj", width, hidden_);
    const Tensor up = weight("up_proj", width, hidden_);
    const Tensor down = weight("down_proj", hidden_, width);
    for (int first = 0; first < width; first += channels_) {
      experts.gate_up.push_back({.weight = gate.part(first, channels_, 0, hidden_)});
      experts.gate_up.push_back({.weight = up.part(first, channels_, 0, hidden_)});
      experts.down.push_back({.weight = down.part(0, hidden_, first, channels_)});
    }
  }

 private:
  /// `count` experts' `parts` matrices of [outputs, inputs], expert by expert.
  [[nodiscard]] std::vector<Projection> stack(const std::string& name, int count, int parts,
                                              int outputs, int inputs) const {
    const int rows = parts * outputs;
    const std::vector<Tensor> weights =
        source_.has(name + "_blocks") ? source_.take_blocks(name, {count, rows, inputs}, parts)
                                      : floats(name, count, parts, outputs, inputs);
    const Tensor biases = layout_.biases ? source_.take(name + "_bias", {count, rows}) : Tensor{};
    std::vector<Projection> projections;
    for (int i = 0; i < count * parts; ++i) {
      Projection& made = projections.emplace_back(Projection{.weight = weights[i]});
      if (!biases.present()) continue;
      made.bias =
          biases.part(i / parts, 1, 0, rows).select_cols(outputs_of(i % parts, parts, outputs));
    }
    return projections;
  }

  [[nodiscard]] std::vector<Tensor> floats(const std::string& name, int count, int parts,
                                           int outputs, int inputs) const {
    const int rows = parts * outputs;
    const Tensor all = source_.take(
        name, layout_.transposed ? Shape{count, inputs, rows} : Shape{count, rows, inputs});
    std::vector<Tensor> weights;
    weights.reserve(static_cast<size_t>(count) * parts);
    for (int64_t i = 0; i < int64_t{count} * parts; ++i) {
      weights.push_back(layout_.transposed ? all.part(i / parts * inputs, inputs, 0, rows)
                                                 .transposed()
                                                 .select_rows(outputs_of(
                                                     static_cast<int>(i % parts), parts, outputs))
                                           : all.part(i * outputs, outputs, 0, inputs));
    }
    return weights;
  }

  /// Where one part's outputs are among an expert's.
  [[nodiscard]] std::vector<int32_t> outputs_of(int part, int parts, int outputs) const {
    std::vector<int32_t> places(outputs);
    for (int i = 0; i < outputs; ++i)
      places[i] = layout_.transposed ? i * parts + part : part * outputs + i;
    return places;
  }

  const TensorSource& source_;
  std::string block_;
  int hidden_;
  int channels_;
  ExpertLayout layout_;
};

}  // namespace

std::vector<Projection> take_experts(const TensorSource& source, const std::string& layer,
                                     int hidden, int channels, const ExpertLayout& layout,
                                     op::Experts& experts) {
  const std::string name = find_router(source, layer, layout.router);
  const std::string block = layout.in_block ? layer + name.substr(0, name.find('.') + 1) : layer;
  const ExpertReader reader(source, block, hidden, channels, layout);
  const Routing& routing = experts.routing;
  std::vector router{reader.projection(layer + name, routing.experts, hidden)};
  if (routing.gates_shared)
    router.push_back(reader.projection(block + "shared_expert_gate", 1, hidden));
  if (routing.scores == Routing::Scores::kSigmoid)
    experts.choice_bias = source.take(layer + name + ".e_score_correction_bias", {routing.experts});
  reader.take_routed(experts);
  if (routing.shared > 0) reader.take_shared(experts);
  return router;
}

}  // namespace longwave
