// A large step's experts: its choices sorted, two grouped GEMMs, and each row's weighted sum.
#pragma once

#include "abi/prefill_launch.hpp"
#include "devices/gpu/arena.hpp"
#include "devices/gpu/prefill_kernels.hpp"
#include "devices/gpu/weights.hpp"
#include "graph/program.hpp"

namespace longwave::gpu {

class PrefillExperts {
 public:
  /// With `same_bits`, its sums have the bits of the wide kernel's.
  PrefillExperts(PrefillKernels& kernels, const Weights& weights, int max_rows, bool same_bits,
                 Arena& arena);
  PrefillExperts(const PrefillExperts&) = delete;
  PrefillExperts& operator=(const PrefillExperts&) = delete;

  /// Queues both of a layer's stages, for rows up to `end_row`. `launch` is as the router's GEMM
  /// left it, and its `projected` gets the results.
  void submit(const Stage& gate_up, const Stage& down, kernels::PrefillLaunch launch, int end_row);

 private:
  [[nodiscard]] LargeGemm gemm_of(const Stage& stage, int choices) const;
  [[nodiscard]] const float* bias_of(const Stage& stage) const;

  PrefillKernels& kernels_;
  const Weights& weights_;
  bool same_bits_;
  kernels::SortedChoices sorted_{};
};

}  // namespace longwave::gpu
