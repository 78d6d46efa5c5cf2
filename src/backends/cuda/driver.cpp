#include "backends/cuda/driver.hpp"

#include <cuda.h>
#include <cudaTypedefs.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>

#include "backends/cuda/runtime.hpp"
#include "kernels/step_cuda.hpp"

namespace longwave::cuda {
namespace {

template <class Handle, cudaError_t (*kDestroy)(Handle)>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>,
                              std::integral_constant<decltype(kDestroy), kDestroy>>;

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

class CudaDriver final : public gpu::Driver {
 public:
  explicit CudaDriver(int index) : index_(index) {
    const OnDevice on(index_);
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "to open the device");
    stream_.reset(stream);
    for (auto& owner : events_) {
      cudaEvent_t event = nullptr;
      check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "to create an event");
      owner.reset(event);
    }
    for (const kernels::CudaKernel& kernel : kernels::cuda_step_kernels()) {
      check(cudaFuncSetAttribute(kernel.entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 kernel.shared_bytes),
            "to load the step kernel");
    }
  }

  [[nodiscard]] gpu::DeviceProperties properties() const override {
    const OnDevice on(index_);
    cudaDeviceProp device{};
    check(cudaGetDeviceProperties(&device, index_), "to describe the device");
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "to measure free memory");
    // A workgroup takes all of a multiprocessor's shared memory.
    return {"cuda:" + std::to_string(index_), device.name, device.multiProcessorCount,
            static_cast<int64_t>(total), static_cast<int64_t>(free)};
  }

  gpu::Allocation allocate(size_t bytes) override {
    const OnDevice on(index_);
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes), "to allocate device memory");
    return {memory, once_idle(cudaFree)};
  }

  gpu::Allocation allocate_host(size_t bytes) override {
    const OnDevice on(index_);
    void* memory = nullptr;
    check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), "to pin host memory");
    return {memory, once_idle(cudaFreeHost)};
  }

  void describe(wave::Matrix& matrix) override {
    const OnDevice on(index_);
    constexpr cuuint64_t kValueBytes = sizeof(wave::Bf16);
    const auto rows = static_cast<cuuint64_t>(matrix.rows);
    const auto cols = static_cast<cuuint64_t>(matrix.cols);
    const std::array<cuuint64_t, 3> sizes{wave::kBlockCols, rows, cols / wave::kBlockCols};
    const std::array<cuuint64_t, 2> strides{cols * kValueBytes, wave::kBlockCols * kValueBytes};
    const auto tile_rows = static_cast<cuuint32_t>(matrix.tile_rows);
    const std::array<cuuint32_t, 3> box{
        wave::kBlockCols, tile_rows,
        kernels::cuda_step_kernels()[0].tile_values / (wave::kBlockCols * tile_rows)};
    const std::array<cuuint32_t, 3> steps{1, 1, 1};
    CUtensorMap map;
    const CUresult result = tensor_map_encoder()(
        &map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 3, const_cast<wave::Bf16*>(matrix.data),
        sizes.data(), strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
        CU_TENSOR_MAP_SWIZZLE_128B,
        matrix.tile_rows == wave::kWideRows ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                                            : CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (result != CUDA_SUCCESS) {
      throw std::runtime_error("CUDA refused a tensor map of " + std::to_string(rows) + " by " +
                               std::to_string(cols) + ": error " + std::to_string(result));
    }
    static_assert(sizeof(map) == sizeof(matrix.tensor_map));
    std::memcpy(matrix.tensor_map, &map, sizeof(map));
  }

  void upload(void* target, const void* source, size_t bytes) override {
    const OnDevice on(index_);
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyHostToDevice, stream_.get()),
          "to copy to the device");
  }

  void clear(void* target, size_t bytes) override {
    const OnDevice on(index_);
    check(cudaMemsetAsync(target, 0, bytes, stream_.get()), "to clear device memory");
  }

  void launch(kernels::KernelChoice choice, int workers, const kernels::Launch& launch) override {
    const OnDevice on(index_);
    const kernels::CudaKernel& kernel =
        *std::ranges::find(kernels::cuda_step_kernels(), choice, &kernels::CudaKernel::choice);
    void* argument = const_cast<kernels::Launch*>(&launch);
    // Cooperative, so that the workers are all resident or the launch fails.
    check(cudaLaunchCooperativeKernel(kernel.entry, dim3(workers), dim3(kernel.threads), &argument,
                                      kernel.shared_bytes, stream_.get()),
          "to launch a step");
  }

  void download(void* target, const void* source, size_t bytes) override {
    const OnDevice on(index_);
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToHost, stream_.get()),
          "to copy from the device");
    check(cudaStreamSynchronize(stream_.get()), "in a step");
  }

  Mark mark() override {
    const OnDevice on(index_);
    check(cudaEventRecord(events_[marks_ % kLiveMarks].get(), stream_.get()), "to record an event");
    return marks_++;
  }

  void wait(Mark mark) override {
    check(cudaEventSynchronize(events_[mark % kLiveMarks].get()), "in a step");
  }

 private:
  /// Queued work may still use the memory. Errors are dropped: the device is going anyway.
  [[nodiscard]] std::function<void(void*)> once_idle(cudaError_t (*release)(void*)) const {
    return [this, release](void* memory) {
      const OnDevice on(index_);
      cudaStreamSynchronize(stream_.get());
      release(memory);
    };
  }

  int index_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  std::array<Owned<cudaEvent_t, cudaEventDestroy>, kLiveMarks> events_;
  Mark marks_ = 0;
};

}  // namespace

std::unique_ptr<gpu::Driver> make_driver(int device_index) {
  return std::make_unique<CudaDriver>(device_index);
}

}  // namespace longwave::cuda
