#pragma once

#include <string>

#include "kernels/cuda_kernels.hpp"

namespace longwave::selftest {

/// Takes one Job. Defined for each architecture that the build has.
template <kernels::CudaArch kArch>
const void* cuda_checking_kernel(const std::string& name);

}  // namespace longwave::selftest
