#include "devices/cuda/flash.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "devices/cuda/cuda.hpp"
#include "devices/cuda/runtime.hpp"
#include "devices/cuda/target.hpp"
#include "devices/cuda/tensor_map.hpp"

namespace longwave::cuda {
namespace {

/// Surveying takes longer than a small problem does.
const Survey& surveyed() {
  static const Survey kSurvey = survey();
  return kSurvey;
}

int device_of(const char* name, const void* pointer) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, pointer), "to place a tensor");
  if (attributes.type != cudaMemoryTypeDevice && attributes.type != cudaMemoryTypeManaged) {
    throw std::invalid_argument(std::string("attention: ") + name + " is not on a CUDA device");
  }
  return attributes.device;
}

int tiles_of(const kernels::FlashLaunch& launch, const kernels::CudaFlashKernel& kernel) {
  return launch.places(kernel.queries) * launch.query.heads;
}

void prepare(kernels::FlashLaunch& launch, const kernels::CudaFlashKernel& kernel,
             const Target& target) {
  // First, since it makes the context current that the tensor maps need.
  load(kernel, "to load the attention kernel");
  launch.query.run_tokens = kernel.queries;
  if (kernel.takes_tensor_maps) encode(launch.query);
  launch.workers = std::min(target.workers, tiles_of(launch, kernel));
}

}  // namespace

int device_holding(const kernels::FlashLaunch& launch) {
  if (surveyed().devices.empty()) throw std::runtime_error("attention: " + surveyed().problem);
  const int device = device_of("query", launch.query.data);
  using Named = std::pair<const char*, const void*>;
  for (const auto& [name, pointer] :
       {Named{"key", launch.key.data}, Named{"value", launch.value.data},
        Named{"output", launch.output}, Named{"query_starts", launch.query_starts},
        Named{"key_starts", launch.key_starts}, Named{"key_lengths", launch.key_lengths},
        Named{"page_table", launch.page_table}}) {
    if (pointer == nullptr || device_of(name, pointer) == device) continue;
    throw std::invalid_argument(std::string("attention: ") + name +
                                " is not on query's device, cuda:" + std::to_string(device));
  }
  if (const DeviceReport& report = surveyed().devices[device]; !report.problem.empty()) {
    throw std::runtime_error("attention cannot run on " + report.name + ": " + report.problem);
  }
  return device;
}

void launch_flash(const kernels::FlashLaunch& problem, int device_index, void* stream) {
  kernels::FlashLaunch launch = problem;
  const OnDevice on(device_index);
  const Target target = target_of(device_index);
  kernels::CudaFlashKernel kernel = target.kernels.flash(launch, true);
  if (tiles_of(launch, kernel) > target.workers) kernel = target.kernels.flash(launch, false);
  prepare(launch, kernel, target);
  for (wave::HeadTensor* tensor : {&launch.key, &launch.value}) {
    tensor->run_tokens =
        launch.page_table != nullptr ? std::gcd(tensor->tokens, kernel.keys) : kernel.keys;
    if (kernel.takes_tensor_maps) encode(*tensor);
  }
  target.launch(kernel, launch.workers, &launch, static_cast<cudaStream_t>(stream));
}

void launch_flash(const kernels::QuantisedFlashLaunch& problem, int device_index, void* stream) {
  kernels::QuantisedFlashLaunch launch = problem;
  const OnDevice on(device_index);
  const Target target = target_of(device_index);
  const kernels::CudaFlashKernel kernel = target.kernels.quantised_flash(launch.flash);
  prepare(launch.flash, kernel, target);
  target.launch(kernel, launch.flash.workers, &launch, static_cast<cudaStream_t>(stream));
}

}  // namespace longwave::cuda
