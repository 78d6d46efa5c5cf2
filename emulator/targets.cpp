#include "emulator/targets.hpp"

#include <stdexcept>
#include <string>

namespace longwave::emu {
namespace {

using enum Generation;
constexpr int kKiB = 1024;
constexpr int kMiB = 1024 * kKiB;

// A processor's name picks its first product.
constexpr Target kTargets[] = {
    {"mi210", "MI210", "gfx90a", kCdna2, 0x3f, 1, 104, 64 * kKiB, 8 * kMiB, 64, false},
    {"mi300x", "MI300X", "gfx942", kCdna3, 0x4c, 8, 38, 64 * kKiB, 4 * kMiB, 192, false},
    {"mi300a", "MI300A", "gfx942", kCdna3, 0x4c, 6, 38, 64 * kKiB, 4 * kMiB, 128, true},
    {"mi350x", "MI350X", "gfx950", kCdna4, 0x4f, 8, 32, 160 * kKiB, 4 * kMiB, 288, false},
    {"mi355x", "MI355X", "gfx950", kCdna4, 0x4f, 8, 32, 160 * kKiB, 4 * kMiB, 288, false},
};

}  // namespace

const Target& find_target(std::string_view name) {
  for (const Target& target : kTargets) {
    if (target.name == name || target.processor == name) return target;
  }
  const bool rdna = name.starts_with("gfx1") && name.size() == 7;
  throw std::invalid_argument(
      "'" + std::string(name) + (rdna ? "' is RDNA, which" : "'") +
      " cannot be emulated; the targets are mi210, mi300x, mi300a, mi350x, mi355x, gfx90a, gfx942 "
      "and gfx950");
}

std::string_view processor_of(uint8_t elf_machine) {
  for (const Target& target : kTargets) {
    if (target.elf_machine == elf_machine) return target.processor;
  }
  return "another processor";
}

}  // namespace longwave::emu
