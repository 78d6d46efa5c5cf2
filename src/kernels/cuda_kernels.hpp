// The kernels that are compiled for NVIDIA. Each function is defined once for each architecture
// that the build has.
#pragma once

#include <cstdint>

#include "abi/prefill_launch.hpp"
#include "abi/variants.hpp"

namespace longwave::kernels {

enum class CudaArch : uint8_t { kHopper, kPortable };

/// It takes one argument.
struct CudaKernel {
  const void* entry = nullptr;
  int threads = 0;
  int shared_bytes = 0;  ///< For one that has a tile stream, the least.
};

struct CudaFlashKernel : CudaKernel {
  int queries = 0;  ///< In a tile.
  int keys = 0;     ///< In a block.
  bool takes_tensor_maps = false;
};

/// The size of a step kernel's tile, and of its tensor maps' box.
inline constexpr int kCudaTileValues = 8192;

/// For a row of kStepVariants.
template <CudaArch kArch, int kVariant>
CudaKernel cuda_step_kernel();

/// These take a PackLaunch, an AllReduceLaunch, a LogitsLaunch, a DequantiseLaunch and a
/// DraftLaunch.
struct CudaSideKernels {
  CudaKernel pack;
  CudaKernel all_reduce;
  CudaKernel logits;
  CudaKernel dequantise;
  CudaKernel draft;
};
template <CudaArch kArch>
CudaSideKernels cuda_side_kernels();

template <CudaArch kArch>
CudaKernel cuda_row_kernel(const PrefillLaunch& launch);

/// Each of these takes a SplitAttentionLaunch.
template <CudaArch kArch>
CudaKernel cuda_split_attention_kernel(int head_dim);
template <CudaArch kArch>
CudaKernel cuda_merge_kernel();

/// Its heads are of 64 or 128 in f16, and of any step kernel's size in bf16. With `short_tiles` it
/// has the same bits, and may suit a small problem better.
template <CudaArch kArch>
CudaFlashKernel cuda_flash_kernel(const FlashLaunch& launch, bool short_tiles);
/// Takes a QuantisedFlashLaunch.
template <CudaArch kArch>
CudaFlashKernel cuda_quantised_flash_kernel(const FlashLaunch& launch);

/// Takes a CudaGemmLaunch.
template <CudaArch kArch>
CudaKernel cuda_gemm_kernel(WeightFormat format, int tile_rows, bool grouped);

#ifdef __CUDACC__
#ifdef LONGWAVE_PORTABLE
inline constexpr CudaArch kCudaArch = CudaArch::kPortable;
#else
inline constexpr CudaArch kCudaArch = CudaArch::kHopper;
#endif

template <class Argument>
CudaKernel cuda_kernel(void (*entry)(Argument), int threads, int shared_bytes = 0) {
  return {reinterpret_cast<const void*>(entry), threads, shared_bytes};
}
#endif

}  // namespace longwave::kernels
