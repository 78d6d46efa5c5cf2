#include "devices/cuda/cuda.hpp"

#include "devices/cuda/driver.hpp"
#include "devices/cuda/runtime.hpp"
#include "devices/cuda/target.hpp"
#include "devices/gpu/backend.hpp"

namespace longwave::cuda {
namespace {

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

std::string why_no_devices(cudaError_t error) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0 || error == cudaErrorStubLibrary) return "no NVIDIA driver is installed";
  if (error == cudaErrorInsufficientDriver) {
    return "the NVIDIA driver supports CUDA " + version_text(driver) + ", and this build needs " +
           version_text(CUDART_VERSION) + "; update the driver, or build with an older toolkit";
  }
  if (error == cudaErrorNoDevice) return "no NVIDIA GPU is visible; see CUDA_VISIBLE_DEVICES";
  return cudaGetErrorString(error);
}

DeviceReport report(int index) {
  cudaDeviceProp device{};
  if (const cudaError_t error = cudaGetDeviceProperties(&device, index); error != cudaSuccess) {
    return {.name = "unknown", .problem = cudaGetErrorString(error)};
  }
  DeviceReport result{device.name,
                      device.multiProcessorCount,
                      static_cast<int64_t>(device.totalGlobalMem),
                      device.l2CacheSize,
                      {}};
  try {
    result.multiprocessors = target_of(index).workers;
  } catch (const std::runtime_error& error) {
    result.problem = error.what();
  }
  return result;
}

}  // namespace

Survey survey() {
  Survey result;
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    result.problem = why_no_devices(error);
    return result;
  }
  for (int index = 0; index < count; ++index) result.devices.push_back(report(index));
  return result;
}

bool reach_peer(int device_index, int peer_index) {
  const OnDevice on(device_index);
  int can = 0;
  check(cudaDeviceCanAccessPeer(&can, device_index, peer_index), "to look for a peer");
  if (can == 0) return false;
  const cudaError_t error = cudaDeviceEnablePeerAccess(peer_index, 0);
  if (error != cudaErrorPeerAccessAlreadyEnabled) check(error, "to reach a peer");
  cudaGetLastError();
  return true;
}

std::string unsupported(const Graph& graph) { return gpu::unsupported(graph); }

std::unique_ptr<Backend> make_backend(const Graph& graph, const BackendOptions& options) {
  return std::make_unique<gpu::GpuBackend>(make_driver(options.device_index), graph, options);
}

}  // namespace longwave::cuda
