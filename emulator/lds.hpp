// A workgroup's shared memory, and who touched each dword of it since the last barrier.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "emulator/instruction.hpp"

namespace longwave::emu {

class Lds {
 public:
  /// It starts as NaNs, since hardware leaves what the last workgroup wrote.
  Lds(size_t bytes, bool checks_races)
      : bytes_(bytes, std::byte{0xff}), marks_((bytes + 3) / 4), checks_races_(checks_races) {}

  void read(int wave, uint32_t address, void* target, uint32_t bytes) {
    const std::byte* source = at(address, bytes);
    const Stamp own = stamp(wave);
    for (uint32_t dword = address / 4; dword <= (address + bytes - 1) / 4; ++dword) {
      Marks& marks = marks_[dword];
      if (marks.writer == kInFlight) {
        fail(dword, "is read before the s_waitcnt of the load that fills it");
      }
      if (races(marks.writer, own)) fail(dword, "is read with no barrier after another wave wrote");
      marks.reader = races(marks.reader, own) ? stamp(kSeveralWaves) : own;
    }
    std::memcpy(target, source, bytes);
  }

  void write(int wave, uint32_t address, const void* source, uint32_t bytes) {
    store(wave, address, source, bytes, stamp(wave));
  }

  /// A load from global memory. Nobody may read its bytes before finish_fill().
  void begin_fill(int wave, uint32_t address, const void* source, uint32_t bytes) {
    store(wave, address, source, bytes, kInFlight);
  }
  void finish_fill(int wave, uint32_t address, uint32_t bytes) {
    for (uint32_t i = 0; i < bytes / 4; ++i) marks_[address / 4 + i].writer = stamp(wave);
  }

  /// For atomics, which cannot race with each other.
  std::byte* at(uint32_t address, uint32_t bytes) {
    if (uint64_t{address} + bytes > bytes_.size()) {
      fail(address / 4, "is out of bounds: the workgroup has " + std::to_string(bytes_.size()));
    }
    return &bytes_[address];
  }

  void pass_barrier() {
    if (++epoch_ < kEpochs) return;
    epoch_ = 1;
    for (Marks& marks : marks_) marks = {marks.writer == kInFlight ? kInFlight : Stamp{0}, 0};
  }

 private:
  /// How many barriers had passed, then the wave in five bits.
  using Stamp = uint16_t;
  static constexpr int kSeveralWaves = 31;
  static constexpr int kEpochs = 2047;
  static constexpr Stamp kInFlight = 0xffff;

  struct Marks {
    Stamp writer = 0;
    Stamp reader = 0;
  };

  [[nodiscard]] Stamp stamp(int wave) const { return static_cast<Stamp>(epoch_ << 5 | wave); }

  /// Whether two stamps have one epoch and different waves.
  [[nodiscard]] bool races(Stamp other, Stamp own) const {
    return static_cast<unsigned>((other ^ own) - 1) < 31 && checks_races_;
  }

  void store(int wave, uint32_t address, const void* source, uint32_t bytes, Stamp writer) {
    std::memcpy(at(address, bytes), source, bytes);
    // Waves may rightly share a dword by its parts, so only whole dwords are marked.
    for (uint32_t dword = (address + 3) / 4; dword < (address + bytes) / 4; ++dword) {
      if (races(marks_[dword].reader, stamp(wave))) {
        fail(dword, "is written with no barrier after another wave read");
      }
      marks_[dword].writer = writer;
    }
  }

  [[noreturn]] static void fail(uint32_t dword, const std::string& what) {
    throw Violation("LDS byte " + std::to_string(uint64_t{dword} * 4) + " " + what);
  }

  std::vector<std::byte> bytes_;
  std::vector<Marks> marks_;
  int epoch_ = 1;
  bool checks_races_;
};

}  // namespace longwave::emu
