// longwave._core: the engine, for the Python package alone. longwave/_core.pyi declares its types.
// Calls that take long release the GIL, so the caller keeps other threads off an Engine.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <exception>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "abi/step.hpp"
#include "attention_binding.hpp"
#include "devices/system.hpp"
#include "engine/checks.hpp"
#include "engine/engine_thread.hpp"
#include "engine/load.hpp"
#include "gil.hpp"
#include "grammar_binding.hpp"
#include "graph/shard.hpp"
#include "inspect_binding.hpp"
#include "kernel_binding.hpp"
#include "kv_binding.hpp"
#include "longwave/engine.hpp"
#include "models/drafts/draft_model.hpp"
#include "models/model.hpp"
#include "tile_binding.hpp"

namespace longwave {
namespace {

namespace nb = nanobind;

/// An engine's threads are not in a forked child, where any call would wait for them for ever.
class OwnedEngine {
 public:
  OwnedEngine(const std::string& model, const EngineOptions& options)
      : engine_(std::make_unique<Engine>(model, options)) {}
  ~OwnedEngine() {
    if (getpid() != process_) std::ignore = engine_.release();
  }
  OwnedEngine(const OwnedEngine&) = delete;
  OwnedEngine& operator=(const OwnedEngine&) = delete;

  Engine& get() {
    if (getpid() == process_) return *engine_;
    throw std::runtime_error(
        "this model was loaded before the process forked, and its threads stayed in the parent; "
        "load it in the child, or start children with multiprocessing's spawn method");
  }

 private:
  std::unique_ptr<Engine> engine_;
  pid_t process_ = getpid();
};

void bind_settings(nb::module_& module) {
  nb::class_<EngineOptions>(module, "EngineOptions")
      .def(nb::init<>())
      .def_rw("device", &EngineOptions::device)
      .def_rw("tensor_parallel", &EngineOptions::tensor_parallel)
      .def_rw("threads", &EngineOptions::threads)
      .def_rw("max_seq_length", &EngineOptions::max_seq_length)
      .def_rw("max_num_batched_requests", &EngineOptions::max_num_batched_requests)
      .def_rw("max_num_batched_tokens", &EngineOptions::max_num_batched_tokens)
      .def_rw("kv_cache_tokens", &EngineOptions::kv_cache_tokens)
      .def_rw("fill_gpu_memory", &EngineOptions::fill_gpu_memory)
      .def_rw("warm_up", &EngineOptions::warm_up)
      .def_rw("enable_prefix_caching", &EngineOptions::enable_prefix_caching)
      .def_rw("gpu_memory_utilization", &EngineOptions::gpu_memory_utilization)
      .def_rw("placement", &EngineOptions::placement)
      .def_rw("window", &EngineOptions::window)
      .def_rw("sync", &EngineOptions::sync)
      .def_rw("weights", &EngineOptions::weights)
      .def_rw("cache_type_k", &EngineOptions::cache_type_k)
      .def_rw("cache_type_v", &EngineOptions::cache_type_v)
      .def_rw("cache_type_k_cpu", &EngineOptions::cache_type_k_cpu)
      .def_rw("cache_type_v_cpu", &EngineOptions::cache_type_v_cpu)
      .def_rw("cpu_moe", &EngineOptions::cpu_moe)
      .def_rw("n_gpu_layers", &EngineOptions::n_gpu_layers)
      .def_rw("kv_first_tokens", &EngineOptions::kv_first_tokens)
      .def_rw("kv_recent_tokens", &EngineOptions::kv_recent_tokens)
      .def_rw("kv_protected_layers", &EngineOptions::kv_protected_layers)
      .def_rw("kv_centre_keys", &EngineOptions::kv_centre_keys)
      .def_rw("speculate", &EngineOptions::speculate)
      .def_rw("num_speculative_tokens", &EngineOptions::num_speculative_tokens)
      .def_rw("lora", &EngineOptions::lora)
      .def_rw("batch_invariant", &EngineOptions::batch_invariant)
      .def_rw("quantization", &EngineOptions::quantization)
      .def_rw("load_format", &EngineOptions::load_format)
      .def_rw("hf_overrides", &EngineOptions::hf_overrides);

  nb::class_<SamplingParams>(module, "SamplingParams")
      .def(nb::init<>())
      .def_rw("temperature", &SamplingParams::temperature)
      .def_rw("top_k", &SamplingParams::top_k)
      .def_rw("top_p", &SamplingParams::top_p)
      .def_rw("min_p", &SamplingParams::min_p)
      .def_rw("seed", &SamplingParams::seed, nb::arg().none())
      .def_rw("max_tokens", &SamplingParams::max_tokens, nb::arg().none())
      .def_rw("min_tokens", &SamplingParams::min_tokens)
      .def_rw("stop_token_ids", &SamplingParams::stop_token_ids)
      .def_rw("ignore_eos", &SamplingParams::ignore_eos)
      .def_rw("repetition_penalty", &SamplingParams::repetition_penalty)
      .def_rw("presence_penalty", &SamplingParams::presence_penalty)
      .def_rw("frequency_penalty", &SamplingParams::frequency_penalty)
      .def_rw("cache_salt", &SamplingParams::cache_salt)
      .def_rw("streamed", &SamplingParams::streamed)
      .def_rw("logit_bias", &SamplingParams::logit_bias)
      .def_rw("logprobs", &SamplingParams::logprobs, nb::arg().none())
      .def_rw("prompt_logprobs", &SamplingParams::prompt_logprobs);
}

void bind_results(nb::module_& module) {
  nb::enum_<FinishReason>(module, "FinishReason")
      .value("NONE", FinishReason::kNone)
      .value("STOP", FinishReason::kStop)
      .value("LENGTH", FinishReason::kLength)
      .value("ERROR", FinishReason::kError);

  nb::class_<Admission>(module, "Admission")
      .def_ro("cached_tokens", &Admission::cached_tokens)
      .def_ro("queued_seconds", &Admission::queued_seconds);

  nb::class_<TokenEvent>(module, "TokenEvent")
      .def_ro("request", &TokenEvent::request)
      .def_ro("token", &TokenEvent::token)
      .def_ro("finish", &TokenEvent::finish)
      .def_ro("error", &TokenEvent::error)
      .def_ro("in_prompt", &TokenEvent::in_prompt)
      .def_ro("logprob", &TokenEvent::logprob)
      .def_ro("top_logprobs", &TokenEvent::top_logprobs)
      .def_ro("admission", &TokenEvent::admission);

  nb::class_<DraftStats>(module, "DraftStats")
      .def_ro("count", &DraftStats::count)
      .def_ro("drafted_tokens", &DraftStats::drafted_tokens)
      .def_ro("accepted_tokens", &DraftStats::accepted_tokens);

  nb::class_<ExpertStats>(module, "ExpertStats")
      .def_ro("layers", &ExpertStats::layers)
      .def_ro("distinct", &ExpertStats::distinct);

  nb::class_<EngineStats>(module, "EngineStats")
      .def_ro("running", &EngineStats::running)
      .def_ro("waiting", &EngineStats::waiting)
      .def_ro("held_kv_tokens", &EngineStats::held_kv_tokens)
      .def_ro("preemptions", &EngineStats::preemptions)
      .def_ro("experts", &EngineStats::experts)
      .def_ro("drafts", &EngineStats::drafts);

  nb::class_<EngineInfo>(module, "EngineInfo")
      .def_ro("device", &EngineInfo::device)
      .def_ro("device_name", &EngineInfo::device_name)
      .def_ro("vocab_size", &EngineInfo::vocab_size)
      .def_ro("max_seq_length", &EngineInfo::max_seq_length)
      .def_ro("max_num_batched_requests", &EngineInfo::max_num_batched_requests)
      .def_ro("eos_token_ids", &EngineInfo::eos_token_ids)
      .def_ro("weight_bytes", &EngineInfo::weight_bytes)
      .def_ro("weight_bytes_per_step", &EngineInfo::weight_bytes_per_step)
      .def_ro("experts_per_token", &EngineInfo::experts_per_token)
      .def_ro("expert_bytes", &EngineInfo::expert_bytes)
      .def_ro("kv_bytes_per_token", &EngineInfo::kv_bytes_per_token)
      .def_ro("kv_bytes_per_sequence", &EngineInfo::kv_bytes_per_sequence)
      .def_ro("state_bytes", &EngineInfo::state_bytes)
      .def_ro("kv_cache_tokens", &EngineInfo::kv_cache_tokens)
      .def("kv_read_bytes", &EngineInfo::kv_read_bytes)
      .def_ro("notes", &EngineInfo::notes);
}

void load_engine(OwnedEngine* self, const std::filesystem::path& model, EngineOptions options,
                 const nb::callable& on_progress) {
  options.on_progress = [&](int64_t done_bytes, int64_t total_bytes) {
    unless_python_exits([&] {
      // With no destructors, which would run without the lock if Python ended the thread here.
      const PyGILState_STATE gil = PyGILState_Ensure();
      PyObject* result =
          PyErr_CheckSignals() != 0
              ? nullptr
              : PyObject_CallFunction(on_progress.ptr(), "LL", static_cast<long long>(done_bytes),
                                      static_cast<long long>(total_bytes));
      const std::exception_ptr error =
          result == nullptr ? std::make_exception_ptr(nb::python_error()) : nullptr;
      Py_XDECREF(result);
      PyGILState_Release(gil);
      if (error) std::rethrow_exception(error);
    });
  };
  const WithoutGil no_gil;
  new (self) OwnedEngine(model.string(), options);
}

nb::ndarray<nb::numpy, float, nb::ndim<2>> logits_array(OwnedEngine& owned,
                                                        const std::vector<TokenId>& tokens,
                                                        bool stepwise) {
  Engine& engine = owned.get();
  using Values = std::vector<float>;
  auto values = std::make_unique<Values>();
  {
    const WithoutGil no_gil;
    *values = engine.logits(tokens, stepwise);
  }
  const nb::capsule owner(values.get(),
                          [](void* held) noexcept { delete static_cast<Values*>(held); });
  const auto vocab = static_cast<size_t>(engine.info().vocab_size);
  return {values.release()->data(), {tokens.size(), vocab}, owner};
}

void bind_engine(nb::module_& module) {
  nb::class_<OwnedEngine>(module, "Engine")
      .def("__init__", load_engine)
      .def("check",
           [](OwnedEngine& owned, const std::vector<TokenId>& prompt) {
             check_prompt(prompt, 1, owned.get().info());
           })
      .def("submit",
           [](OwnedEngine& owned, const std::vector<TokenId>& prompt,
              const SamplingParams& params) { return owned.get().submit(prompt, params); })
      .def("cancel", [](OwnedEngine& owned, RequestId request) { owned.get().cancel(request); })
      .def(
          "step",
          [](OwnedEngine& owned) {
            const auto events = owned.get().step();
            return std::vector(events.begin(), events.end());
          },
          ReleaseGil())
      .def("logits", logits_array)
      .def("stats", [](OwnedEngine& owned) { return owned.get().stats(); })
      .def_prop_ro("info",
                   [](OwnedEngine& owned) -> const EngineInfo& { return owned.get().info(); });

  using Thread = EngineThread<>;
  nb::class_<Thread>(module, "EngineThread", nb::is_weak_referenceable())
      .def(
          "__init__", [](Thread* self, OwnedEngine& owned) { new (self) Thread(owned.get()); },
          nb::keep_alive<1, 2>())
      .def("submit", &Thread::submit)
      .def("cancel", &Thread::cancel)
      .def("close", &Thread::close, ReleaseGil())
      .def("fileno", &Thread::file_descriptor)
      .def("take_events", &Thread::take_events)
      .def("failure", &Thread::failure)
      .def("stats", &Thread::stats);
}

void bind_system(nb::module_& module) {
  nb::class_<Components>(module, "Components")
      .def_ro("cpu_kernels", &Components::cpu_kernels)
      .def_ro("cpu_vector_target", &Components::cpu_vector_target)
      .def_ro("cuda", &Components::cuda)
      .def_ro("hip", &Components::hip)
      .def_ro("emulator", &Components::emulator);

  nb::class_<DeviceDescription>(module, "DeviceDescription")
      .def_ro("device", &DeviceDescription::device)
      .def_ro("name", &DeviceDescription::name)
      .def_ro("dies", &DeviceDescription::dies)
      .def_ro("workers", &DeviceDescription::workers)
      .def_ro("memory_bytes", &DeviceDescription::memory_bytes)
      .def_ro("cache_bytes", &DeviceDescription::cache_bytes)
      .def_ro("problem", &DeviceDescription::problem);

  nb::class_<Machine>(module, "Machine")
      .def_ro("devices", &Machine::devices)
      .def_ro("notes", &Machine::notes);

  module.def("components", components);
  module.def("describe_machine", describe_machine, ReleaseGil());
  module.def("measure_read_rate", nb::overload_cast<const std::string&, int>(measure_read_rate),
             ReleaseGil());
  module.def("follows", Engine::follows);
  module.def(
      "follow",
      [](const std::filesystem::path& model, const EngineOptions& options) {
        Engine::follow(model.string(), options);
      },
      ReleaseGil());
  module.def("check_options", check_options);
  module.def("check_sampling", check_sampling);
  module.def("check_config", [](const std::filesystem::path& folder, const EngineOptions& options) {
    const Model model = outline_model(folder.string(), options);
    check_cache_options(model, options);
    check_divides(model, options.tensor_parallel);
    check_runs_on(model, options.n_gpu_layers == 0 ? "cpu" : options.device);
  });
  module.def("holds_trained_draft", [](const std::filesystem::path& folder) {
    return holds_trained_draft(folder.string());
  });
  module.def("context_limit", [](const std::filesystem::path& model, const EngineOptions& options) {
    return load_model(model.string(), {.overrides = options.hf_overrides, .dummy = true})
        .max_positions;
  });
}

}  // namespace
}  // namespace longwave

NB_MODULE(_core, module) {
  // A daemon thread that is generating at exit still holds its engine.
  nanobind::set_leak_warnings(false);
  module.attr("MAX_BIASED_TOKENS") = longwave::kMaxBiasedTokens;
  module.attr("VERSION") = LONGWAVE_VERSION;
  module.attr("PAGE_TOKENS") = longwave::kPageTokens;
  module.attr("MAX_TOP_LOGPROBS") = longwave::kMaxTopLogprobs;
  longwave::bind_settings(module);
  longwave::bind_results(module);
  longwave::bind_engine(module);
  longwave::bind_system(module);
  longwave::bind_attention(module);
  longwave::bind_grammars(module);
  longwave::bind_inspection(module);
  longwave::bind_kernel_tools(module);
  longwave::bind_kv(module);
  longwave::bind_tiles(module);
}
