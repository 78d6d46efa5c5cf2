// The architecture that is being compiled, as a set of capabilities. Kernels use nothing else of a
// chip, so a new card is a new composition: its own header beside hopper.hpp, portable.hpp and
// cdna.hpp.
#pragma once

#include "abi/heads.hpp"
#include "abi/tile.hpp"
#include "longwave/wave/wave.hpp"

namespace longwave::kernels {

/// `Chip` is the wave library's type for the chip. `Copies` fills shared memory: it has a Workgroup
/// with its size and its barrier, and a TileStream. `Matrices` multiplies: it has Pairs for a lane,
/// a BlockGemm for a wave, a WideGemm for a workgroup, SquareTiles and an AttentionCore. It may
/// have a QuantisedWideGemm too, which is faster for quantised weights and few rows, and has other
/// bits.
template <class Chip, class Copies, class Matrices>
struct Architecture : Chip, Copies, Matrices {};

/// What the wave library's functions are given.
using Lanes = wave::Native;

}  // namespace longwave::kernels

// clang-format off
#include LONGWAVE_QUOTE(kernels/arch/LONGWAVE_ARCH.hpp)
// clang-format on
