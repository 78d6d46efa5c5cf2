// AMD CDNA, composed; arch.hpp includes this.
#pragma once

#include "kernels/arch/lds_stream.hpp"
#include "kernels/arch/mfma_attention.hpp"
#include "kernels/arch/mfma_dequantise.hpp"
#include "kernels/arch/mfma_gemm.hpp"
#include "kernels/arch/mfma_tiles.hpp"
#include "kernels/arch/mfma_wide_gemm.hpp"

namespace longwave::kernels {

/// Every wave loads straight into LDS, and all share one barrier.
struct LdsCopies {
  using Workgroup = wave::LdsWorkgroup;
  template <class Cursor, int kRingTiles, bool kStages>
  using TileStream = wave::LdsStream<Cursor, kRingTiles, kStages>;
};

/// MFMA at any number of rows.
struct MfmaMatrices {
  using Pairs = wave::CdnaPairs;
  using BlockGemm = wave::MfmaGemm;
  using WideGemm = wave::MfmaWideGemm;
  using SquareTiles = wave::MfmaTiles;
  template <class Value, int kHeadDim, int kKeyParts = 1>
  using AttentionCore = wave::MfmaAttention<Value, kHeadDim, kKeyParts>;
};

using Arch = Architecture<wave::Cdna, LdsCopies, MfmaMatrices>;

}  // namespace longwave::kernels
