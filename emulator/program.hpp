// A kernel's instructions, each decoded when a wave first reaches it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "emulator/code_object.hpp"
#include "emulator/disassembler.hpp"
#include "emulator/instruction.hpp"

namespace longwave::emu {

class Program {
 public:
  Program(KernelInfo kernel, std::span<std::byte> image, const Disassembler& disassembler)
      : kernel_(std::move(kernel)),
        image_(image),
        disassembler_(disassembler),
        decoded_(image.size() / 4) {}

  /// `pc` is an offset in the image. Throws Violation.
  const Instruction& at(uint64_t pc) {
    if (pc / 4 >= decoded_.size()) throw Violation("it jumped out of the code object");
    std::unique_ptr<Instruction>& instruction = decoded_[pc / 4];
    if (!instruction) instruction = decode(pc);
    return *instruction;
  }

  /// The address and the instruction, for a message.
  [[nodiscard]] std::string describe(uint64_t pc) const;

  [[nodiscard]] const KernelInfo& kernel() const { return kernel_; }
  [[nodiscard]] uint64_t base() const { return reinterpret_cast<uint64_t>(image_.data()); }

 private:
  [[nodiscard]] std::unique_ptr<Instruction> decode(uint64_t pc) const;

  KernelInfo kernel_;
  std::span<std::byte> image_;
  const Disassembler& disassembler_;
  std::vector<std::unique_ptr<Instruction>> decoded_;
};

}  // namespace longwave::emu
