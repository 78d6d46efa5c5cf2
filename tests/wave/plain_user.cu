// The library must compile in an ordinary CUDA file: only -I, and plain sm_90.
#include <longwave/wave/wave.hpp>

using namespace longwave::wave;

void launch(Bf16* rows, const Bf16* weight) {
  layer_norm<RowShape<Bf16>><<<1, 128>>>(rows, rows, weight, weight, 1024, 1e-5F);
}
