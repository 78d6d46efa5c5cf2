// What packets.hpp and all_reduce.hpp need of a GPU. Include it from a CUDA or HIP file.
#pragma once

#include <cstdint>

#include "counter.hpp"
#include "lanes.hpp"

namespace longwave::wave {

/// For one-dimensional workgroups of kWorkgroupThreads. Ranks on several devices need kSystem.
template <class Arch, int kWorkgroupThreads, Scope kScope = Scope::kSystem>
struct DeviceSide {
  static constexpr int kThreads = kWorkgroupThreads;
  static LONGWAVE_DEVICE int thread() { return Arch::thread(); }

  /// Relaxed atomics on 32 or 64 bits, which all ranks agree on.
  template <class Word>
  static LONGWAVE_DEVICE void send(Word* place, Word word) {
    detail::Ordering<Arch>::template store<kScope>(Arch::global(place), word);
  }
  template <class Word>
  static LONGWAVE_DEVICE Word receive(const Word* place) {
    return detail::Ordering<Arch>::template load<kScope>(Arch::global(place));
  }

  /// Plain accesses. A rank sees another's after barrier(), release() and send() there, and
  /// receive(), acquire() and barrier() here.
  template <class T>
  static LONGWAVE_DEVICE T load(const void* place) {
    return *Arch::global(static_cast<const T*>(place));
  }
  template <class T>
  static LONGWAVE_DEVICE void store(void* place, const T& value) {
    *Arch::global(static_cast<T*>(place)) = value;
  }
  static LONGWAVE_DEVICE void release() { release_fence<Arch, kScope>(); }
  static LONGWAVE_DEVICE void acquire() { acquire_fence<Arch, kScope>(); }
  static LONGWAVE_DEVICE void barrier() {
    Arch::finish_stores();
    wave::barrier<Arch>();
  }

  /// Polls `ready`, and `abandoned` now and then. Returns false if neither held in time.
  template <class Ready, class Abandoned>
  static LONGWAVE_DEVICE bool wait_until(Ready ready, Abandoned abandoned,
                                         const int64_t& patience_ns) {
    constexpr uint32_t kPollsPerClockRead = 64;
    int64_t give_up_ns = 0;
    for (uint32_t polls = 1; !ready(); ++polls) {
      if (polls % kPollsPerClockRead != 0) continue;
      if (abandoned()) break;
      const int64_t now_ns = Arch::now_ns();
      if (give_up_ns == 0) give_up_ns = now_ns + patience_ns;
      if (now_ns > give_up_ns) return false;
    }
    return true;
  }

  static LONGWAVE_DEVICE int lowest_bit(uint32_t bits) { return Arch::lowest_bit(bits); }

  /// A word holds two 16-bit values, or one float.
  template <class T>
  static LONGWAVE_DEVICE Vec<float, 2> unpack(T /*type*/, uint32_t word) {
    return {{widen<Arch>(T{static_cast<uint16_t>(word)}),
             widen<Arch>(T{static_cast<uint16_t>(word >> 16)})}};
  }
  static LONGWAVE_DEVICE Vec<float, 2> unpack(float /*type*/, uint32_t word) {
    return {{bit_cast<float>(word), 0}};
  }
  template <class T>
  static LONGWAVE_DEVICE uint32_t pack(T type, float low, float high) {
    return Arch::pack(type, low, high);
  }
  static LONGWAVE_DEVICE uint32_t pack(float /*type*/, float low, float /*high*/) {
    return bit_cast<uint32_t>(low);
  }
};

}  // namespace longwave::wave
