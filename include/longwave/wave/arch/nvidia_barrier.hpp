// NVIDIA: barriers in shared memory, which count arrivals and TMA's bytes.
#pragma once

#include <cstdint>

#include "nvidia.hpp"

namespace longwave::wave {

/// Goes through laps, each complete once its arrivals and the bytes that they announced are in.
class Mbarrier {
 public:
  /// One thread calls; a __syncthreads() must follow.
  LONGWAVE_DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
#if LONGWAVE_SM90
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
  }

  /// One arrival, after all that this thread did. Pairs with passed().
  LONGWAVE_DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  /// One arrival, once this thread's cp.async copies so far have landed.
  LONGWAVE_DEVICE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address()) : "memory");
  }

  /// One arrival for the wave, after all that its lanes did.
  LONGWAVE_DEVICE void arrive_as_wave() {
    Nvidia::sync_lanes();
    if (Nvidia::lane() == 0) arrive();
  }

  /// One arrival at this barrier's twin in a workgroup of the cluster. It needs sm_90, as does the
  /// next.
  LONGWAVE_DEVICE void arrive_in_cluster(int workgroup) {
    asm volatile(
        "{ .reg .u32 twin; mapa.shared::cluster.u32 twin, %0, %1;"
        "  mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(address()),
        "r"(workgroup)
        : "memory");
  }

  /// One arrival, from the thread that is about to start copies of `bytes` in all.
  LONGWAVE_DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes)
                 : "memory");
  }

  /// Whether the latest lap of this parity is complete. A new barrier says so of parity 1.
  [[nodiscard]] LONGWAVE_DEVICE bool passed(uint32_t parity) const {
    uint32_t done;
    asm volatile(
        "{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2;"
        "  selp.u32 %0, 1, 0, p; }"
        : "=r"(done)
        : "r"(address()), "r"(parity)
        : "memory");
    return done != 0;
  }

  /// The same, but if not, it first sleeps until it is or for as long as the hardware likes.
  [[nodiscard]] LONGWAVE_DEVICE bool passes_soon(uint32_t parity) const {
#if LONGWAVE_SM90
    uint32_t done;
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.acquire.cta.shared.b64 p, [%1], %2;"
        "  selp.u32 %0, 1, 0, p; }"
        : "=r"(done)
        : "r"(address()), "r"(parity)
        : "memory");
    return done != 0;
#else
    constexpr int kNapNs = 20;
    if (passed(parity)) return true;
    __nanosleep(kNapNs);
    return false;
#endif
  }

  /// Sleeps until passed(parity), leaving its issue slots to other waves. The hardware wakes it
  /// now and then, and the kernel traps after more wakings than any live wait could see.
  LONGWAVE_DEVICE void wait(uint32_t parity) const {
#if LONGWAVE_SM90
    asm volatile(
        "{ .reg .pred p; .reg .u32 wakings; mov.u32 wakings, 0;\n"
        "again:\n"
        "  mbarrier.try_wait.parity.acquire.cta.shared.b64 p, [%0], %1; @p bra done;\n"
        "  add.u32 wakings, wakings, 1; setp.lt.u32 p, wakings, 0x4000000; @p bra again;\n"
        "  trap;\n"
        "done: }" ::"r"(address()),
        "r"(parity)
        : "memory");
#else
    for (uint32_t wakings = 0; !passes_soon(parity); ++wakings) {
      if (wakings == 0x4000000) __trap();
    }
#endif
  }

  /// The same where another thread keeps the deadline. Only in this form does the assembler move
  /// the loop out of the way, so that a barrier that has passed costs no jump.
  LONGWAVE_DEVICE void wait_forever(uint32_t parity) const {
#if LONGWAVE_SM90
    asm volatile(
        "{ .reg .pred p;\n"
        "again:\n"
        "  mbarrier.try_wait.parity.acquire.cta.shared.b64 p, [%0], %1; @!p bra again; }" ::"r"(
            address()),
        "r"(parity)
        : "memory");
#else
    while (!passed(parity)) {
    }
#endif
  }

  [[nodiscard]] LONGWAVE_DEVICE uint32_t address() const { return Nvidia::shared_address(&state_); }

 private:
  uint64_t state_;
};

/// A place in a ring of kSlots: the slot, and the parity of the lap.
template <int kSlots>
struct RingPlace {
  int slot = 0;
  uint32_t parity = 0;

  /// Up to a lap back. Barriers report a place before the first as passed from the start.
  [[nodiscard]] LONGWAVE_DEVICE RingPlace before(int places) const {
    const bool wraps = slot < places;
    return {slot - places + (wraps ? kSlots : 0), parity ^ (wraps ? 1 : 0)};
  }

  /// Up to a lap on.
  [[nodiscard]] LONGWAVE_DEVICE RingPlace after(int places) const {
    const bool wraps = slot + places >= kSlots;
    return {slot + places - (wraps ? kSlots : 0), parity ^ (wraps ? 1 : 0)};
  }

  LONGWAVE_DEVICE void advance() {
    if (++slot == kSlots) {
      slot = 0;
      parity ^= 1;
    }
  }
};

}  // namespace longwave::wave
