// Errors and device selection for the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

#include "cards/nvidia.hpp"

namespace longwave::cuda {

inline void check(cudaError_t error, const char* doing) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // Or a later, innocent call would report it again.
  throw std::runtime_error(std::string("CUDA failed ") + doing + ": " + cudaGetErrorString(error));
}

inline int attribute(cudaDeviceAttr which, int device_index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device_index), "to describe the device");
  return value;
}

inline NvidiaCard describe_card(int index) {
  return {.major = attribute(cudaDevAttrComputeCapabilityMajor, index),
          .minor = attribute(cudaDevAttrComputeCapabilityMinor, index),
          .multiprocessors = attribute(cudaDevAttrMultiProcessorCount, index),
          .shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index)};
}

/// Makes a device current for a scope. The caller's own choice comes back afterwards.
class OnDevice {
 public:
  explicit OnDevice(int index) : index_(index) {
    // A failure here comes back from the call that the scope is for.
    if (cudaGetDevice(&previous_) == cudaSuccess && previous_ != index_) cudaSetDevice(index_);
  }
  ~OnDevice() {
    if (previous_ != index_) cudaSetDevice(previous_);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  int index_;
  int previous_ = 0;
};

}  // namespace longwave::cuda
