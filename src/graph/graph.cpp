#include "graph/graph.hpp"

#include <algorithm>
#include <functional>
#include <utility>

namespace longwave {
namespace {

bool caches(const Node& node) {
  const auto* attention = node.as<op::Attention>();
  return attention != nullptr && !attention->spec.borrows;
}

}  // namespace

std::vector<float> Norm::factors() const {
  std::vector<float> values(weight.elements());
  if (present()) read_f32(weight, 0, values);
  if (offset != 0) {
    for (float& value : values) value += offset;
  }
  return values;
}

Value Graph::add(Node node) {
  nodes.push_back(std::move(node));
  return static_cast<Value>(nodes.size()) - 1;
}

bool Graph::quantised() const {
  return std::ranges::any_of(tensors(),
                             [](const Tensor& each) { return each.quantised != nullptr; });
}

bool Graph::has_experts() const {
  return std::ranges::any_of(nodes,
                             [](const Node& node) { return node.as<op::Experts>() != nullptr; });
}

std::vector<AttentionSpec> Graph::attention_layers() const {
  std::vector<AttentionSpec> specs;
  for (const Node& node : nodes) {
    if (caches(node)) specs.push_back(node.as<op::Attention>()->spec);
  }
  return specs;
}

std::vector<int> Graph::cached_layers() const {
  std::vector<int> cached;
  for (const Node& node : nodes) {
    if (caches(node)) cached.push_back(node.layer);
  }
  return cached;
}

std::vector<DeltaNetSpec> Graph::recurrent_layers() const {
  std::vector<DeltaNetSpec> specs;
  for (const Node& node : nodes) {
    if (const auto* recurrent = node.as<op::DeltaNet>()) specs.push_back(recurrent->spec);
  }
  return specs;
}

std::vector<Tensor> Graph::tensors() const {
  std::vector<Tensor> all;
  const auto keep = [&](const Tensor& tensor) {
    if (tensor.present() && (all.empty() || tensor != all.front())) all.push_back(tensor);
  };
  const auto keep_parts = [&](const std::vector<Projection>& parts) {
    for (const Projection& part : parts) {
      keep(part.weight);
      keep(part.bias);
    }
  };
  for (const Node& node : nodes) {
    if (const auto* embedding = node.as<op::Embedding>()) keep(embedding->table);
    if (const auto* features = node.as<op::Features>()) {
      keep(features->table);
      for (const op::Features::Piece& piece : features->pieces) keep(piece.norm.weight);
    }
    if (const auto* norm = node.as<op::RmsNorm>()) keep(norm->norm.weight);
    if (const auto* attention = node.as<op::Attention>()) {
      keep(attention->query_norm.weight);
      keep(attention->key_norm.weight);
      keep(attention->sinks);
    }
    if (const auto* recurrent = node.as<op::DeltaNet>())
      std::ranges::for_each(recurrent->tensors(), keep);
    if (const auto* linear = node.as<op::Linear>()) keep_parts(linear->parts);
    if (const auto* experts = node.as<op::Experts>()) {
      keep(experts->choice_bias);
      keep_parts(experts->gate_up);
      keep_parts(experts->down);
      keep(experts->scales);
    }
    if (const auto* sum = node.as<op::NormedSum>()) {
      keep(sum->input_norm.weight);
      keep(sum->branch_norm.weight);
    }
    if (const auto* inputs = node.as<op::LayerInputs>()) {
      keep(inputs->table);
      keep(inputs->norm.weight);
    }
    if (const auto* rescale = node.as<op::Rescale>()) keep(rescale->factor);
  }
  return all;
}

void assign_kv_groups(Graph& graph) {
  std::vector<int>& windows = graph.kv_windows;
  windows.clear();
  for (const AttentionSpec& spec : graph.attention_layers()) windows.push_back(spec.window);
  std::ranges::sort(windows, std::greater{});
  windows.erase(std::unique(windows.begin(), windows.end()), windows.end());
  for (Node& node : graph.nodes) {
    auto* attention = node.as<op::Attention>();
    if (attention == nullptr) continue;
    attention->spec.kv_group =
        static_cast<int>(std::ranges::find(windows, attention->spec.window) - windows.begin());
  }
}

Graph layer_range(const Graph& graph, int first, int end) {
  Graph part = graph;
  part.nodes.clear();
  if (first > 0) part.add({.op = op::Input{}, .width = graph.hidden, .layer = first});
  // Only the residual crosses from one layer to the next.
  std::vector<Value> places(graph.nodes.size(), 0);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    Node node = graph.nodes[i];
    if (node.layer < first || node.layer >= end) continue;
    for (Value* value : {&node.input, &node.branch}) {
      if (*value != kNoValue) *value = places[*value];
    }
    places[i] = part.add(std::move(node));
  }
  return part;
}

}  // namespace longwave
