// The step kernel of row LONGWAVE_VARIANT of the table for AMD CDNA, as a code object.
#define LONGWAVE_PERSISTENT
#include "kernels/arch/cdna_kernel.hpp"
#include "kernels/step/worker.hpp"

namespace longwave::kernels {

LONGWAVE_CDNA_KERNEL longwave_step(Launch /*launch*/) {
  constexpr StepVariant kRow = kStepVariants[LONGWAVE_VARIANT];
  __attribute__((shared)) SharedMemory<kRow.head_dim, kRow.batch, kRow.full(), kRow.quantised()>
      shared;
  run_step<kRow.head_dim, kRow.batch, kRow.full(), kRow.quantised()>(argument<Launch>(), shared);
}

}  // namespace longwave::kernels
