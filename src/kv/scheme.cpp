#include "kv/scheme.hpp"

#include <algorithm>
#include <charconv>
#include <optional>
#include <stdexcept>
#include <string>

#include "kv/codec.hpp"

namespace longwave::kv {
namespace {

std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

int parse_layer(std::string_view given, int layers) {
  const std::string_view text = trimmed(given);
  int layer = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), layer);
  if (error != std::errc() || end != text.end() || layer < 0 || layer >= layers) {
    throw std::invalid_argument("'" + std::string(text) +
                                "' is no layer of this model, which has 0 to " +
                                std::to_string(layers - 1));
  }
  return layer;
}

std::vector<Type> parse(std::string_view text, const Graph& graph, int protected_layers) {
  std::vector<std::optional<Type>> named(graph.layers);
  std::optional<Type> rest;
  for (size_t start = 0; start <= text.size();) {
    const std::string_view item = text.substr(start, text.find(',', start) - start);
    start += item.size() + 1;
    const size_t colon = item.find(':');
    const Type type =
        parse_type(trimmed(colon == std::string_view::npos ? item : item.substr(colon + 1)));
    // Smaller heads are padded.
    for (const AttentionSpec& spec : graph.attention_layers()) {
      check_head_dim(type, std::max(spec.head_dim, kMostHeadDim));
    }
    if (colon == std::string_view::npos) {
      if (rest)
        throw std::invalid_argument(
            "two types have no layers; give all but one a range, as in 0-1:bf16");
      rest = type;
      continue;
    }
    const std::string_view range = item.substr(0, colon);
    const size_t dash = range.find('-');
    const int first = parse_layer(range.substr(0, dash), graph.layers);
    const int last =
        dash == std::string_view::npos ? first : parse_layer(range.substr(dash + 1), graph.layers);
    if (last < first)
      throw std::invalid_argument("the range " + std::string(range) + " runs backwards");
    for (int layer = first; layer <= last; ++layer) {
      if (named[layer])
        throw std::invalid_argument("layer " + std::to_string(layer) + " is given two types");
      named[layer] = type;
    }
  }
  const std::vector<int> layers = graph.cached_layers();
  const auto count = static_cast<int>(layers.size());
  std::vector<Type> types(count, rest.value_or(Type::kBf16));
  for (int i = 0; i < count; ++i) {
    const bool at_an_end = std::min(i, count - 1 - i) < protected_layers;
    if (at_an_end && types[i] != Type::kBf16) types[i] = Type::kQ8;
    types[i] = named[layers[i]].value_or(types[i]);
  }
  return types;
}

}  // namespace

bool Scheme::compresses(int part) const {
  return std::ranges::any_of(layers,
                             [&](const LayerTypes& types) { return types[part] != Type::kBf16; });
}

bool Scheme::has(Type type) const {
  return std::ranges::any_of(layers, [&](const LayerTypes& types) {
    return types[kKeys] == type || types[kValues] == type;
  });
}

ExactRule Scheme::exact_rule(int step_rows) const {
  return {first_pages, recent_pages,
          recent_pages > 0 ? recent_pages + ceil_div(step_rows - 1, kPageTokens) : 0};
}

int64_t Scheme::bytes_per_token(int layer, const AttentionSpec& spec) const {
  return int64_t{spec.kv_heads} * (vector_bytes(type(layer, kKeys), spec.head_dim) +
                                   vector_bytes(type(layer, kValues), spec.head_dim));
}

int64_t Scheme::bytes_per_slot(const Graph& graph, int step_rows) const {
  const std::vector<AttentionSpec> specs = graph.attention_layers();
  int64_t bytes = 0;
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    const int64_t parts = 2 - std::ranges::count(layers[layer], Type::kBf16);
    bytes += parts * vector_bytes(Type::kBf16, specs[layer].kv_width());
  }
  return bytes * exact_rule(step_rows).slot_pages() * kPageTokens;
}

std::vector<Type> parse_layer_types(std::string_view option, std::string_view text,
                                    const Graph& graph, int protected_layers) {
  try {
    return parse(text, graph, protected_layers);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(std::string(option) + " is '" + std::string(text) +
                                "': " + error.what());
  }
}

}  // namespace longwave::kv
