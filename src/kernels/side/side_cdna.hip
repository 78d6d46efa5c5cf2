// The kernels that run between steps, for AMD CDNA, as a code object.
#include "kernels/arch/cdna_kernel.hpp"
#include "kernels/drafts/between_steps.hpp"
#include "kernels/gemm/pack.hpp"
#include "kernels/kv/dequantise_pages.hpp"
#include "kernels/sampling/logits_processor.hpp"
#include "longwave/wave/all_reduce.hpp"

namespace longwave::kernels {

LONGWAVE_CDNA_KERNEL longwave_pack(PackLaunch /*launch*/) { pack(argument<PackLaunch>()); }

LONGWAVE_CDNA_KERNEL longwave_all_reduce(AllReduceLaunch /*launch*/) {
  const auto& launch = argument<AllReduceLaunch>();
  wave::all_reduce<wave::DeviceSide<Lanes, kSideThreads>>(launch.mesh, launch.reduction,
                                                          Arch::workgroup());
}

LONGWAVE_CDNA_KERNEL longwave_process_logits(LogitsLaunch /*launch*/) {
  __attribute__((shared)) SampleScratch scratch;
  const auto& launch = argument<LogitsLaunch>();
  LogitsProcessor(launch, launch.jobs[Arch::workgroup()], scratch).run();
}

LONGWAVE_CDNA_KERNEL longwave_serve_draft(DraftLaunch /*launch*/) {
  __attribute__((shared)) float wave_sums[Workgroup::kWaves];
  serve_draft(argument<DraftLaunch>(), wave_sums);
}

LONGWAVE_CDNA_KERNEL longwave_dequantise_pages(DequantiseLaunch /*launch*/) {
  const auto& launch = argument<DequantiseLaunch>();
  dequantise_pages(launch);
}

}  // namespace longwave::kernels
