#include "devices/hip/driver.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include <array>
#include "abi/cdna_launch.hpp"
#include "devices/hip/code.hpp"
#include "devices/hip/prefill_kernels.hpp"
#include "devices/hip/probes.hpp"

namespace longwave::hip {
namespace {

class HipDriver final : public gpu::Driver {
 public:
  explicit HipDriver(std::unique_ptr<Runtime> runtime)
      : runtime_(std::move(runtime)), device_(runtime_->describe()) {
    if (const std::string problem = unsupported(device_); !problem.empty()) {
      throw std::runtime_error("cannot use " + device_.device + ": " + problem);
    }
    die_workers_ = count_workers_by_die(*runtime_);
    resident_workers_ = std::reduce(die_workers_.begin(), die_workers_.end());
    if (std::ranges::max(die_workers_) == resident_workers_) die_workers_.clear();
  }

  [[nodiscard]] gpu::DeviceProperties properties() const override {
    return {.device = device_.device,
            .name = device_.name,
            .resident_workers = resident_workers_,
            .total_bytes = device_.total_bytes,
            .free_bytes = runtime_->describe().free_bytes,
            .die_workers = die_workers_,
            .l2_bytes = device_.l2_bytes,
            .shares_host_memory = device_.shares_host_memory};
  }

  /// On MI300A the host reaches this too, and the GPU reads it faster than pinned memory.
  gpu::Allocation allocate(size_t bytes) override { return runtime_->allocate(bytes); }
  gpu::Allocation allocate_shared(size_t bytes) override {
    load_for_peers();
    return runtime_->allocate_shared(bytes);
  }
  gpu::Allocation allocate_host(size_t bytes) override { return runtime_->allocate_host(bytes); }

  /// The tile stream reads a matrix's plain fields.
  void describe(wave::Matrix& /*matrix*/) override {}

  void upload(void* target, const void* source, size_t bytes) override {
    runtime_->upload(target, source, bytes);
  }
  void clear(void* target, size_t bytes) override { runtime_->clear(target, bytes); }
  void download(void* target, const void* source, size_t bytes) override {
    runtime_->download(target, source, bytes);
  }

  void launch(int variant, int workers, const kernels::Launch& launch) override {
    runtime_->call(step_kernel(kernels::kStepVariants[variant]),
                   {.grid = {static_cast<uint32_t>(workers)},
                    .block = {kernels::kCdnaThreads},
                    .cooperative = true},
                   launch);
  }

  void all_reduce(const kernels::AllReduceLaunch& launch) override {
    run_side_kernel(all_reduce_, "longwave_all_reduce", launch.reduction.workgroups, launch);
  }
  void process_logits(const kernels::LogitsLaunch& launch) override {
    run_side_kernel(process_logits_, "longwave_process_logits", launch.job_count, launch);
  }
  void dequantise(const kernels::DequantiseLaunch& launch) override {
    run_side_kernel(dequantise_, "longwave_dequantise_pages", launch.workgroups(), launch);
  }
  void serve_draft(const kernels::DraftLaunch& launch) override {
    run_side_kernel(serve_draft_, "longwave_serve_draft", launch.workgroups(), launch);
  }
  void pack(const kernels::PackLaunch& launch) override {
    run_side_kernel(pack_, "longwave_pack", launch.workgroups(), launch);
  }

  std::unique_ptr<gpu::PrefillKernels> prefill_kernels() override {
    return make_prefill_kernels(*runtime_, best_gemms(*runtime_));
  }

  void with_stream(const std::function<void(void*)>& use) override { runtime_->with_stream(use); }

  Event record_event() override { return runtime_->record_event(); }
  void wait(Event event) override { runtime_->wait(event); }

 private:
  /// A rank that loaded a module in its first step would keep its peers' kernels waiting, with
  /// their deadlines running.
  void load_for_peers() {
    for (int variant = 0; variant < kernels::kStepVariantCount; ++variant) {
      const auto code = longwave_step_code(device_.target + "." + std::to_string(variant));
      if (!code.empty()) step_kernel(kernels::kStepVariants[variant]);
    }
    all_reduce_ = runtime_->load(longwave_side_code(device_.target), "longwave_all_reduce");
  }

  Kernel step_kernel(const kernels::StepVariant& row) {
    const int variant =
        kernels::find_variant(row.head_dim, row.batch, row.quantised(), kernels::Extent::kFull);
    std::optional<Kernel>& kernel = steps_.at(variant);
    if (kernel) return *kernel;
    const auto code = longwave_step_code(device_.target + "." + std::to_string(variant));
    if (code.empty()) {
      throw std::runtime_error("this build has only a sample of the step kernels for " +
                               device_.target + "; build again without LONGWAVE_SAMPLED_TARGETS");
    }
    return kernel.emplace(runtime_->load(code, "longwave_step"));
  }

  template <class Launch>
  void run_side_kernel(std::optional<Kernel>& kernel, const char* name, int workgroups,
                       const Launch& launch) {
    if (!kernel) kernel = runtime_->load(longwave_side_code(device_.target), name);
    runtime_->call(*kernel,
                   {.grid = {static_cast<uint32_t>(workgroups)}, .block = {kernels::kSideThreads}},
                   launch);
  }

  std::unique_ptr<Runtime> runtime_;
  DeviceDescription device_;
  std::vector<int> die_workers_;
  int resident_workers_ = 0;
  std::array<std::optional<Kernel>, kernels::kStepVariantCount> steps_;
  std::optional<Kernel> all_reduce_;
  std::optional<Kernel> process_logits_;
  std::optional<Kernel> dequantise_;
  std::optional<Kernel> serve_draft_;
  std::optional<Kernel> pack_;
};

}  // namespace

std::string unsupported(const DeviceDescription& device) {
  if (!longwave_side_code(device.target).empty()) return {};
  if (device.target == "gfx90a" || device.target == "gfx942" || device.target == "gfx950") {
    return "this build has no kernels for " + device.target +
           "; build with clang-22 or ROCm 7, and LONGWAVE_BACKENDS=hip";
  }
  return "it is " + device.target + (device.target.starts_with("gfx1") ? ", an RDNA chip" : "") +
         ", and the kernels need gfx90a, gfx942 or gfx950 (Instinct MI210 and later)";
}

std::unique_ptr<gpu::Driver> make_driver(std::unique_ptr<Runtime> runtime) {
  return std::make_unique<HipDriver>(std::move(runtime));
}

}  // namespace longwave::hip
