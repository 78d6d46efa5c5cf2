// Any NVIDIA card from sm_80 on, composed.
#pragma once

#include "kernels/arch/lane_workgroup.hpp"
#include "kernels/arch/mma_sync_attention.hpp"
#include "kernels/arch/mma_sync_dequantise.hpp"
#include "kernels/arch/mma_sync_gemm.hpp"
#include "kernels/arch/mma_sync_quantised_gemm.hpp"
#include "kernels/arch/mma_sync_tiles.hpp"
#include "kernels/arch/mma_sync_wide_gemm.hpp"
#include "kernels/arch/producer_stream.hpp"

namespace longwave::kernels {

/// Producer warps, with cp.async and mbarriers.
struct LaneCopies {
  using Workgroup = wave::LaneWorkgroup;
  template <class Cursor, int kRingTiles, bool kStages>
  using TileStream = wave::ProducerStream<Workgroup, Cursor, kRingTiles, kStages>;
};

/// mma.sync at any number of rows.
struct MmaSyncMatrices {
  using Pairs = wave::NvidiaPairs;
  using BlockGemm = wave::MmaSyncGemm;
  using WideGemm = wave::MmaSyncWideGemm;
  using QuantisedWideGemm = wave::MmaSyncQuantisedGemm<WideGemm::kUnits>;
  using SquareTiles = wave::MmaSyncTiles;
  /// With the waves and the keys that fit the least shared memory.
  template <class Value, int kHeadDim, int kKeyParts = 1, bool /*kShortTiles*/ = false>
  using AttentionCore = wave::MmaSyncAttention<Value, kHeadDim, kKeyParts, (kHeadDim > 128 ? 4 : 8),
                                               (kHeadDim > 128 ? 32 / kKeyParts : 64)>;
};

using Arch = Architecture<wave::Nvidia, LaneCopies, MmaSyncMatrices>;

}  // namespace longwave::kernels
