// gpu::Driver over the CUDA runtime.
#pragma once

#include <memory>

#include "backends/gpu/driver.hpp"

namespace longwave::cuda {

/// survey() must have found the device usable.
std::unique_ptr<gpu::Driver> make_driver(int device_index);

}  // namespace longwave::cuda
