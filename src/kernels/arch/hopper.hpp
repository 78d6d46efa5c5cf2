// NVIDIA Hopper, composed; arch.hpp includes this.
#pragma once

#include "kernels/arch/mma_sync_dequantise.hpp"
#include "kernels/arch/mma_sync_gemm.hpp"
#include "kernels/arch/mma_sync_wide_gemm.hpp"
#include "kernels/arch/tma_stream.hpp"
#include "kernels/arch/wgmma_attention.hpp"
#include "kernels/arch/wgmma_gemm.hpp"

namespace longwave::kernels {

/// Producer warps, with TMA and mbarriers.
struct TmaCopies {
  using Workgroup = wave::TmaWorkgroup;
  template <class Cursor, int kRingTiles, bool kStages>
  using TileStream = wave::TmaStream<Cursor, kRingTiles, kStages>;
};

/// mma.sync for a few rows, and wgmma for more.
struct WgmmaMatrices {
  using Pairs = wave::HopperPairs;
  using BlockGemm = wave::MmaSyncGemm;
  using WideGemm = wave::WgmmaGemm;
  using QuantisedWideGemm = wave::MmaSyncWideGemm;
  template <class Value, int kHeadDim>
  using AttentionCore = wave::WgmmaAttention<Value, kHeadDim>;
};

using Arch = Architecture<wave::Hopper, TmaCopies, WgmmaMatrices>;

}  // namespace longwave::kernels
