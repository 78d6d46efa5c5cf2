#include "engine/load.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <stdexcept>

#include "devices/cpu/cpu.hpp"
#include "devices/gpu/lowering.hpp"
#include "devices/hybrid/hybrid.hpp"
#include "engine/ranks.hpp"
#include "graph/heads.hpp"
#include "graph/program.hpp"
#include "graph/shard.hpp"
#include "kv/key_means.hpp"
#include "kv/page_pool.hpp"

namespace longwave {
namespace {

constexpr int kMostExactTokens = 1 << 16;

/// For layers [first, end), on a GPU or on the CPU.
kv::Scheme scheme_of(const Graph& graph, const EngineOptions& options, bool on_cpu, int first,
                     int end) {
  const auto parse = [&](std::string name, const std::string& general, const std::string& for_cpu) {
    const bool own = on_cpu && !for_cpu.empty();
    return kv::parse_layer_types(own ? name += "_cpu" : name, own ? for_cpu : general, graph,
                                 options.kv_protected_layers);
  };
  const auto keys = parse("cache_type_k", options.cache_type_k, options.cache_type_k_cpu);
  const auto values = parse("cache_type_v", options.cache_type_v, options.cache_type_v_cpu);
  kv::Scheme scheme{.layers = {},
                    .first_pages = static_cast<int>(pages_for(options.kv_first_tokens)),
                    .recent_pages = static_cast<int>(pages_for(options.kv_recent_tokens))};
  const std::vector<int> layers = graph.cached_layers();
  for (size_t i = 0; i < layers.size(); ++i) {
    if (layers[i] >= first && layers[i] < end) scheme.layers.push_back({keys[i], values[i]});
  }
  return scheme.compresses() ? scheme : kv::Scheme{};
}

void centre_keys(Backend& backend, const Graph& graph) {
  const std::vector<int32_t> tokens = kv::survey_tokens(graph);
  // Eight at a time, which gives the same means whatever the limits on a step.
  const int step_rows = std::min(8, backend.info().max_scored_rows());
  const std::vector<float> keys = backend.survey_keys([&] {
    for (int group = 0; group < std::ssize(graph.kv_windows); ++group)
      backend.map_pages(group, 0, 0, std::array{0});
    std::vector<Row> rows;
    for (int position = 0; position < kPageTokens; ++position) {
      rows.push_back({.token = tokens[position], .slot = 0, .position = position});
      if (std::ssize(rows) < step_rows && position + 1 < kPageTokens) continue;
      backend.submit(rows, {});
      backend.collect();
      rows.clear();
    }
  });
  backend.set_key_means(kv::key_means(keys, graph));
}

/// What keeps a model's layers on one device; empty if nothing does.
std::string_view indivisible_part(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (node.as<op::DeltaNet>() != nullptr) return "recurrent layers";
    if (node.as<op::LayerInputs>() != nullptr) return "an embedding for each layer";
    const auto* attention = node.as<op::Attention>();
    if (attention != nullptr && attention->spec.borrows) return "shared keys and values";
  }
  return {};
}

/// The GPU then runs every step as a large one, with a trip to the CPU in each layer.
void leave_experts_to_the_cpu(const Graph& graph, const EngineOptions& options,
                              const BackendOptions& on_cpu, BackendOptions& on_gpu) {
  if (std::ranges::any_of(graph.nodes,
                          [](const Node& node) { return node.as<op::NormedSum>() != nullptr; })) {
    throw std::invalid_argument(
        "cpu_moe cannot take experts that stand beside an MLP, as this model's do; use "
        "n_gpu_layers");
  }
  if (on_gpu.kv.compresses() && options.speculate != "off") {
    throw std::invalid_argument(
        "with cpu_moe and a compressed KV cache, drafts would change the answer; drop one of the "
        "three");
  }
  // It costs little beside the CPU's time.
  on_gpu.batch_invariant = !on_gpu.kv.compresses();
  on_gpu.decodes_apart = on_gpu.plans_ahead = false;
  for (int* limit : {&on_gpu.max_rows, &on_gpu.slots})
    *limit = *limit > 0 ? std::min(*limit, cpu::kMaxRows) : cpu::kMaxRows;
  on_gpu.host_experts = cpu::make_experts(graph, on_cpu);
}

/// Names the quantised matrices that some rank cannot hold so.
void note_dequantised(const Graph& graph, int ranks, std::vector<std::string>& notes) {
  if (!graph.quantised()) return;
  std::map<std::string_view, std::set<int>> layers;
  for (int rank = 0; rank < ranks; ++rank) {
    const Program program = ranks == 1 ? fuse(graph) : fuse(shard(graph, rank, ranks));
    for (const Stage& stage : program.stages) {
      if (stage.kind != TaskKind::kGemm || is_quantised(program.ops[stage.op].quantised.format))
        continue;
      for (const Projection& part : stage.parts) {
        if (part.weight.quantised) layers[program.ops[stage.op].name].insert(stage.layer);
      }
    }
  }
  for (const auto& [name, held] : layers) {
    notes.push_back("the " + std::string(name) + " matrix is held dequantised, in bf16, in " +
                    std::to_string(held.size()) + " of " + std::to_string(graph.layers) +
                    " layers, since its parts differ in format or a head or a rank ends within "
                    "one of its groups");
  }
}

}  // namespace

Graph with_heads_for(const Graph& graph, bool on_gpu, const kv::Scheme& scheme) {
  if (on_gpu) return gpu::with_kernel_heads(graph);
  return scheme.compresses() ? round_heads_up(graph) : graph;
}

ModelOptions model_options(const EngineOptions& options) {
  return {.overrides = options.hf_overrides,
          .max_seq_length = options.max_seq_length,
          .lora = options.lora,
          .quantization = options.quantization,
          .dummy = options.load_format == "dummy",
          .experts_on_host = options.cpu_moe};
}

Model outline_model(const std::string& model, const EngineOptions& options) {
  ModelOptions outline = model_options(options);
  outline.dummy = true;
  outline.lora.clear();
  return load_model(model, outline);
}

void check_cache_options(const Graph& graph, const EngineOptions& options) {
  const auto check = [](const char* name, int value) {
    if (value >= 0 && value <= kMostExactTokens) return;
    throw std::invalid_argument(std::string(name) + " is " + std::to_string(value) +
                                "; it must be from 0 to " + std::to_string(kMostExactTokens));
  };
  check("kv_first_tokens", options.kv_first_tokens);
  check("kv_recent_tokens", options.kv_recent_tokens);
  check("kv_protected_layers", options.kv_protected_layers);
  for (const bool on_cpu : {false, true}) scheme_of(graph, options, on_cpu, 0, 0);
}

std::unique_ptr<Backend> load_backend(const Device& device, const Model& model,
                                      const EngineOptions& options, BackendOptions backend,
                                      std::vector<std::string>& notes) {
  const int wanted =
      options.n_gpu_layers < 0 ? model.layers : std::min(options.n_gpu_layers, model.layers);
  const int cpu_layers = model.layers - (device.kind == DeviceKind::kCpu ? 0 : wanted);
  if (options.n_gpu_layers > 0 && device.kind == DeviceKind::kCpu) {
    notes.emplace_back("n_gpu_layers is set, but no GPU is in use, so every layer runs on the CPU");
  }
  for (const std::string& text : {options.cache_type_k, options.cache_type_v,
                                  options.cache_type_k_cpu, options.cache_type_v_cpu}) {
    const size_t at = text.rfind("f16");
    if (at == std::string::npos || (at > 0 && text[at - 1] == 'b')) continue;
    notes.emplace_back("the cache type f16 is taken as bf16");
    break;
  }

  BackendOptions on_cpu = backend;
  on_cpu.workers = options.threads;
  on_cpu.kv = scheme_of(model, options, true, 0, cpu_layers);
  backend.kv = scheme_of(model, options, false, cpu_layers, model.layers);
  if (options.batch_invariant && backend.kv.compresses()) {
    throw std::invalid_argument(
        "batch_invariant cannot be had with a compressed KV cache on a GPU, where a prompt and a "
        "decode step read different forms of it; drop one of the two");
  }
  const Graph graph = with_heads_for(model, cpu_layers < model.layers, on_cpu.kv);
  if (options.cpu_moe && !graph.has_experts())
    notes.emplace_back("cpu_moe is set, but this model has no experts");
  if (options.cpu_moe && cpu_layers < model.layers) {
    const Graph rest = layer_range(graph, cpu_layers, graph.layers + 1);
    if (rest.has_experts()) leave_experts_to_the_cpu(rest, options, on_cpu, backend);
  }
  std::unique_ptr<Backend> loaded;
  if (cpu_layers == model.layers) {
    loaded = make_ranks({}, graph, options.tensor_parallel, on_cpu);
  } else if (cpu_layers == 0) {
    loaded = make_ranks(device, graph, options.tensor_parallel, backend);
  } else if (options.tensor_parallel != 1 || !device.listed.empty()) {
    throw std::invalid_argument(
        "ranks cannot leave some layers to the CPU; drop n_gpu_layers or tensor_parallel");
  } else if (const std::string_view part = indivisible_part(graph); !part.empty()) {
    throw std::invalid_argument("a model with " + std::string(part) +
                                " cannot leave some layers to the CPU; drop n_gpu_layers");
  } else {
    on_cpu.policy = {};
    auto first_backend = make_backend({}, layer_range(graph, 0, cpu_layers), on_cpu);
    backend.slots = first_backend->info().slots;
    backend.max_rows = first_backend->info().max_rows;
    loaded = hybrid::join(
        std::move(first_backend),
        make_backend(device, layer_range(graph, cpu_layers, graph.layers + 1), backend),
        graph.hidden);
  }
  note_dequantised(graph, options.tensor_parallel, notes);
  if (options.kv_centre_keys &&
      (on_cpu.kv.compresses(kv::kKeys) || backend.kv.compresses(kv::kKeys))) {
    centre_keys(*loaded, graph);
  }
  return loaded;
}

}  // namespace longwave
