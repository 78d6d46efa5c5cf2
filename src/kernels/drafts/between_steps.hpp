// What comes between the steps of a trained draft and its target; see DraftLaunch.
#pragma once

#include <cstdint>

#include "abi/draft_launch.hpp"
#include "kernels/activations.hpp"
#include "kernels/layout.hpp"
#include "kernels/step/embedding.hpp"

namespace longwave::kernels {

static_assert(Workgroup::kThreads == kSideThreads && kMaxRows <= kSideThreads);

/// Calls `visit(i, value_at(i))` for this thread's part of [0, size), with many loads in flight.
template <class ValueAt, class Visit>
LONGWAVE_DEVICE void for_each_feature(int size, ValueAt value_at, Visit visit) {
  constexpr int kInFlight = 8;
#pragma unroll 1
  for (int first = Arch::thread(); first < size; first += kInFlight * kSideThreads) {
    float values[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      values[i] = value_at(wave::min(first + i * kSideThreads, size - 1));
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kSideThreads < size) visit(first + i * kSideThreads, values[i]);
    }
  }
}

template <class ValueAt>
LONGWAVE_DEVICE void move_piece(const FeaturePiece& piece, int64_t row, ValueAt value_at,
                                float (&wave_sums)[Workgroup::kWaves]) {
  float scale = 1;
  if (piece.norm != nullptr) {
    float squares = 0;
    for_each_feature(piece.size, value_at, [&](int /*i*/, float x) { squares += x * x; });
    scale = inverse_rms_of(workgroup_sum(squares, wave_sums),
                           Arch::reciprocal(static_cast<float>(piece.size)), piece.epsilon);
  }
  for_each_feature(
      piece.size,
      [&](int i) {
        return value_at(i) * (piece.norm != nullptr ? Arch::global(piece.norm)[i] : 1);
      },
      [&](int i, float x) {
        const int64_t at = row * piece.target_stride + i;
        piece.input != nullptr ? store(piece.input + at, to_bf16(x * scale))
                               : store(piece.kept + at, x * scale);
      });
}

LONGWAVE_DEVICE void join_features(const DraftLaunch& launch,
                                   float (&wave_sums)[Workgroup::kWaves]) {
  const DraftLaunch::Join& join = launch.join;
  const int row = Arch::workgroup() / join.piece_count;
  const FeaturePiece& piece = join.pieces[Arch::workgroup() % join.piece_count];
  const DraftLaunch::Source source = launch.sources[row];
  if (piece.source.values != nullptr) {
    const float* kept =
        Arch::global(piece.source.values + int64_t{source.row} * piece.source.stride);
    return move_piece(piece, join.first_row + row, [&](int i) { return kept[i]; }, wave_sums);
  }
  const int32_t token = launch.queued.read(source.token);
  const auto embedded = [&](int i) {
    const Vec<Bf16, 2> pair = embedded_pair(join.table, join.table_stride, token, i & ~1);
    const float low = wave::to_float(pair.at[0]);
    const float high = wave::to_float(pair.at[1]);
    return i % 2 == 0 ? low : high;
  };
  move_piece(piece, join.first_row + row, embedded, wave_sums);
}

LONGWAVE_DEVICE void fill_tokens(const DraftLaunch& launch) {
  if (Arch::thread() >= launch.row_count) return;
  int32_t& token = Arch::global(launch.step_rows)[Arch::thread()].token;
  token = launch.queued.read(token);
}

LONGWAVE_DEVICE float bias_of(const DraftLaunch::Bias& bias, int output, int place) {
  constexpr int kRows = DraftLaunch::Bias::kTileRows;
  const int cols = bias.inputs.stride;
  const float* inputs = bias.inputs.values + output * cols;
  const Bf16* weights = bias.weights + place / kRows * kRows * cols + place % kRows * kChunkValues;
  float sum = 0;
#pragma unroll 8
  for (int done = 0; done < cols; done += kChunkValues) {
    const int col = bias.backwards ? cols - kChunkValues - done : done;
    const auto chunk = load<kChunkValues>(weights + col * kRows);
    const auto values = load<kChunkValues>(inputs + col);
#pragma unroll
    for (int i = 0; i < kChunkValues; ++i)
      sum = __builtin_fmaf(wave::to_float(chunk.at[i]), values.at[i], sum);
  }
  return sum;
}

/// Outputs vary fastest, so that they read a bias from memory once.
LONGWAVE_DEVICE void finish_draft_logits(const DraftLaunch& launch) {
  const DraftLaunch::Logits& job = launch.logits;
  const LogitBuffers& finished = job.finished;
  const int output = Arch::workgroup() % launch.row_count;
  const int token = Arch::workgroup() / launch.row_count * kSideThreads + Arch::thread();
  int place = token < finished.vocab ? token : -1;
  if (place >= 0 && job.places != nullptr) place = Arch::global(job.places)[token];
  float logit = -kInfinity;
  if (place >= 0) {
    logit = Arch::global(job.own.values)[launch.sources[output].row * job.own.stride + place];
    if (job.bias.weights != nullptr) logit += bias_of(job.bias, output, place);
  }
  const float largest =
      wave::reduce<Lanes, kTileRows>(logit != logit ? kInfinity : logit, wave::Max{});
  if (token >= finished.stride) return;
  const int at = output * finished.stride + token;
  store(finished.logits + at, logit);
  if (token % kTileRows == 0) store(finished.tile_maxima + at / kTileRows, largest);
}

/// Every launched thread calls this.
LONGWAVE_DEVICE void serve_draft(const DraftLaunch& launch, float (&wave_sums)[Workgroup::kWaves]) {
  if (launch.job == DraftLaunch::Job::kJoin) return join_features(launch, wave_sums);
  launch.job == DraftLaunch::Job::kFillTokens ? fill_tokens(launch) : finish_draft_logits(launch);
}

}  // namespace longwave::kernels
