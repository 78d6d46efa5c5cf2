// Runs the checking kernels on an NVIDIA card, as compiled for the architecture that it would use.
#include "devices/cuda/runtime.hpp"
#include "selftest/rig.hpp"
#include "selftest/wave_cuda.hpp"

namespace longwave::selftest {
namespace {

using kernels::CudaArch;

constexpr NvidiaBuild kBuild{.hopper = LONGWAVE_HOPPER_VARIANTS != 0,
                             .portable = LONGWAVE_PORTABLE_VARIANTS != 0};

template <CudaArch kArch, bool kBuilt>
const void* kernel_if_built(const std::string& name) {
  if constexpr (kBuilt) return cuda_checking_kernel<kArch>(name);
  return nullptr;
}

class CudaRig final : public Rig {
 public:
  CudaRig(int index, bool portable)
      : Rig(32, 1, std::span(kHopperShapes).first(portable ? 2 : 3)),
        index_(index),
        portable_(portable) {}

  void run(const Call& call, std::span<const std::byte> in, std::span<std::byte> out) override {
    const cuda::OnDevice on(index_);
    const Memory source = copy_of(in);
    const Memory target = copy_of(out);
    Job job{source.get(), target.get(), call.variant, call.count};
    void* argument = &job;
    const void* kernel = portable_
                             ? kernel_if_built<CudaArch::kPortable, kBuild.portable>(call.kernel)
                             : kernel_if_built<CudaArch::kHopper, kBuild.hopper>(call.kernel);
    cuda::check(
        cudaLaunchKernel(kernel, dim3(call.workgroups), dim3(call.threads), &argument, 0, nullptr),
        "to launch a kernel");
    cuda::check(cudaMemcpy(out.data(), target.get(), out.size(), cudaMemcpyDeviceToHost),
                "in a kernel");
  }

 private:
  using Memory = std::unique_ptr<void, cudaError_t (*)(void*)>;

  static Memory copy_of(std::span<const std::byte> bytes) {
    void* pointer = nullptr;
    cuda::check(cudaMalloc(&pointer, bytes.size()), "to allocate device memory");
    Memory memory(pointer, cudaFree);
    cuda::check(cudaMemcpy(pointer, bytes.data(), bytes.size(), cudaMemcpyHostToDevice),
                "to copy to the device");
    return memory;
  }

  int index_;
  bool portable_;
};

}  // namespace

std::unique_ptr<Rig> make_cuda_rig(int device_index) {
  int count = 0;
  cuda::check(cudaGetDeviceCount(&count), "to find a GPU");
  const NvidiaUse use =
      choose_use(cuda::describe_card(device_index), NvidiaSettings::from_environment(), kBuild);
  return std::make_unique<CudaRig>(device_index, use.portable);
}

}  // namespace longwave::selftest
