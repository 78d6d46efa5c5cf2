// The wave library: lane moves, counters, matrix instructions and pipelines, with one source for
// wave32 (NVIDIA, from Ampere on) and wave64 (AMD CDNA). Include it from a CUDA or HIP file.
#pragma once

#include "block.hpp"
#include "counter.hpp"
#include "lanes.hpp"
#include "norms.hpp"
#include "packed.hpp"
#include "pipeline.hpp"
#include "reduce.hpp"
#include "types.hpp"

#include LONGWAVE_ARCH_HEADER(mma)
