// NVIDIA: asynchronous copies, by every thread or by TMA.
#pragma once

#include <cstdint>

#include "nvidia.hpp"
#include "nvidia_barrier.hpp"

namespace longwave::wave {

/// cp.async. The contract is Pipeline's.
template <int kThreads, int kBytes>
class LaneCopy {
 public:
  LONGWAVE_DEVICE void init() {}

  LONGWAVE_DEVICE void start(void* shared, const void* global) {
#pragma unroll
    for (int first = 0; first < kBytes; first += kThreads * 16) {
      const int at = first + Nvidia::thread() * 16;
      asm volatile(
          "cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(Nvidia::shared_address(shared) + at),
          "l"(static_cast<const char*>(global) + at)
          : "memory");
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  }

  template <int kLater>
  LONGWAVE_DEVICE void wait(uint32_t /*parity*/) {
    asm volatile("cp.async.wait_group %0;" ::"n"(kLater) : "memory");
  }
};

#if LONGWAVE_SM90
/// cp.async.bulk: one instruction of one thread for the whole stage.
template <int kThreads, int kBytes>
class BulkCopy {
 public:
  LONGWAVE_DEVICE void init() {
    if (Nvidia::thread() == 0) landed_.init(1);
  }

  LONGWAVE_DEVICE void start(void* shared, const void* global) {
    if (Nvidia::thread() != 0) return;
    // The engine is a proxy of its own, which barriers alone do not order.
    asm volatile("fence.proxy.async;" ::: "memory");
    landed_.arrive_expecting(kBytes);
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(Nvidia::shared_address(shared)),
        "l"(global), "r"(kBytes), "r"(landed_.address())
        : "memory");
  }

  template <int kLater>
  LONGWAVE_DEVICE void wait(uint32_t parity) {
    landed_.wait(parity);
  }

 private:
  Mbarrier landed_;
};
#else
/// Before Hopper there are no bulk copies.
template <int kThreads, int kBytes>
class BulkCopy : public LaneCopy<kThreads, kBytes> {};
#endif

}  // namespace longwave::wave
