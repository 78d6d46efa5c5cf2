// NVIDIA Hopper, composed.
#pragma once

#include <type_traits>

#include "kernels/arch/mma_sync_attention.hpp"
#include "kernels/arch/mma_sync_dequantise.hpp"
#include "kernels/arch/mma_sync_gemm.hpp"
#include "kernels/arch/mma_sync_quantised_gemm.hpp"
#include "kernels/arch/mma_sync_tiles.hpp"
#include "kernels/arch/producer_stream.hpp"
#include "kernels/arch/tma_workgroup.hpp"
#include "kernels/arch/wgmma_attention.hpp"
#include "kernels/arch/wgmma_gemm.hpp"

namespace longwave::kernels {

/// Producer warps, with TMA and mbarriers.
struct TmaCopies {
  using Workgroup = wave::TmaWorkgroup;
  template <class Cursor, int kRingTiles, bool kStages>
  using TileStream = wave::ProducerStream<Workgroup, Cursor, kRingTiles, kStages>;
};

/// mma.sync for a few rows, and wgmma for more.
struct WgmmaMatrices {
  using Pairs = wave::NvidiaPairs;
  using BlockGemm = wave::MmaSyncGemm;
  using WideGemm = wave::WgmmaGemm;
  using QuantisedWideGemm = wave::MmaSyncQuantisedGemm<WideGemm::kUnits>;
  using SquareTiles = wave::MmaSyncTiles;
  using WordTable = wave::WordTable;
  /// A halved head's queries would leave wgmma too short a ring.
  template <class Value, int kHeadDim, int kKeyParts = 1, bool kShortTiles = false>
  using AttentionCore =
      std::conditional_t<kKeyParts == 1, wave::WgmmaAttention<Value, kHeadDim, kShortTiles ? 1 : 2>,
                         wave::MmaSyncAttention<Value, kHeadDim, kKeyParts, 8, 32>>;
};

using Arch = Architecture<wave::Nvidia, TmaCopies, WgmmaMatrices>;

}  // namespace longwave::kernels
