// Prefill's kernels for AMD CDNA, flash attention among them, as a code object.
#include "kernels/arch/cdna_kernel.hpp"
#include "kernels/attention/flash_attention.hpp"
#include "kernels/prefill/delta_chunks.hpp"
#include "kernels/prefill/large_gemm.hpp"
#include "kernels/prefill/prefill.hpp"
#include "kernels/prefill/quantised_prefill.hpp"
#include "kernels/prefill/recurrent_rows.hpp"
#include "kernels/prefill/sort_choices.hpp"
#include "kernels/prefill/split_attention.hpp"

namespace longwave::kernels {

template <class Value, int kHeadDim, int kKeyParts = 1>
LONGWAVE_DEVICE void flash() {
  using Core = Arch::AttentionCore<Value, kHeadDim, kKeyParts>;
  static_assert(Core::kQueries == kCdnaFlashQueries && Core::kLaunchThreads == kCdnaThreads);
  __attribute__((shared)) typename Core::Shared shared;
  flash_attention<Value, Core>(argument<FlashLaunch>(), shared);
}

template <int kHeadDim, int kKeyParts = 1>
LONGWAVE_DEVICE void quantised_flash() {
  using Core = Arch::AttentionCore<Bf16, kHeadDim, kKeyParts>;
  __attribute__((shared)) typename Core::Shared shared;
  quantised_flash_attention<kHeadDim, Core>(argument<QuantisedFlashLaunch>(), shared);
}

template <int kHeadDim>
LONGWAVE_DEVICE void attend_splits() {
  static_assert(kQueryGroups<kHeadDim> == query_groups(kHeadDim, kCdnaSharedBytes));
  __attribute__((shared)) SplitAttentionMemory<kHeadDim> shared;
  split_attention(argument<SplitAttentionLaunch>(), shared);
}

#define LONGWAVE_HEAD_KERNELS(size)                                                                \
  LONGWAVE_CDNA_KERNEL longwave_split_attention_##size(SplitAttentionLaunch /*launch*/) {          \
    attend_splits<size>();                                                                         \
  }                                                                                                \
  LONGWAVE_CDNA_KERNEL longwave_flash_bf16_##size(FlashLaunch /*launch*/) { flash<Bf16, size>(); } \
  LONGWAVE_CDNA_KERNEL longwave_quantised_flash_##size(QuantisedFlashLaunch /*launch*/) {          \
    quantised_flash<size>();                                                                       \
  }                                                                                                \
  LONGWAVE_CDNA_KERNEL longwave_qkv_rows_##size(PrefillLaunch /*launch*/) {                        \
    finish_qkv<size>(argument<PrefillLaunch>());                                                   \
  }                                                                                                \
  LONGWAVE_CDNA_KERNEL longwave_quantised_rows_##size(PrefillLaunch /*launch*/) {                  \
    finish_quantised_row<size>(argument<PrefillLaunch>());                                         \
  }
LONGWAVE_FOR_EACH_HEAD_DIM(LONGWAVE_HEAD_KERNELS)

// These two take halved heads.
LONGWAVE_CDNA_KERNEL longwave_flash_bf16_512(FlashLaunch /*launch*/) {
  flash<Bf16, kExtendedHeadDim, 2>();
}
LONGWAVE_CDNA_KERNEL longwave_quantised_flash_512(QuantisedFlashLaunch /*launch*/) {
  quantised_flash<kExtendedHeadDim, 2>();
}

LONGWAVE_CDNA_KERNEL longwave_flash_f16_64(FlashLaunch /*launch*/) { flash<wave::F16, 64>(); }
LONGWAVE_CDNA_KERNEL longwave_flash_f16_128(FlashLaunch /*launch*/) { flash<wave::F16, 128>(); }

LONGWAVE_CDNA_KERNEL longwave_large_gemm(LargeGemmLaunch /*launch*/) {
  __attribute__((shared)) LargeGemmMemory shared;
  large_gemm(argument<LargeGemmLaunch>(), shared);
}

LONGWAVE_CDNA_KERNEL longwave_residual_rows(PrefillLaunch /*launch*/) {
  __attribute__((shared)) TileSquares squares;
  finish_residual(argument<PrefillLaunch>(), squares);
}

LONGWAVE_CDNA_KERNEL longwave_projection_rows(PrefillLaunch /*launch*/) {
  __attribute__((shared)) float wave_sums[Workgroup::kWaves];
  finish_projection(argument<PrefillLaunch>(), wave_sums);
}

LONGWAVE_CDNA_KERNEL longwave_merged_rows(SplitAttentionLaunch /*launch*/) {
  merge_rows(argument<SplitAttentionLaunch>());
}

LONGWAVE_CDNA_KERNEL longwave_recurrent_rows(PrefillLaunch /*launch*/) {
  finish_recurrent(argument<PrefillLaunch>());
}

LONGWAVE_CDNA_KERNEL longwave_delta_rule(PrefillLaunch /*launch*/) {
  __attribute__((shared)) DeltaInputs scratch[2][kTeams];
  apply_delta_rule(argument<PrefillLaunch>(), scratch);
}

LONGWAVE_CDNA_KERNEL longwave_make_chunk(PrefillLaunch /*launch*/) {
  __attribute__((shared)) ChunkScratch scratch;
  ChunkMaker(argument<PrefillLaunch>().recurrent, scratch).run();
}

LONGWAVE_CDNA_KERNEL longwave_scan_chunks(PrefillLaunch /*launch*/) {
  scan_chunks(argument<PrefillLaunch>());
}

LONGWAVE_CDNA_KERNEL longwave_layer_input_rows(PrefillLaunch /*launch*/) {
  finish_layer_inputs(argument<PrefillLaunch>());
}

LONGWAVE_CDNA_KERNEL longwave_expert_rows(PrefillLaunch /*launch*/) {
  finish_experts(argument<PrefillLaunch>());
}

LONGWAVE_CDNA_KERNEL longwave_gate_up_rows(PrefillLaunch /*launch*/) {
  finish_gate_up(argument<PrefillLaunch>());
}

}  // namespace longwave::kernels
