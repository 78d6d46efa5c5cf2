#include "devices/gpu/prefill_recurrence.hpp"

#include <algorithm>

#include "devices/gpu/step_descriptor.hpp"

namespace longwave::gpu {
namespace {

/// In the mean, over a sequence's chunks.
constexpr int kLeastChunkRows = 12;

}  // namespace

PrefillRecurrence::PrefillRecurrence(Driver& driver, PrefillKernels& kernels, int heads,
                                     int max_rows, bool same_bits, Arena& arena)
    : driver_(driver), kernels_(kernels), same_bits_(same_bits) {
  arena.reserve(on_device_.states, max_rows);
  arena.reserve(on_device_.sequences, max_rows);
  arena.reserve(on_device_.runs, max_rows);
  arena.reserve(on_device_.inputs, int64_t{max_rows} * heads);
  if (same_bits) return;
  on_device_.logit_stride = round_up(2 * heads, wave::kWideRows);
  arena.reserve(on_device_.logits, int64_t{max_rows} * on_device_.logit_stride);
  const int64_t chunks = max_rows / kLeastChunkRows;
  arena.reserve(on_device_.chunked, chunks);
  arena.reserve(on_device_.chunk_rows, chunks);
  arena.reserve(on_device_.chunks, chunks * heads);
}

bool PrefillRecurrence::add_chunks(int first, int end) {
  const auto first_chunk = static_cast<int32_t>(chunk_rows_.size());
  for (int start = first, row = first; row < end; ++row) {
    // The state exists only between chunks.
    const int rows = row + 1 - start;
    if (rows < kernels::kChunkRows && row + 1 < end && states_[row].to == kNoState) continue;
    chunk_rows_.push_back({start, rows, start - first});
    start = row + 1;
  }
  const int32_t chunks = static_cast<int32_t>(chunk_rows_.size()) - first_chunk;
  if (kLeastChunkRows * chunks > end - first) {
    chunk_rows_.resize(first_chunk);
    return false;
  }
  chunked_.push_back({first_chunk, chunks, states_[first].from});
  return true;
}

void PrefillRecurrence::describe(std::span<const Row> rows, const kernels::DeviceRecurrence& op) {
  on_device_.op = op;
  states_.resize(rows.size());
  describe_states(rows, states_);
  for (auto* list : {&sequences_, &runs_, &chunk_rows_}) list->clear();
  chunked_.clear();
  for (int first = 0, end = 1; first < std::ssize(rows); first = end++) {
    while (end < std::ssize(rows) && rows[end].slot == rows[first].slot) ++end;
    if (same_bits_ || !add_chunks(first, end)) sequences_.push_back({first, end - first, 0});
    for (int row = first; row < end; row += kernels::kNarrowRows)
      runs_.push_back({row, std::min(kernels::kNarrowRows, end - row), row - first});
  }
  const auto upload = [&](auto* target, const auto& list) {
    if (!list.empty()) driver_.upload(target, list.data(), std::span(list).size_bytes());
  };
  upload(on_device_.states, states_);
  upload(on_device_.sequences, sequences_);
  upload(on_device_.runs, runs_);
  upload(on_device_.chunked, chunked_);
  upload(on_device_.chunk_rows, chunk_rows_);
}

void PrefillRecurrence::submit(kernels::PrefillLaunch launch, int instance) {
  using kernels::kRecurrentParts, kernels::RowJob;
  const kernels::DeviceRecurrence& op = on_device_.op;
  if (!same_bits_) {
    const int cols = launch.hidden_stride;
    kernels_.multiply({op.logit_weights + int64_t{instance} * 2 * op.heads * cols, launch.normed,
                       on_device_.logits, launch.row_count, on_device_.logit_stride, cols});
  }
  launch.recurrent = on_device_;
  launch.instance = instance;
  const auto run = [&](RowJob job, size_t for_each_head) {
    launch.job = job;
    if (for_each_head > 0) kernels_.finish(launch, static_cast<int>(for_each_head) * op.heads);
  };
  run(RowJob::kConvolve, runs_.size());
  run(RowJob::kDeltaRule, sequences_.size() * kRecurrentParts);
  run(RowJob::kMakeChunk, chunk_rows_.size());
  run(RowJob::kScanChunks, chunked_.size() * kRecurrentParts);
  run(RowJob::kRecurrentGate, runs_.size());
}

}  // namespace longwave::gpu
