// LLVM's disassembler. The library is large, so it is opened only when an emulator is made.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace longwave::emu {

class Disassembler {
 public:
  struct Line {
    std::string text;
    size_t bytes;  ///< 0 if the code is no instruction.
  };

  explicit Disassembler(std::string_view processor);

  [[nodiscard]] Line first_of(std::span<std::byte> code) const;

 private:
  std::unique_ptr<void, void (*)(void*)> context_;
};

}  // namespace longwave::emu
