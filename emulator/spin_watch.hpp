// Notices a wave that keeps reading what has not changed.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "emulator/caches.hpp"

namespace longwave::emu {

class SpinWatch {
 public:
  struct Read {
    uint64_t key;   ///< Tells one instruction and its addresses from others.
    uint64_t line;  ///< The first that it read; 0 for LDS.
    uint32_t version;
  };

  /// Returns whether the wave should sleep. A coherent read is most likely a poll, so it takes far
  /// fewer repeats.
  bool note(const Read& read, bool coherent) {
    const uint64_t key = read.key + (uint64_t{read.version} << 40);
    if (std::find(keys_.begin(), keys_.begin() + count_, key) != keys_.begin() + count_) {
      suspicion_ += coherent ? kSleepAt / 2 : 1;
      if (suspicion_ < kSleepAt) return false;
      suspicion_ = 0;
      return true;
    }
    if (count_ == kLoopReads) count_ = 0;
    keys_[count_] = key;
    reads_[count_++] = read;
    suspicion_ = 0;
    saw_news_ = true;
    return false;
  }

  /// Whether something that it was reading has been written. If so, it watches afresh.
  bool should_wake(const LineVersions& versions) {
    const bool changed = std::any_of(
        reads_.begin(), reads_.begin() + count_,
        [&](const Read& read) { return read.line != 0 && versions.of(read.line) != read.version; });
    if (changed) count_ = 0;
    return changed;
  }

  /// Whether it has read anything new since the last call.
  bool take_news() { return std::exchange(saw_news_, false); }

 private:
  static constexpr int kLoopReads = 16;
  static constexpr int kSleepAt = 256;

  std::array<uint64_t, kLoopReads> keys_{};
  std::array<Read, kLoopReads> reads_{};
  int count_ = 0;
  int suspicion_ = 0;
  bool saw_news_ = false;
};

}  // namespace longwave::emu
