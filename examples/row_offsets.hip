// Each workgroup turns a row of 256 lengths into offsets. docs/wave.md compiles and runs it; the
// same source builds for NVIDIA with `nvcc -x cu`.
#include <longwave/wave/wave.hpp>

namespace wave = longwave::wave;
using Arch = wave::Native;

constexpr int kThreads = 256;

extern "C" LONGWAVE_KERNEL(kThreads) row_offsets(int* rows, int first_offset) {
  LONGWAVE_SHARED wave::Block<Arch, kThreads, int> block;
  int& own = rows[Arch::workgroup() * kThreads + Arch::thread()];
  own = first_offset + block.exclusive_scan(own, wave::Sum{});
}
