#include "devices/cuda/tensor_map.hpp"

#include <cuda.h>
#include <cudaTypedefs.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "devices/cuda/runtime.hpp"

namespace longwave::cuda {
namespace {

/// Looked up at run time, so that the library loads on a machine with no driver.
PFN_cuTensorMapEncodeTiled_v12000 tensor_map_encoder() {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                         cudaEnableDefault),
        "to find cuTensorMapEncodeTiled");
#else
  check(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault),
        "to find cuTensorMapEncodeTiled");
#endif
  if (function == nullptr) throw std::runtime_error("the NVIDIA driver is too old for CUDA 12");
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

/// The first axis is contiguous.
struct Axis {
  int64_t size;
  int64_t stride_values;
  int box;
};

void encode_axes(std::span<unsigned char, sizeof(CUtensorMap)> target, const void* data,
                 std::span<const Axis> axes, bool swizzle, int value_bytes = sizeof(wave::Bf16)) {
  static const auto kEncode = tensor_map_encoder();
  constexpr size_t kMostAxes = 4;
  std::array<cuuint64_t, kMostAxes> sizes{};
  std::array<cuuint64_t, kMostAxes> stride_bytes{};
  std::array<cuuint32_t, kMostAxes> box{};
  const std::array<cuuint32_t, kMostAxes> steps{1, 1, 1, 1};
  for (size_t i = 0; i < axes.size(); ++i) {
    sizes[i] = axes[i].size;
    stride_bytes[i] = axes[i].stride_values * value_bytes;
    box[i] = axes[i].box;
  }
  CUtensorMap map;
  // A copy does no arithmetic, so only a type's size matters.
  const CUresult result = kEncode(
      &map, value_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT64,
      axes.size(), const_cast<void*>(data), sizes.data(), &stride_bytes[1], box.data(),
      steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
      swizzle ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
      CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    throw std::runtime_error("CUDA refused a tensor map, with error " + std::to_string(result));
  }
  std::memcpy(target.data(), &map, sizeof(map));
}

}  // namespace

void encode(wave::Matrix& matrix, int tile_values) {
  const std::array axes{Axis{wave::kBlockCols, 1, wave::kBlockCols},
                        Axis{matrix.rows, matrix.cols, std::min(matrix.rows, matrix.tile_rows)},
                        Axis{matrix.cols / wave::kBlockCols, wave::kBlockCols,
                             tile_values / (wave::kBlockCols * matrix.tile_rows)}};
  encode_axes(matrix.tensor_map, matrix.data, axes, true);
}

void encode(std::span<unsigned char, 128> tensor_map, const std::byte* blocks, int block_bytes,
            int rows, int cols, int tile_rows) {
  // In the widest values, since a box has at most 256.
  const int block_words = block_bytes / static_cast<int>(sizeof(uint64_t));
  const int strip_words = cols / wave::kBlockCols * block_words;
  const std::array axes{Axis{strip_words, 1, block_words},
                        Axis{rows / wave::kBlockRows, strip_words, tile_rows / wave::kBlockRows}};
  encode_axes(tensor_map, blocks, axes, false, sizeof(uint64_t));
}

void encode(wave::HeadTensor& tensor) {
  const std::array axes{Axis{tensor.head_dim, 1, wave::kBlockCols},
                        Axis{tensor.tokens, tensor.token_stride, tensor.run_tokens},
                        Axis{tensor.heads, tensor.head_stride, 1},
                        Axis{tensor.outers, tensor.outer_stride, 1}};
  encode_axes(tensor.tensor_map, tensor.data, axes, !tensor.swizzled);
}

}  // namespace longwave::cuda
