// Which kernels a card runs, and how much of it they take.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <string>

#include "kernels/cuda_kernels.hpp"

namespace longwave::cuda {

/// One architecture's kernels, as kernels/cuda_kernels.hpp describes them.
struct KernelSet {
  kernels::CudaArch arch;
  /// Those that the build lacks have no entry.
  std::array<kernels::CudaKernel, kernels::kStepVariantCount> steps;
  kernels::CudaSideKernels side;
  kernels::CudaKernel merge;
  kernels::CudaKernel (*rows)(const kernels::PrefillLaunch&);
  kernels::CudaKernel (*split_attention)(int head_dim);
  kernels::CudaFlashKernel (*flash)(const kernels::FlashLaunch&, bool short_tiles);
  kernels::CudaFlashKernel (*quantised_flash)(const kernels::FlashLaunch&);
  kernels::CudaKernel (*gemm)(WeightFormat, int tile_rows, bool grouped);
};

struct Target {
  const KernelSet& kernels;
  int workers;
  int shared_bytes;  ///< Of a workgroup.

  [[nodiscard]] bool is_hopper() const { return kernels.arch == kernels::CudaArch::kHopper; }

  /// A kernel that has a tile stream, with all the shared memory for its ring.
  [[nodiscard]] kernels::CudaKernel with_whole_ring(kernels::CudaKernel kernel) const {
    kernel.shared_bytes = shared_bytes;
    return kernel;
  }

  /// On Hopper a kernel starts while the one before it in the stream ends, and must itself wait for
  /// that one before it touches global memory.
  void launch(const kernels::CudaKernel& kernel, int workgroups, const void* argument,
              cudaStream_t stream) const;
};

/// Throws std::runtime_error, with the reason, if no kernels can run on the card.
Target target_of(int device_index);

/// Loads a kernel, and lets it have its shared memory. The device must be current.
void load(const kernels::CudaKernel& kernel, const char* doing);

}  // namespace longwave::cuda
