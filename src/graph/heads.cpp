#include "graph/heads.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <ranges>
#include <utility>
#include <vector>

namespace longwave {
namespace {

/// For each feature of a new head, the old one's, or kZeros.
using Features = std::vector<int32_t>;

/// Over all of `width`, which holds whole heads of `head_dim`.
Features for_each_head(const Features& features, int64_t width, int head_dim) {
  Features all;
  for (int32_t first = 0; first < width; first += head_dim) {
    for (const int32_t feature : features)
      all.push_back(feature == kZeros ? kZeros : first + feature);
  }
  return all;
}

void rearrange_vector(Tensor& vector, const Features& features, int head_dim) {
  if (vector.present()) vector = vector.select_cols(for_each_head(features, vector.cols, head_dim));
}

void rearrange_outputs(Projection& part, const Features& features, int head_dim) {
  part.weight = part.weight.select_rows(for_each_head(features, part.weight.rows, head_dim));
  rearrange_vector(part.bias, features, head_dim);
}

/// How many of a projection's parts come before the values.
int rotated_parts(const AttentionSpec& spec) { return spec.heads > 0 ? 2 : 1; }

/// Queries and keys meet only in their dot products, so any order will do that they share.
void rearrange_queries_and_keys(Graph& graph, Value value, const Features& features) {
  auto& attention = std::get<op::Attention>(graph.nodes[value].op);
  const int head_dim = attention.spec.head_dim;
  auto& qkv = std::get<op::Linear>(graph.nodes[graph.nodes[value].input].op);
  for (Projection& part : qkv.parts | std::views::take(rotated_parts(attention.spec)))
    rearrange_outputs(part, features, head_dim);
  rearrange_vector(attention.query_norm.weight, features, head_dim);
  rearrange_vector(attention.key_norm.weight, features, head_dim);
}

void pad_attention(Graph& graph, Value value, int head_dim) {
  AttentionSpec& spec = std::get<op::Attention>(graph.nodes[value].op).spec;
  Features paired(head_dim, kZeros);
  std::iota(paired.begin(), paired.begin() + spec.head_dim / 2, 0);
  std::iota(paired.begin() + head_dim / 2, paired.begin() + (head_dim + spec.head_dim) / 2,
            spec.head_dim / 2);
  rearrange_queries_and_keys(graph, value, paired);

  Features in_order(head_dim, kZeros);
  std::iota(in_order.begin(), in_order.begin() + spec.head_dim, 0);
  Node& qkv = graph.nodes[graph.nodes[value].input];
  for (Projection& part :
       std::get<op::Linear>(qkv.op).parts | std::views::drop(rotated_parts(spec)))
    rearrange_outputs(part, in_order, spec.head_dim);
  for (Node& reader : graph.nodes) {
    if (reader.input != value) continue;
    for (Projection& part : std::get<op::Linear>(reader.op).parts) {
      rearrange_vector(part.weight, in_order, spec.head_dim);
    }
  }

  qkv.width = qkv.width / spec.head_dim * head_dim;
  spec.head_dim = head_dim;
  spec.rope.inverse_frequencies.resize(head_dim / 2);
  graph.nodes[value].width = spec.query_width();
}

void halve_attention(Graph& graph, Value value) {
  AttentionSpec& spec = std::get<op::Attention>(graph.nodes[value].op).spec;
  const int half = spec.head_dim / 2;
  Features paired(spec.head_dim);
  for (int i = 0; i < spec.head_dim; ++i) paired[i] = halved_feature(i, half);
  rearrange_queries_and_keys(graph, value, paired);

  // A group's first halves come before its second ones.
  const int group_width = spec.group_heads() * spec.head_dim;
  Features grouped(group_width);
  for (int i = 0; i < group_width; ++i)
    grouped[i] =
        i % (group_width / 2) / half * spec.head_dim + 2 * i / group_width * half + i % half;
  rearrange_outputs(std::get<op::Linear>(graph.nodes[graph.nodes[value].input].op).parts[0],
                    grouped, group_width);
  for (Projection& part : std::get<op::Linear>(graph.nodes[value + 1].op).parts)
    rearrange_vector(part.weight, grouped, group_width);

  spec.heads *= 2;
  spec.kv_heads *= 2;
  spec.head_dim = half;
  spec.halved = true;
}

void pad_recurrent(Graph& graph, Value value, int size) {
  auto& layer = std::get<op::DeltaNet>(graph.nodes[value].op);
  DeltaNetSpec& spec = layer.spec;
  const auto in_order = [&](int old_size) {
    Features features(size, kZeros);
    std::iota(features.begin(), features.begin() + old_size, 0);
    return features;
  };
  Node& projection = graph.nodes[graph.nodes[value].input];
  std::vector<Projection>& parts = std::get<op::Linear>(projection.op).parts;
  for (size_t part = 0; part < parts.size(); ++part) {
    const int old_size = part < 2 ? spec.key_dim : spec.value_dim;
    rearrange_outputs(parts[part], in_order(old_size), old_size);
    if (part >= layer.convolutions.size()) continue;
    Tensor& taps = layer.convolutions.at(part);
    taps = taps.select_rows(for_each_head(in_order(old_size), taps.rows, old_size));
  }
  rearrange_vector(layer.norm.weight, in_order(spec.value_dim), spec.value_dim);
  for (Projection& part : std::get<op::Linear>(graph.nodes[value + 1].op).parts)
    rearrange_vector(part.weight, in_order(spec.value_dim), spec.value_dim);

  spec.unpadded_key_dim = std::exchange(spec.key_dim, size);
  spec.unpadded_value_dim = std::exchange(spec.value_dim, size);
  projection.width = spec.projected_width();
  graph.nodes[value].width = spec.value_width();
}

}  // namespace

Graph pad_recurrent_heads(Graph graph, int size) {
  for (Value value = 0; value < std::ssize(graph.nodes); ++value) {
    const auto* layer = graph.nodes[value].as<op::DeltaNet>();
    if (layer != nullptr && std::min(layer->spec.key_dim, layer->spec.value_dim) < size)
      pad_recurrent(graph, value, size);
  }
  return graph;
}

void spread_rope(Graph& graph, Value attention) {
  AttentionSpec& spec = std::get<op::Attention>(graph.nodes[attention].op).spec;
  const int half = spec.head_dim / 2;
  const auto turned = static_cast<int>(spec.rope.inverse_frequencies.size());
  spec.rope.inverse_frequencies.resize(half);
  if (turned == 0 || turned == half) return;
  Features features(spec.head_dim);
  for (int i = 0; i < half; ++i) {
    features[i] = i < turned ? i : turned + i;
    features[half + i] = i < turned ? turned + i : half + i;
  }
  rearrange_queries_and_keys(graph, attention, features);
}

Graph pad_heads(Graph graph, int head_dim) {
  for (Value value = 0; value < std::ssize(graph.nodes); ++value) {
    const auto* attention = graph.nodes[value].as<op::Attention>();
    if (attention != nullptr && attention->spec.head_dim % head_dim != 0)
      pad_attention(graph, value, ceil_div(attention->spec.head_dim, head_dim) * head_dim);
  }
  return graph;
}

Graph halve_heads(Graph graph, int head_dim) {
  for (Value value = 0; value < std::ssize(graph.nodes); ++value) {
    const auto* attention = graph.nodes[value].as<op::Attention>();
    if (attention != nullptr && attention->spec.head_dim == 2 * head_dim)
      halve_attention(graph, value);
  }
  return graph;
}

Graph round_heads_up(Graph graph) {
  constexpr unsigned kLeast = 64;
  for (Value value = 0; value < std::ssize(graph.nodes); ++value) {
    const auto* attention = graph.nodes[value].as<op::Attention>();
    if (attention == nullptr) continue;
    const unsigned size = attention->spec.head_dim;
    if (const unsigned padded = std::max(kLeast, std::bit_ceil(size)); padded > size)
      pad_attention(graph, value, static_cast<int>(padded));
  }
  return graph;
}

}  // namespace longwave
