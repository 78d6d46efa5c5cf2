// Which type each layer's keys and values have, and what guards their quality.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "abi/kv_format.hpp"
#include "graph/graph.hpp"

namespace longwave::kv {

using LayerTypes = std::array<Type, 2>;

struct Scheme {
  std::vector<LayerTypes> layers;  ///< Any later ones are bf16.
  int first_pages = 0;             ///< As in ExactRule.
  int recent_pages = 0;

  [[nodiscard]] Type type(int layer, int part) const {
    return layer < std::ssize(layers) ? layers[layer][part] : Type::kBf16;
  }
  [[nodiscard]] bool compresses(int part) const;
  [[nodiscard]] bool compresses() const { return compresses(kKeys) || compresses(kValues); }
  [[nodiscard]] bool has(Type type) const;

  /// For a back end whose steps hold up to `step_rows` of one sequence.
  [[nodiscard]] ExactRule exact_rule(int step_rows) const;
  /// Of one layer's keys and values.
  [[nodiscard]] int64_t bytes_per_token(int layer, const AttentionSpec& spec) const;
  /// Of a slot's exact pages.
  [[nodiscard]] int64_t bytes_per_slot(const Graph& graph, int step_rows) const;
};

/// Reads "turbo4" or "0-1:bf16,35:q8_0,turbo4" into a type for each of the graph's
/// attention_layers(). Ranges count all its layers. Where the part with no
/// range is a turbo type, `protected_layers` at each end get q8_0 in its place. Throws
/// std::invalid_argument, naming `option`.
std::vector<Type> parse_layer_types(std::string_view option, std::string_view text,
                                    const Graph& graph, int protected_layers);

}  // namespace longwave::kv
