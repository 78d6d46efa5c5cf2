#include "backends/cuda/flash.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backends/cuda/cuda.hpp"
#include "backends/cuda/runtime.hpp"
#include "backends/cuda/tensor_map.hpp"
#include "kernels/flash_cuda.hpp"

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
  const int multiprocessors = surveyed().devices[device_index].multiprocessors;
  const auto tiles = [&](const kernels::CudaFlashKernel& with) {
    return launch.places(with.queries) * launch.query.heads;
  };
  kernels::CudaFlashKernel kernel =
      kernels::cuda_flash_kernel(launch.query.head_dim, launch.f16, true);
  if (tiles(kernel) > multiprocessors)
    kernel = kernels::cuda_flash_kernel(launch.query.head_dim, launch.f16, false);
  // First, since it makes the context current that the tensor maps need.
  check(cudaFuncSetAttribute(kernel.entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             kernel.shared_bytes),
        "to load the attention kernel");
  launch.query.run_tokens = kernel.queries;
  launch.key.run_tokens = launch.value.run_tokens =
      launch.page_table != nullptr ? std::gcd(launch.key.tokens, kernel.keys) : kernel.keys;
  for (wave::HeadTensor* tensor : {&launch.query, &launch.key, &launch.value}) encode(*tensor);
  launch.workers = std::min(multiprocessors, tiles(kernel));
  launch_overlapping(kernel.entry, launch.workers, kernel.threads, kernel.shared_bytes, &launch,
                     static_cast<cudaStream_t>(stream));
}

}  // namespace longwave::cuda
