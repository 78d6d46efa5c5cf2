// The wave library: lane moves, counters, matrix instructions and tile streams, with one source for
// wave32 (NVIDIA Hopper) and wave64 (AMD CDNA). Include it from a CUDA or HIP file.
#pragma once

#include "block.hpp"
#include "counter.hpp"
#include "heads.hpp"
#include "lanes.hpp"
#include "norms.hpp"
#include "packed.hpp"
#include "pipeline.hpp"
#include "reduce.hpp"
#include "tile.hpp"
#include "types.hpp"

#if defined(__HIP__)
#include "arch/cdna.hpp"
#include "arch/cdna_attention.hpp"
#include "arch/cdna_decode.hpp"
#include "arch/cdna_mma.hpp"
#include "arch/cdna_product.hpp"
#include "arch/cdna_stream.hpp"
#include "arch/cdna_wide_product.hpp"
#else
#include "arch/hopper.hpp"
#include "arch/hopper_attention.hpp"
#include "arch/hopper_decode.hpp"
#include "arch/hopper_mma.hpp"
#include "arch/hopper_operand.hpp"
#include "arch/hopper_product.hpp"
#include "arch/hopper_stream.hpp"
#include "arch/hopper_wide_product.hpp"
#endif
