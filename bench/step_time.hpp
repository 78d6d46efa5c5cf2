// Times one step, run over and over.
#pragma once

#include <chrono>
#include <span>
#include <string_view>

#include "devices/backend.hpp"
#include "longwave/engine.hpp"

namespace longwave {

/// Keys and values of one type, with the engine's default guards.
inline kv::Scheme default_scheme(const Graph& graph, std::string_view type_name) {
  const EngineOptions defaults;
  kv::Scheme scheme{
      {}, defaults.kv_first_tokens / kPageTokens, defaults.kv_recent_tokens / kPageTokens};
  for (const kv::Type type :
       kv::parse_layer_types("KV_TYPE", type_name, graph, defaults.kv_protected_layers)) {
    scheme.layers.push_back({type, type});
  }
  return scheme;
}

/// The mean of `steps`, by the host's clock, with `ahead` of them kept in the queue.
inline double mean_step_ms(Backend& backend, std::span<const Row> rows,
                           std::span<const Output> outputs, int steps, int ahead) {
  for (int i = 0; i < ahead; ++i) backend.submit(rows, outputs);
  backend.collect();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < steps; ++i) {
    backend.submit(rows, outputs);
    backend.collect();
  }
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  for (int i = 1; i < ahead; ++i) backend.collect();
  return time.count() / steps;
}

}  // namespace longwave
