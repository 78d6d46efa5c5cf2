// NVIDIA has two compositions, and the build says which; arch.hpp includes this.
#pragma once

#ifdef LONGWAVE_PORTABLE
#include "kernels/arch/portable.hpp"
#else
#include "kernels/arch/hopper.hpp"
#endif
