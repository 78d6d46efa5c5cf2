#include "devices/cuda/driver.hpp"

#include <array>
#include <atomic>
#include <type_traits>

#include "devices/cuda/prefill_kernels.hpp"
#include "devices/cuda/runtime.hpp"
#include "devices/cuda/target.hpp"
#include "devices/cuda/tensor_map.hpp"

namespace longwave::cuda {
namespace {

template <class Handle, cudaError_t (*kDestroy)(Handle)>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>,
                              std::integral_constant<decltype(kDestroy), kDestroy>>;

/// For sizing steps. A consumer card's matrix cores are a quarter as wide as a data centre's.
double worker_flops_per_ns(const Target& target, const cudaDeviceProp& device) {
  if (target.is_hopper()) return 4900;
  if (device.minor != 0 || device.major > 10) return 1000;
  return device.major == 8 ? 2000 : 3000;
}

/// Two step kernels that each had part of a card would wait for each other. A cooperative launch
/// takes all of it or none, for 3 us more. So one driver of a card may do without, unless MPS lets
/// other processes run beside it.
class PlainLaunchTurn {
 public:
  explicit PlainLaunchTurn(int index) {
    int mps = 1;
#if CUDART_VERSION >= 12030
    mps = attribute(cudaDevAttrMpsEnabled, index);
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

    // Loading one later would wait for the whole card, on which another rank may be waiting for it.
    for (const kernels::CudaKernel& kernel : target_.kernels.steps) {
      if (kernel.entry != nullptr) load(target_.with_whole_ring(kernel), "to load the step kernel");
    }
    load(side_.all_reduce, "to load the all-reduce");
  }

  [[nodiscard]] gpu::DeviceProperties properties() const override {
    const OnDevice on(index_);
    cudaDeviceProp device{};
    check(cudaGetDeviceProperties(&device, index_), "to describe the device");
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "to measure free memory");
    const int memory_khz = attribute(cudaDevAttrMemoryClockRate, index_);
    // A workgroup takes all of a multiprocessor's shared memory.
    return {.device = "cuda:" + std::to_string(index_),
            .name = device.name,
            .resident_workers = target_.workers / sharers_,
            .total_bytes = static_cast<int64_t>(total) / sharers_,
            .free_bytes = static_cast<int64_t>(free) / sharers_,
            .divided = sharers_ > 1,
            // B200's memory delivers tiles faster than a worker can unpack them.
            .gains_by_packing = device.major != 10,
            .peak_bytes_per_ns = 2e-6 * memory_khz * device.memoryBusWidth / 8,
            .worker_flops_per_ns = worker_flops_per_ns(target_, device),
            .has_hopper_kernels = target_.is_hopper(),
            .copies_by_lanes = !target_.is_hopper(),
            .has_watchdog = attribute(cudaDevAttrKernelExecTimeout, index_) != 0};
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
    if (target_.is_hopper()) encode(matrix, kernels::kCudaTileValues);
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
    const kernels::CudaKernel kernel = step_kernel(variant);
    void* argument = const_cast<kernels::Launch*>(&launch);
    // Ranks that share a card must run side by side, which nothing promises of cooperative
    // launches.
    const auto start =
        sharers_ > 1 || turn_.held() ? cudaLaunchKernel : cudaLaunchCooperativeKernel;
    const cudaError_t error = start(kernel.entry, dim3(workers), dim3(kernel.threads), &argument,
                                    kernel.shared_bytes, stream_.get());
    if (error == cudaErrorCooperativeLaunchTooLarge) {
      cudaGetLastError();
      throw std::runtime_error("this process's share of " + properties().name + " cannot hold " +
                               std::to_string(workers) +
                               " workers at once; set LONGWAVE_CUDA_WORKERS to what MPS gives it");
    }
    check(error, "to launch a step");
  }

  void all_reduce(const kernels::AllReduceLaunch& launch) override {
    const OnDevice on(index_);
    void* argument = const_cast<kernels::AllReduceLaunch*>(&launch);
    check(cudaLaunchKernel(side_.all_reduce.entry, dim3(launch.reduction.workgroups),
                           dim3(kernels::kSideThreads), &argument, 0, stream_.get()),
          "to launch an all-reduce");
  }

  void process_logits(const kernels::LogitsLaunch& launch) override {
    const OnDevice on(index_);
    target_.launch(side_.logits, launch.job_count, &launch, stream_.get());
  }

  void dequantise(const kernels::DequantiseLaunch& launch) override {
    const OnDevice on(index_);
    target_.launch(side_.dequantise, launch.workgroups(), &launch, stream_.get());
  }

  void serve_draft(const kernels::DraftLaunch& launch) override {
    const OnDevice on(index_);
    target_.launch(side_.draft, launch.workgroups(), &launch, stream_.get());
  }

  void pack(const kernels::PackLaunch& launch) override {
    const OnDevice on(index_);
    target_.launch(side_.pack, launch.workgroups(), &launch, stream_.get());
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

  [[nodiscard]] kernels::CudaKernel step_kernel(int variant) const {
    if (const kernels::StepVariant& row = kernels::kStepVariants[variant]; !target_.is_hopper())
      variant =
          kernels::find_variant(row.head_dim, row.batch, row.quantised(), kernels::Extent::kFull);
    const kernels::CudaKernel& kernel = target_.kernels.steps.at(variant);
    if (kernel.entry != nullptr) return target_.with_whole_ring(kernel);
    throw std::runtime_error(
        "this build has only a sample of the step kernels; build again without "
        "LONGWAVE_SAMPLED_TARGETS");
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
  Target target_ = target_of(index_);
  const kernels::CudaSideKernels& side_ = target_.kernels.side;
  PlainLaunchTurn turn_{index_};
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<cudaStream_t, cudaStreamDestroy> side_stream_;
  std::array<OwnedEvent, kLiveEvents> events_;
  Event recorded_ = 0;
};

}  // namespace

std::unique_ptr<gpu::Driver> make_driver(int device_index, int sharers) {
  return std::make_unique<CudaDriver>(device_index, sharers);
}

}  // namespace longwave::cuda
