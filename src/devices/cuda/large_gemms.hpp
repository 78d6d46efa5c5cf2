// Chooses the tiles of Hopper's large GEMM, and launches it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "devices/gpu/arena.hpp"
#include "devices/gpu/driver.hpp"
#include "kernels/prefill/large_gemm_cuda.hpp"

namespace longwave::cuda {

/// The device must be current for each call.
class LargeGemms {
 public:
  LargeGemms(gpu::Driver& driver, int multiprocessors, cudaStream_t stream);
  LargeGemms(const LargeGemms&) = delete;
  LargeGemms& operator=(const LargeGemms&) = delete;

  static int grouped_tile_rows(int mean_rows);
  gpu::GemmOutcome multiply(const gpu::LargeGemm& gemm);
  [[nodiscard]] int64_t bytes() const { return arena_.bytes(); }

 private:
  struct Tiling {
    int rows;
    int splits;  ///< Side by side, in one launch.
    int tiles;
    int shared_tiles;
    double cost;
  };

  [[nodiscard]] Tiling tiling(const gpu::LargeGemm& gemm, int rows, int splits) const;
  [[nodiscard]] Tiling choose(const gpu::LargeGemm& gemm) const;

  cudaStream_t stream_;
  int pairs_;
  gpu::Arena arena_;
  kernels::HopperGemmLaunch launch_{};
};

}  // namespace longwave::cuda
