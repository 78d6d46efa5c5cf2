// gpu::PrefillKernels on an NVIDIA GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "devices/gpu/driver.hpp"

namespace longwave::cuda {

std::unique_ptr<gpu::PrefillKernels> make_prefill_kernels(gpu::Driver& driver, int device_index,
                                                          cudaStream_t stream);

}  // namespace longwave::cuda
