#include "longwave/engine.hpp"

#include <algorithm>
#include <stdexcept>

#include "devices/registry.hpp"
#include "engine/checks.hpp"
#include "engine/drafts/speculation.hpp"
#include "engine/load.hpp"
#include "engine/scheduler.hpp"
#include "engine/warm_up.hpp"
#include "kv/page_pool.hpp"
#include "models/model.hpp"

namespace longwave {
namespace {

// The default pool lets a full batch of ordinary conversations run with no pre-emption.
constexpr int kUsualSlots = 8;
constexpr int64_t kUsualTokensPerSlot = 2048;
// With fill_gpu_memory: a full batch at full length, and as much again for the prefix cache.
constexpr int64_t kFullPoolContexts = 512;

int wanted_context(const Graph& graph, const EngineOptions& options) {
  if (options.max_seq_length > graph.max_positions) {
    throw std::invalid_argument(
        "max_seq_length is " + std::to_string(options.max_seq_length) +
        ", but the model's limit is " + std::to_string(graph.max_positions) +
        "; lower it, or give the model a longer max_position_embeddings with hf_overrides");
  }
  return options.max_seq_length > 0 ? options.max_seq_length : graph.max_positions;
}

/// Layers on the CPU, or the emulator, would be slow to warm up, and would fill the host's memory.
bool wholly_on_a_card(const Graph& graph, const EngineOptions& options, DeviceKind device) {
  return (device == DeviceKind::kCuda || device == DeviceKind::kHip) &&
         (options.n_gpu_layers < 0 || options.n_gpu_layers >= graph.layers) &&
         !(options.cpu_moe && graph.has_experts());
}

/// What the user set is needed; what is left to default is only wanted.
BackendOptions backend_options(int context, const EngineOptions& options, bool on_card) {
  BackendOptions backend;
  backend.max_rows = options.max_num_batched_tokens;
  backend.slots = options.max_num_batched_requests;
  backend.max_seq_length = context;
  backend.memory_utilization = options.gpu_memory_utilization;
  backend.plans_ahead = options.warm_up && on_card;
  backend.batch_invariant = options.batch_invariant;
  backend.decodes_apart = options.speculate != "off" && !options.batch_invariant;
  backend.policy = parse_policy(options.placement, options.window, options.sync);
  backend.weights = parse_weight_format(options.weights);
  backend.on_progress = options.on_progress;
  // A pool that was made large on purpose is for many sequences, or for the prefix cache.
  const bool fills = options.fill_gpu_memory && on_card;
  const int slots = backend.slots > 0 ? backend.slots : kUsualSlots;
  backend.window_sequences =
      fills || (options.kv_cache_tokens > 0 && backend.slots == 0) ? 0 : slots;
  if (options.kv_cache_tokens > 0) {
    backend.wanted_pages = backend.needed_pages = pages_for(options.kv_cache_tokens);
  } else {
    backend.wanted_pages = pages_for(std::max<int64_t>(context, slots * kUsualTokensPerSlot));
    if (fills) {
      backend.wanted_pages = std::max(backend.wanted_pages, kFullPoolContexts * pages_for(context));
    }
    backend.needed_pages = std::max<int64_t>(1, pages_for(options.max_seq_length));
  }
  return backend;
}

EngineInfo engine_info(const Model& model, const BackendInfo& backend, int context) {
  std::vector<KvGroup> groups;
  int64_t bytes_per_token = 0;
  for (const kv::Group& group : backend.kv_groups) {
    groups.push_back({group.window == kNoWindow ? 0 : group.window, group.bytes_per_token,
                      group.pages * kPageTokens});
    bytes_per_token += group.bytes_per_token;
  }
  return {.device = backend.device,
          .device_name = backend.device_name,
          .vocab_size = model.vocab,
          .max_seq_length = backend.longest_sequence(context),
          .max_num_batched_requests = std::min(backend.slots, backend.max_rows),
          .eos_token_ids = model.eos_token_ids,
          .weight_bytes = backend.weight_bytes,
          .weight_bytes_per_step = backend.weight_bytes_per_step,
          .kv_cache_tokens = groups[0].tokens,
          .kv_bytes_per_token = bytes_per_token,
          .kv_bytes_per_sequence = backend.kv_bytes_per_sequence,
          .notes = backend.notes,
          .kv_groups = groups,
          .experts_per_token = backend.experts_per_token,
          .expert_bytes = backend.expert_bytes,
          .state_bytes = backend.state_bytes};
}

void note_if_cut(const char* name, int wanted, int got, const char* why, EngineInfo& info) {
  if (got >= wanted) return;
  info.notes.push_back(std::string(name) + " is cut from " + std::to_string(wanted) + " to " +
                       std::to_string(got) + ", " + why);
}

}  // namespace

class Engine::Impl {
 public:
  Impl(std::unique_ptr<Backend> loaded, EngineInfo described, bool caches_prefixes,
       std::unique_ptr<Speculator> speculator)
      : backend(std::move(loaded)),
        info(std::move(described)),
        scheduler(*backend, info.max_seq_length, caches_prefixes, std::move(speculator)) {}

  std::unique_ptr<Backend> backend;
  EngineInfo info;
  Scheduler scheduler;
};

Engine::Engine(const std::string& model, const EngineOptions& options) {
  check_options(options);
  const std::optional<Device> named = parse_device(options.device);
  const Model opened = load_model(model, model_options(options));
  const int context = wanted_context(opened, options);
  check_cache_options(opened, options);
  Speculation speculation(options, model, opened);
  DeviceChoice choice = options.n_gpu_layers == 0 ? DeviceChoice{} : choose_device(named, &opened);
  choice.notes.insert(choice.notes.begin(), opened.notes.begin(), opened.notes.end());
  const auto on_card = [&] { return wholly_on_a_card(opened, options, choice.device.kind); };
  const auto load = [&] {
    BackendOptions limits = backend_options(context, options, on_card());
    speculation.load_draft(choice.device, limits);
    return load_backend(choice.device, opened, options, limits, choice.notes);
  };
  std::unique_ptr<Backend> backend;
  try {
    backend = load();
  } catch (const OutOfMemory& error) {
    if (named || choice.device.kind == DeviceKind::kCpu) throw;
    const std::string reason = error.what();
    choice.notes.push_back("the model runs on the CPU, since there is " + reason);
    choice.device = {};
    try {
      backend = load();
    } catch (const OutOfMemory& on_cpu) {
      throw OutOfMemory(reason + ". On the CPU there is " + on_cpu.what());
    }
  }

  EngineInfo info = engine_info(opened, backend->info(), context);
  info.notes.insert(info.notes.begin(), choice.notes.begin(), choice.notes.end());
  note_if_cut("the context", context, info.max_seq_length,
              options.kv_cache_tokens > 0 ? "the tokens that kv_cache_tokens allows"
                                          : "the tokens whose KV cache fits in memory",
              info);
  note_if_cut("max_num_batched_tokens", options.max_num_batched_tokens, backend->info().max_rows,
              "the device's limit", info);
  note_if_cut("max_num_batched_requests", options.max_num_batched_requests,
              info.max_num_batched_requests, "the most in one step; the others wait their turn",
              info);
  if (options.warm_up && on_card()) warm_up(*backend, info.max_seq_length);
  auto speculator = speculation.finish(*backend, info.notes);
  impl_ = std::make_unique<Impl>(std::move(backend), std::move(info), options.enable_prefix_caching,
                                 std::move(speculator));
}

Engine::~Engine() = default;
Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;

RequestId Engine::submit(std::span<const TokenId> prompt, const SamplingParams& params) {
  check_prompt(prompt, 1, info());
  check_sampling(params, info().vocab_size);
  return impl_->scheduler.add(make_request(prompt, params, info()));
}

void Engine::cancel(RequestId request) { impl_->scheduler.cancel(request); }

bool Engine::idle() const { return impl_->scheduler.idle(); }

std::span<const TokenEvent> Engine::step() { return impl_->scheduler.step(); }

std::vector<float> Engine::logits(std::span<const TokenId> tokens, bool stepwise) {
  check_prompt(tokens, 0, info());
  if (!idle()) {
    throw std::invalid_argument(
        "logits cannot be read while requests are running; finish or cancel them first");
  }
  std::vector<float> logits(tokens.size() * info().vocab_size);
  impl_->scheduler.score(tokens, stepwise ? 1 : impl_->backend->info().max_scored_rows(), logits);
  return logits;
}

const EngineInfo& Engine::info() const { return impl_->info; }

EngineStats Engine::stats() const { return impl_->scheduler.stats(); }

}  // namespace longwave
