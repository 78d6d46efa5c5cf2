// Chooses the tiles of NVIDIA's large GEMM, and launches it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "abi/cuda_gemm_launch.hpp"
#include "devices/cuda/target.hpp"
#include "devices/gpu/arena.hpp"
#include "devices/gpu/driver.hpp"

namespace longwave::cuda {

/// The device must be current for each call.
class LargeGemms {
 public:
  LargeGemms(gpu::Driver& driver, const Target& target, cudaStream_t stream);
  LargeGemms(const LargeGemms&) = delete;
  LargeGemms& operator=(const LargeGemms&) = delete;

  [[nodiscard]] int grouped_tile_rows(int mean_rows) const;
  gpu::GemmOutcome multiply(const gpu::LargeGemm& gemm);
  [[nodiscard]] int64_t bytes() const { return arena_.bytes(); }

 private:
  /// Of an architecture's kernels.
  struct Shape {
    int pair_workgroups;
    int most_rows;
    int tall_group_rows;
    double block_ns;  ///< On an H100, and so much more
    double row_ns;    ///< for each row of the tile.
  };

  struct Tiling {
    int rows;
    int splits;  ///< Side by side, in one launch.
    int tiles;
    int shared_tiles;
    double cost;
  };

  [[nodiscard]] Tiling tiling(const gpu::LargeGemm& gemm, int rows, int splits) const;
  [[nodiscard]] Tiling choose(const gpu::LargeGemm& gemm) const;

  const Target& target_;
  cudaStream_t stream_;
  Shape shape_;
  int pairs_;
  gpu::Arena arena_;
  kernels::CudaGemmLaunch launch_{};
};

}  // namespace longwave::cuda
