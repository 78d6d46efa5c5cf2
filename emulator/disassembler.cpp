#include "emulator/disassembler.hpp"

#include <dlfcn.h>
#include <llvm-c/Disassembler.h>

#include <cstring>
#include <stdexcept>

namespace longwave::emu {
namespace {

void* open_llvm() {
  // Local, because the process may hold another LLVM, as Triton's.
  void* library = dlopen(LONGWAVE_LLVM_LIBRARY, RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) {
    throw std::runtime_error("the emulator cannot open " LONGWAVE_LLVM_LIBRARY
                             "; install llvm-22-dev");
  }
  for (const std::string part : {"TargetInfo", "TargetMC", "Disassembler"}) {
    void* initialize = dlsym(library, ("LLVMInitializeAMDGPU" + part).c_str());
    if (initialize == nullptr) {
      throw std::runtime_error(LONGWAVE_LLVM_LIBRARY " was built without the AMDGPU target");
    }
    reinterpret_cast<void (*)()>(initialize)();
  }
  return library;
}

void* llvm_symbol(const char* name) {
  static void* const library = open_llvm();
  return dlsym(library, name);
}

#define LONGWAVE_LLVM(function) reinterpret_cast<decltype(&(function))>(llvm_symbol(#function))

}  // namespace

Disassembler::Disassembler(std::string_view processor)
    : context_(
          LONGWAVE_LLVM(LLVMCreateDisasmCPU)("amdgcn-amd-amdhsa", std::string(processor).c_str(),
                                             nullptr, 0, nullptr, nullptr),
          LONGWAVE_LLVM(LLVMDisasmDispose)) {
  if (!context_) throw std::runtime_error("LLVM cannot disassemble " + std::string(processor));
}

Disassembler::Line Disassembler::first_of(std::span<std::byte> code) const {
  static const auto disassemble = LONGWAVE_LLVM(LLVMDisasmInstruction);
  char text[256] = {};
  const size_t bytes = disassemble(context_.get(), reinterpret_cast<uint8_t*>(code.data()),
                                   code.size(), 0, text, sizeof(text));
  std::string line = text + std::strspn(text, " \t");
  line.erase(line.find_last_not_of(' ') + 1);
  return {line, bytes};
}

}  // namespace longwave::emu
