// gpu::PrefillKernels on an AMD device. They need no library.
#pragma once

#include <memory>

#include "backends/gpu/driver.hpp"
#include "backends/hip/runtime.hpp"

namespace longwave::hip {

/// `runtime` must outlive the result.
std::unique_ptr<gpu::PrefillKernels> make_prefill_kernels(Runtime& runtime);

}  // namespace longwave::hip
