#include "kernels/cuda_kernels.hpp"
#include "kernels/prefill/delta_chunks.hpp"
#include "kernels/prefill/large_head.hpp"
#include "kernels/prefill/prefill.hpp"
#include "kernels/prefill/quantised_prefill.hpp"
#include "kernels/prefill/recurrent_rows.hpp"
#include "kernels/prefill/sort_choices.hpp"

namespace longwave::kernels {
namespace {

__global__ void residual_rows(const __grid_constant__ PrefillLaunch launch) {
  __shared__ TileSquares squares;
  Arch::await_earlier_kernel();
  finish_residual(launch, squares);
}

__global__ void norm_rows(const __grid_constant__ PrefillLaunch launch) {
  __shared__ TileSquares squares;
  Arch::await_earlier_kernel();
  norm_residual(launch, squares);
}

__global__ void projection_rows(const __grid_constant__ PrefillLaunch launch) {
  __shared__ float wave_sums[Workgroup::kWaves];
  Arch::await_earlier_kernel();
  finish_projection(launch, wave_sums);
}

template <int kHeadDim>
__global__ void qkv_rows(const __grid_constant__ PrefillLaunch launch) {
  Arch::await_earlier_kernel();
  finish_qkv<kHeadDim>(launch);
}

template <int kHeadDim>
__global__ void quantised_rows(const __grid_constant__ PrefillLaunch launch) {
  Arch::await_earlier_kernel();
  finish_quantised_row<kHeadDim>(launch);
}

__global__ void gate_up_rows(const __grid_constant__ PrefillLaunch launch) {
  Arch::await_earlier_kernel();
  finish_gate_up(launch);
}

__global__ void recurrent_rows(const __grid_constant__ PrefillLaunch launch) {
  Arch::await_earlier_kernel();
  finish_recurrent(launch);
}

__global__ void delta_rule(const __grid_constant__ PrefillLaunch launch) {
  __shared__ DeltaInputs scratch[2][kTeams];
  Arch::await_earlier_kernel();
  apply_delta_rule(launch, scratch);
}

__global__ void make_chunk(const __grid_constant__ PrefillLaunch launch) {
  __shared__ ChunkScratch scratch;
  Arch::await_earlier_kernel();
  ChunkMaker(launch.recurrent, scratch).run();
}

__global__ void chunk_scan(const __grid_constant__ PrefillLaunch launch) {
  Arch::await_earlier_kernel();
  scan_chunks(launch);
}

__global__ void layer_input_rows(const __grid_constant__ PrefillLaunch launch) {
  Arch::await_earlier_kernel();
  finish_layer_inputs(launch);
}

__global__ void expert_rows(const __grid_constant__ PrefillLaunch launch) {
  Arch::await_earlier_kernel();
  finish_experts(launch);
}

__global__ void head_rows(const __grid_constant__ PrefillLaunch launch) {
  __shared__ SampleScratch scratch;
  Arch::await_earlier_kernel();
  launch.job == RowJob::kHeadInput ? gather_head_input(launch) : finish_head(launch, scratch);
}

}  // namespace

template <>
CudaKernel cuda_row_kernel<kCudaArch>(const PrefillLaunch& launch) {
  if (launch.job == RowJob::kScanChunks)
    return cuda_kernel(chunk_scan, ChunkScan::kWaves * Arch::kWaveSize);
  auto* entry = residual_rows;
  if (launch.job == RowJob::kNorm) entry = norm_rows;
  if (launch.job == RowJob::kGate || launch.job == RowJob::kAttentionGate) entry = gate_up_rows;
  if (launch.job == RowJob::kConvolve || launch.job == RowJob::kRecurrentGate)
    entry = recurrent_rows;
  if (launch.job == RowJob::kDeltaRule) entry = delta_rule;
  if (launch.job == RowJob::kMakeChunk) entry = make_chunk;
  if (launch.job == RowJob::kLayerInputs || launch.job == RowJob::kLayerGate)
    entry = layer_input_rows;
  if (launch.job == RowJob::kProjectionNorm) entry = projection_rows;
  if (launch.job == RowJob::kHeadInput || launch.job == RowJob::kLogits) entry = head_rows;
  if (launch.job >= RowJob::kRoute) entry = expert_rows;
  if (launch.job == RowJob::kHeads || launch.job == RowJob::kKeepExact) {
    const bool quantised = launch.attention.kv.parts != nullptr;
#define LONGWAVE_CASE(size) \
  if (launch.head_dim == (size)) entry = quantised ? quantised_rows<size> : qkv_rows<size>;
    LONGWAVE_FOR_EACH_HEAD_DIM(LONGWAVE_CASE)
#undef LONGWAVE_CASE
  }
  return cuda_kernel(entry, Workgroup::kThreads);
}

}  // namespace longwave::kernels
