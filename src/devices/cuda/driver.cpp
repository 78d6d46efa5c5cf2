#include "devices/cuda/driver.hpp"

#include <array>
#include <atomic>
#include <type_traits>
#include <utility>

#include "devices/cuda/prefill_kernels.hpp"
#include "devices/cuda/runtime.hpp"
#include "devices/cuda/tensor_map.hpp"
#include "kernels/side/side_cuda.hpp"
#include "kernels/step/step_cuda.hpp"

namespace longwave::cuda {
namespace {

template <class Handle, cudaError_t (*kDestroy)(Handle)>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>,
                              std::integral_constant<decltype(kDestroy), kDestroy>>;

template <int... kVariants>
auto step_kernels(std::integer_sequence<int, kVariants...> /*variants*/) {
  return std::array{kernels::cuda_step_kernel<kVariants>()...};
}

/// Two step kernels that each had part of a card would wait for each other. A cooperative launch
/// takes all of it or none, for 3 us more. So one driver of a card may do without, unless MPS lets
/// other processes run beside it.
class PlainLaunchTurn {
 public:
  explicit PlainLaunchTurn(int index) {
    int mps = 1;
#if CUDART_VERSION >= 12030
    check(cudaDeviceGetAttribute(&mps, cudaDevAttrMpsEnabled, index), "to describe the device");
#endif
    static std::array<std::atomic_flag, kMostCards> taken;
    if (mps == 0 && index < kMostCards && !taken[index].test_and_set()) flag_ = &taken[index];
  }
  ~PlainLaunchTurn() {
    if (held()) flag_->clear();
  }
  PlainLaunchTurn(const PlainLaunchTurn&) = delete;
  PlainLaunchTurn& operator=(const PlainLaunchTurn&) = delete;

  [[nodiscard]] bool held() const { return flag_ != nullptr; }

 private:
  static constexpr int kMostCards = 64;

  std::atomic_flag* flag_ = nullptr;
};

class CudaDriver final : public gpu::Driver {
 public:
  CudaDriver(int index, int sharers) : index_(index), sharers_(sharers) {
    const OnDevice on(index_);
    for (auto* owner : {&stream_, &side_stream_}) {
      cudaStream_t stream = nullptr;
      check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "to open the device");
      owner->reset(stream);
    }
    for (auto& owner : events_) owner = make_event();

    for (const kernels::CudaKernel& kernel : steps_) {
      check(cudaFuncSetAttribute(kernel.entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 kernel.shared_bytes),
            "to load the step kernel");
    }
    // Loading it later would wait for the whole card, on which another rank may be waiting for it.
    cudaFuncAttributes unused{};
    check(cudaFuncGetAttributes(&unused, kernels::cuda_all_reduce_kernel()),
          "to load the all-reduce");
  }

  [[nodiscard]] gpu::DeviceProperties properties() const override {
    const OnDevice on(index_);
    cudaDeviceProp device{};
    check(cudaGetDeviceProperties(&device, index_), "to describe the device");
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "to measure free memory");
    int memory_khz = 0;
    check(cudaDeviceGetAttribute(&memory_khz, cudaDevAttrMemoryClockRate, index_),
          "to describe the device");
    // A workgroup takes all of a multiprocessor's shared memory.
    return {.device = "cuda:" + std::to_string(index_),
            .name = device.name,
            .resident_workers = device.multiProcessorCount / sharers_,
            .total_bytes = static_cast<int64_t>(total) / sharers_,
            .free_bytes = static_cast<int64_t>(free) / sharers_,
            .divided = sharers_ > 1,
            .gains_by_packing = true,
            .peak_bytes_per_ns = 2e-6 * memory_khz * device.memoryBusWidth / 8,
            .worker_flops_per_ns = 4900,
            .has_double_kernel = true};
  }

  gpu::Allocation allocate(size_t bytes) override {
    const OnDevice on(index_);
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes), "to allocate device memory");
    return {memory, once_idle(cudaFree)};
  }

  gpu::Allocation allocate_shared(size_t bytes) override { return allocate(bytes); }

  gpu::Allocation allocate_host(size_t bytes) override {
    const OnDevice on(index_);
    void* memory = nullptr;
    check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), "to pin host memory");
    return {memory, once_idle(cudaFreeHost)};
  }

  void describe(wave::Matrix& matrix) override {
    const OnDevice on(index_);
    encode(matrix, steps_[0].tile_values);
  }

  void upload(void* target, const void* source, size_t bytes) override {
    const OnDevice on(index_);
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyHostToDevice, stream_.get()),
          "to copy to the device");
  }

  // A copy in the queue would hold the next step up by 3 us, and a wait there for this one by 1.5.
  void upload_ahead(void* target, const void* source, size_t bytes) override {
    const OnDevice on(index_);
    const char* doing = "to copy to the device";
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyHostToDevice, side_stream_.get()),
          doing);
    check(cudaStreamSynchronize(side_stream_.get()), doing);
  }

  void clear(void* target, size_t bytes) override {
    const OnDevice on(index_);
    check(cudaMemsetAsync(target, 0, bytes, stream_.get()), "to clear device memory");
  }

  void launch(int variant, int workers, const kernels::Launch& launch) override {
    const OnDevice on(index_);
    const kernels::CudaKernel& kernel = steps_.at(variant);
    void* argument = const_cast<kernels::Launch*>(&launch);
    // Ranks that share a card must run side by side, which nothing promises of cooperative
    // launches.
    const auto start =
        sharers_ > 1 || turn_.held() ? cudaLaunchKernel : cudaLaunchCooperativeKernel;
    check(start(kernel.entry, dim3(workers), dim3(kernel.threads), &argument, kernel.shared_bytes,
                stream_.get()),
          "to launch a step");
  }

  void all_reduce(const kernels::AllReduceLaunch& launch) override {
    const OnDevice on(index_);
    void* argument = const_cast<kernels::AllReduceLaunch*>(&launch);
    check(cudaLaunchKernel(kernels::cuda_all_reduce_kernel(), dim3(launch.reduction.workgroups),
                           dim3(kernels::kSideThreads), &argument, 0, stream_.get()),
          "to launch an all-reduce");
  }

  void process_logits(const kernels::LogitsLaunch& launch) override {
    const OnDevice on(index_);
    launch_overlapping(kernels::cuda_logits_kernel(), launch.job_count, kernels::kSideThreads, 0,
                       &launch, stream_.get());
  }

  void dequantise(const kernels::DequantiseLaunch& launch) override {
    const OnDevice on(index_);
    launch_overlapping(kernels::cuda_dequantise_kernel(), launch.workgroups(),
                       kernels::kSideThreads, 0, &launch, stream_.get());
  }

  void pack(const kernels::PackLaunch& launch) override {
    const OnDevice on(index_);
    launch_overlapping(kernels::cuda_pack_kernel(), launch.workgroups(), kernels::kSideThreads, 0,
                       &launch, stream_.get());
  }

  void download(void* target, const void* source, size_t bytes) override {
    const OnDevice on(index_);
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToHost, stream_.get()),
          "to copy from the device");
    check(cudaStreamSynchronize(stream_.get()), "in a step");
  }

  std::unique_ptr<gpu::PrefillKernels> prefill_kernels() override {
    return make_prefill_kernels(*this, index_, stream_.get());
  }

  void with_stream(const std::function<void(void*)>& use) override {
    const OnDevice on(index_);
    use(stream_.get());
  }

  Event record_event() override {
    const OnDevice on(index_);
    check(cudaEventRecord(events_[recorded_ % kLiveEvents].get(), stream_.get()),
          "to record an event");
    return recorded_++;
  }

  void wait(Event event) override {
    check(cudaEventSynchronize(events_[event % kLiveEvents].get()), "in a step");
  }

 private:
  using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;

  static OwnedEvent make_event() {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "to create an event");
    return OwnedEvent(event);
  }

  /// Queued work may still use the memory. Errors are dropped: the device is going anyway.
  [[nodiscard]] std::function<void(void*)> once_idle(cudaError_t (*release)(void*)) const {
    return [this, release](void* memory) {
      const OnDevice on(index_);
      cudaStreamSynchronize(stream_.get());
      release(memory);
    };
  }

  int index_;
  int sharers_;
  PlainLaunchTurn turn_{index_};
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<cudaStream_t, cudaStreamDestroy> side_stream_;
  std::array<OwnedEvent, kLiveEvents> events_;

  std::array<kernels::CudaKernel, kernels::kStepVariantCount> steps_ =
      step_kernels(std::make_integer_sequence<int, kernels::kStepVariantCount>());
  Event recorded_ = 0;
};

}  // namespace

std::unique_ptr<gpu::Driver> make_driver(int device_index, int sharers) {
  return std::make_unique<CudaDriver>(device_index, sharers);
}

}  // namespace longwave::cuda
