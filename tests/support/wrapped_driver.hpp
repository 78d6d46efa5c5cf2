// A driver that passes every call on, for tests to override a few.
#pragma once

#include <memory>
#include <utility>

#include "devices/gpu/driver.hpp"

namespace longwave::test {

class WrappedDriver : public gpu::Driver {
 public:
  explicit WrappedDriver(std::unique_ptr<gpu::Driver> real) : real_(std::move(real)) {}

  [[nodiscard]] gpu::DeviceProperties properties() const override { return real_->properties(); }
  gpu::Allocation allocate(size_t bytes) override { return real_->allocate(bytes); }
  gpu::Allocation allocate_shared(size_t bytes) override { return real_->allocate_shared(bytes); }
  void all_reduce(const kernels::AllReduceLaunch& launch) override { real_->all_reduce(launch); }
  void with_stream(const std::function<void(void*)>& use) override { real_->with_stream(use); }
  gpu::Allocation allocate_host(size_t bytes) override { return real_->allocate_host(bytes); }
  void describe(wave::Matrix& matrix) override { real_->describe(matrix); }
  void upload(void* target, const void* source, size_t bytes) override {
    real_->upload(target, source, bytes);
  }
  void clear(void* target, size_t bytes) override { real_->clear(target, bytes); }
  void launch(int variant, int workers, const kernels::Launch& launch) override {
    real_->launch(variant, workers, launch);
  }
  void process_logits(const kernels::LogitsLaunch& launch) override {
    real_->process_logits(launch);
  }
  void serve_draft(const kernels::DraftLaunch& launch) override { real_->serve_draft(launch); }
  void pack(const kernels::PackLaunch& launch) override { real_->pack(launch); }
  void dequantise(const kernels::DequantiseLaunch& launch) override { real_->dequantise(launch); }
  void download(void* target, const void* source, size_t bytes) override {
    real_->download(target, source, bytes);
  }
  std::unique_ptr<gpu::PrefillKernels> prefill_kernels() override {
    return real_->prefill_kernels();
  }
  Event record_event() override { return real_->record_event(); }
  void wait(Event event) override { real_->wait(event); }

 private:
  std::unique_ptr<gpu::Driver> real_;
};

}  // namespace longwave::test
