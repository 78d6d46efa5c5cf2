#include <stdexcept>
#include <utility>

#include "selftest/rig.hpp"

namespace longwave::hip {
std::span<const std::byte> longwave_check_code(std::string_view target);
}

namespace longwave::selftest {
namespace {

class AmdRig final : public Rig {
 public:
  AmdRig(std::unique_ptr<hip::Runtime> runtime, std::span<const std::byte> code)
      : Rig(64, runtime->describe().dies), runtime_(std::move(runtime)), code_(code) {}

  void run(const Call& call, std::span<const std::byte> in, std::span<std::byte> out) override {
    const hip::Allocation source = copy_of(in);
    const hip::Allocation target = copy_of(out);
    const hip::LaunchShape shape{{static_cast<uint32_t>(call.workgroups)},
                                 {static_cast<uint32_t>(call.threads)}};
    runtime_->call(runtime_->load(code_, "longwave_check_" + call.kernel), shape,
                   Job{source.get(), target.get(), call.variant, call.count});
    runtime_->download(out.data(), target.get(), out.size());
  }

 private:
  hip::Allocation copy_of(std::span<const std::byte> bytes) {
    hip::Allocation memory = runtime_->allocate(bytes.size());
    runtime_->upload(memory.get(), bytes.data(), bytes.size());
    return memory;
  }

  std::unique_ptr<hip::Runtime> runtime_;
  std::span<const std::byte> code_;
};

}  // namespace

std::unique_ptr<Rig> make_amd_rig(std::unique_ptr<hip::Runtime> runtime) {
  const std::string target = runtime->describe().target;
  const std::span<const std::byte> code = hip::longwave_check_code(target);
  if (code.empty()) {
    throw std::runtime_error("the kernels are for gfx90a, gfx942 and gfx950, not " + target);
  }
  return std::make_unique<AmdRig>(std::move(runtime), code);
}

}  // namespace longwave::selftest
