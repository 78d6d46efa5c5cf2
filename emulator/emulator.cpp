#include "emulator/emulator.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "emulator/dispatch.hpp"
#include "emulator/isa/opcodes.hpp"

namespace longwave::emu {
namespace {

/// Larger allocations are left untouched, so that a KV pool costs only what it uses.
constexpr size_t kMaxPoisonedBytes = size_t{16} << 20;

class EmulatedDevice final : public Emulator {
 public:
  EmulatedDevice(const Target& target, const Options& options)
      : disassembler_(target.processor), device_(target, options, memory_) {}

  [[nodiscard]] hip::DeviceDescription describe() const override {
    const Target& target = device_.target;
    const int64_t total_bytes = int64_t{target.memory_gib} << 30;
    return {"emu:" + std::string(target.name),
            "AMD Instinct " + std::string(target.product) + " (emulated)",
            std::string(target.processor),
            target.dies,
            target.dies * target.compute_units_per_die,
            target.lds_bytes,
            target.l2_bytes,
            total_bytes,
            total_bytes - static_cast<int64_t>(memory_.used_bytes()),
            target.shares_host_memory};
  }

  hip::Kernel load(std::span<const std::byte> code_object, const std::string& name) override {
    const CodeObject& code =
        code_objects_.try_emplace(code_object.data(), code_object, device_.target, memory_)
            .first->second;
    const auto key = std::pair(&code, name);
    return {
        &programs_.try_emplace(key, code.kernel(name), code.image(), disassembler_).first->second};
  }

  hip::Allocation allocate(size_t bytes) override {
    hip::Allocation allocation = memory_.allocate(bytes);
    // NaNs, so that a kernel that counts on fresh memory being zero goes wrong here too.
    if (bytes <= kMaxPoisonedBytes) std::memset(allocation.get(), 0xff, bytes);
    return allocation;
  }

  hip::Allocation allocate_host(size_t bytes) override { return memory_.allocate(bytes); }

  void upload(void* target, const void* source, size_t bytes) override {
    if (check_copy(target, bytes)) std::memcpy(target, source, bytes);
  }

  void clear(void* target, size_t bytes) override {
    if (check_copy(target, bytes)) std::memset(target, 0, bytes);
  }

  void download(void* target, const void* source, size_t bytes) override {
    if (check_copy(source, bytes)) std::memcpy(target, source, bytes);
  }

  void launch(hip::Kernel kernel, const hip::LaunchShape& shape,
              std::span<const void* const> arguments) override {
    Dispatch dispatch(device_, *static_cast<Program*>(kernel.handle), shape, arguments);
    try {
      while (dispatch.run_round()) {
      }
    } catch (...) {
      // No cache may keep a write to memory that the caller is about to free.
      device_.make_coherent();
      throw;
    }
    device_.make_coherent();
  }

  Mark mark() override { return marks_++; }
  void wait(Mark /*mark*/) override {}

  Counters take_counters() override { return std::exchange(device_.counters, {}); }

  [[nodiscard]] std::span<const Parameter> parameters(hip::Kernel kernel) const override {
    return static_cast<const Program*>(kernel.handle)->kernel().parameters;
  }

 private:
  /// Returns whether there is anything to copy.
  bool check_copy(const void* device_pointer, size_t bytes) {
    const auto address = reinterpret_cast<uint64_t>(device_pointer);
    if (bytes == 0 || memory_.holds(address, bytes)) return bytes > 0;
    throw std::runtime_error("a copy of " + std::to_string(bytes) + " bytes " +
                             memory_.locate(address) + " is out of bounds");
  }

  AddressSpace memory_;
  Disassembler disassembler_;
  Device device_;
  std::map<const std::byte*, CodeObject> code_objects_;
  std::map<std::pair<const CodeObject*, std::string>, Program> programs_;
  Mark marks_ = 0;
};

int at_most(int wanted, int available, const std::string& what) {
  if (wanted >= 0 && wanted <= available) return wanted == 0 ? available : wanted;
  throw std::invalid_argument("the target has " + std::to_string(available) + " " + what + ", so " +
                              std::to_string(wanted) + " cannot be emulated");
}

}  // namespace

std::unique_ptr<Emulator> make_emulator(std::string_view target, const Options& options) {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2")) throw std::runtime_error("the emulator needs AVX2");
#endif
  Target shape = find_target(target);
  shape.dies = at_most(options.dies, shape.dies, "dies");
  shape.compute_units_per_die =
      at_most(options.compute_units_per_die, shape.compute_units_per_die, "compute units a die");
  return std::make_unique<EmulatedDevice>(shape, options);
}

const OpcodeTable& opcode_table() {
  static const OpcodeTable table = [] {
    OpcodeTable opcodes;
    for (const auto add_family :
         {add_scalar_opcodes, add_control_opcodes, add_integer_opcodes, add_float_opcodes,
          add_cross_lane_opcodes, add_matrix_opcodes, add_lds_opcodes, add_memory_opcodes}) {
      add_family(opcodes);
    }
    return opcodes;
  }();
  return table;
}

std::vector<std::string> known_opcodes() {
  std::vector<std::string> names;
  for (const auto& [name, opcode] : opcode_table()) {
    if (!name.ends_with(saturating(""))) names.push_back(name);
  }
  return names;
}

}  // namespace longwave::emu
