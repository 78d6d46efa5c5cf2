// Puts a model on its device or devices, with the KV cache that the options ask for.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "devices/backend.hpp"
#include "devices/registry.hpp"
#include "longwave/engine.hpp"
#include "models/model.hpp"

namespace longwave {

/// Padded to sizes that the GPU kernels take, or else that the CPU's cache of this scheme does.
Graph with_heads_for(const Graph& graph, bool on_gpu, const kv::Scheme& scheme);

ModelOptions model_options(const EngineOptions& options);

/// With seeded weights, so that a folder needs only its config.
Model outline_model(const std::string& model, const EngineOptions& options);

/// Throws std::invalid_argument for cache options that do not suit the model.
void check_cache_options(const Graph& graph, const EngineOptions& options);

/// `device` is where the last options.n_gpu_layers go. What the user should know is added to
/// `notes`.
std::unique_ptr<Backend> load_backend(const Device& device, const Model& model,
                                      const EngineOptions& options, BackendOptions backend,
                                      std::vector<std::string>& notes);

}  // namespace longwave
