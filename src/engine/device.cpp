#include "engine/device.hpp"

#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string_view>

#include "backends/cpu/cpu.hpp"
#ifdef LONGWAVE_HAVE_CUDA
#include "backends/cuda/cuda.hpp"
#endif

namespace longwave {
namespace {

bool exists(const char* path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

/// Whether there is a driver's device node (the second is WSL's), and the user has not hidden it.
bool nvidia_gpu_present() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");  // NOLINT(concurrency-mt-unsafe)
  if (visible != nullptr && (*visible == '\0' || *visible == '-')) return false;
  return exists("/dev/nvidiactl") || exists("/usr/lib/wsl/lib/libcuda.so.1");
}

std::string cuda_name(int index) { return "cuda:" + std::to_string(index); }

void check_named_gpu(int index, const GpuSurvey& gpus, const std::string& model_problem) {
  const std::string refusal = "cannot use " + cuda_name(index) + ": ";
  if (gpus.cuda.empty()) throw std::runtime_error(refusal + gpus.cuda_problem);
  if (index >= std::ssize(gpus.cuda)) {
    throw std::runtime_error(refusal + "the last visible GPU is " + gpus.cuda.back().device);
  }
  if (!gpus.cuda[index].problem.empty()) {
    throw std::runtime_error(refusal + gpus.cuda[index].problem);
  }
  if (!model_problem.empty()) throw std::invalid_argument(refusal + model_problem);
}

}  // namespace

GpuSurvey survey_gpus() {
  GpuSurvey gpus;
#ifdef LONGWAVE_HAVE_CUDA
  const cuda::Survey survey = cuda::survey();
  gpus.cuda_problem = survey.problem;
  for (const cuda::DeviceReport& report : survey.devices) {
    gpus.cuda.push_back({.device = cuda_name(static_cast<int>(gpus.cuda.size())),
                         .name = report.name,
                         .workers = report.multiprocessors,
                         .memory_bytes = report.memory_bytes,
                         .cache_bytes = report.l2_bytes,
                         .problem = report.problem});
  }
#else
  gpus.cuda_problem =
      "Longwave was built without CUDA; install the CUDA toolkit, version 12 or later, and build "
      "again with LONGWAVE_BACKENDS=cuda";
#endif
  if (gpus.cuda.empty() && nvidia_gpu_present()) {
    gpus.unreachable.push_back("an NVIDIA GPU is present but not used: " + gpus.cuda_problem);
  }
  if (exists("/dev/kfd")) {
    gpus.unreachable.emplace_back(
        "an AMD GPU is present but not used: this version of Longwave has no AMD back end");
  }
  return gpus;
}

std::optional<Device> parse_device(const std::string& name) {
  if (name == "auto") return std::nullopt;
  if (name == "cpu") return Device{};
  if (name == "cuda") return Device{.kind = DeviceKind::kCuda};

  const std::string kind = name.substr(0, name.find(':'));
  if (kind == "cuda") {
    const char* end = name.data() + name.size();
    int index = -1;
    const auto parsed = std::from_chars(name.data() + kind.size() + 1, end, index);
    if (parsed.ptr == end && index >= 0) return Device{.kind = DeviceKind::kCuda, .index = index};
  }
  const std::string problem = kind == "hip" || kind == "emu"
                                  ? "needs a back end that this version of Longwave does not have"
                                  : "is unknown";
  throw std::invalid_argument("device '" + name + "' " + problem +
                              "; use auto, cpu, cuda or cuda:N");
}

DeviceChoice choose_device(const std::optional<Device>& named, const GpuSurvey& gpus,
                           const std::string& model_problem) {
  if (named) {
    if (named->kind == DeviceKind::kCuda) check_named_gpu(named->index, gpus, model_problem);
    return {.device = *named, .notes = {}};
  }
  std::vector<std::string> notes = gpus.unreachable;
  for (int index = 0; index < std::ssize(gpus.cuda); ++index) {
    const DeviceDescription& gpu = gpus.cuda[index];
    const std::string& problem = gpu.problem.empty() ? model_problem : gpu.problem;
    if (problem.empty()) return {.device = {DeviceKind::kCuda, index}, .notes = {}};
    notes.push_back(gpu.device + " (" + gpu.name + ") is not used: " + problem);
  }
  return {.device = {}, .notes = notes};
}

DeviceChoice choose_device(const std::optional<Device>& named,
                           [[maybe_unused]] const ModelConfig* config) {
  // Starting a GPU's driver takes a while, and whoever names the CPU may not want it touched.
  if (named && named->kind == DeviceKind::kCpu) return {};
#ifdef LONGWAVE_HAVE_CUDA
  if (config != nullptr) return choose_device(named, survey_gpus(), cuda::unsupported(*config));
#endif
  return choose_device(named, survey_gpus(), "");
}

std::unique_ptr<Backend> make_backend(const Device& device, const Model& model,
                                      BackendOptions options) {
  options.device_index = device.index;
#ifdef LONGWAVE_HAVE_CUDA
  if (device.kind == DeviceKind::kCuda) return cuda::make_backend(model, options);
#endif
  return cpu::make_backend(model, options);
}

double measure_read_rate([[maybe_unused]] const Device& device, int threads) {
#ifdef LONGWAVE_HAVE_CUDA
  if (device.kind == DeviceKind::kCuda) return cuda::measure_read_rate(device.index);
#endif
  return cpu::measure_read_rate(threads);
}

}  // namespace longwave
