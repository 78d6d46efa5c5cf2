// Token masks, and the penalties, biases and logprobs of abi/penalties.hpp: one workgroup an
// output, on the logits that a step has left.
#pragma once

#include <cstdint>

#include "abi/side_launch.hpp"
#include "kernels/sampling/sample.hpp"

namespace longwave::kernels {

static_assert(Workgroup::kThreads == kSideThreads);

/// Every thread makes each call.
class LogitsProcessor : Sampler {
 public:
  LONGWAVE_DEVICE LogitsProcessor(const LogitsLaunch& launch, const LogitsJob& job,
                                  SampleScratch& scratch)
      : Sampler(launch.buffers, job.output, scratch),
        launch_(launch),
        job_(job),
        logits_(Arch::global(launch.buffers.logits + job.output * launch.buffers.stride)),
        maxima_(Arch::global(launch.buffers.tile_maxima +
                             job.output * launch.buffers.stride / kTileRows)),
        penalised_(Arch::global(launch.penalised + int64_t{job.slot} * launch.penalised_stride)),
        logprobs_(Arch::global(launch.logprobs + job.output)) {}

  LONGWAVE_DEVICE void run() {
    int32_t* tokens = Arch::global(launch_.tokens);
    if (job_.draft_token != LogitsJob::kNone &&
        tokens[job_.output - 1] != launch_.queued.read(job_.draft_token)) {
      if (Arch::thread() == 0) tokens[job_.output] = LogitsJob::kNone;
      return;
    }
    int32_t token = tokens[job_.output];
    if (token == kNonFiniteLogits) return;
    const bool scores = job_.top_logprobs != kNoLogprobs;
    const float log_sum = scores ? log_sum_exp() : 0;
    if (job_.top_logprobs > 0) rank(log_sum);
    if (launch_.masks != nullptr) mask();
    if (job_.penalises) {
      token = draw_penalised();
    } else if (launch_.masks != nullptr || launch_.draws_all) {
      token = draw(job_.sampling, job_.position);
      if (Arch::thread() == 0) publish(token);
    }
    if (!scores || token == kNonFiniteLogits || Arch::thread() != 0) return;
    logprobs_->of_token =
        logits_[job_.prompt_token == kDrawnToken ? token : job_.prompt_token] - log_sum;
  }

 private:
  /// Lets every thread read what any has stored.
  static LONGWAVE_DEVICE void share_stores() {
    Arch::finish_stores();
    Workgroup::barrier();
  }

  LONGWAVE_DEVICE float log_sum_exp() {
    const float largest = largest_logit();
    float sum = 0;
    for_each_logit(kLowest, [&](int32_t /*token*/, float logit) {
      sum += Arch::exp2((logit - largest) * kLog2E);
    });
    return largest + Arch::log2(combine(sum, wave::Sum{})) / kLog2E;
  }

  /// Each pass finds the next in order, among the few tiles that reach the last.
  LONGWAVE_DEVICE void rank(float log_sum) {
    const float floor = kth_largest(job_.top_logprobs);
    float last = kInfinity;
    int32_t last_token = -1;
#pragma unroll 1
    for (int i = 0; i < job_.top_logprobs; ++i) {
      float best = -kInfinity;
      int32_t leader = kNoToken;
      for_each_logit(floor, [&](int32_t token, float logit) {
        if (logit <= best || logit > last || (logit == last && token <= last_token)) return;
        best = logit;
        leader = token;
      });
      last = combine(best, wave::Max{});
      last_token = combine(best == last ? leader : kNoToken, wave::Min{});
      if (Arch::thread() != 0) continue;
      logprobs_->top_tokens[i] = last_token == kNoToken ? -1 : last_token;
      logprobs_->of_top[i] = last - log_sum;
    }
  }

  /// In place: the only logit that is read afterwards is the drawn token's, which the mask allows.
  LONGWAVE_DEVICE void mask() {
    static_assert(kTileRows == 16, "a tile has half a word of the mask");
    constexpr int kInFlight = 4;
    const int tiles = ceil_div(launch_.buffers.vocab, kTileRows);
    const uint32_t* words =
        Arch::global(launch_.masks + Arch::workgroup() * mask_words(launch_.buffers.vocab));
    Workgroup::barrier();
    for (int first = Arch::thread(); first < tiles; first += kInFlight * Workgroup::kThreads) {
      LogitTile loaded[kInFlight];
      uint32_t allowed[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int ahead = first + i * Workgroup::kThreads;
        const int tile = ahead < tiles ? ahead : first;
        loaded[i] = load_tile(tile);
        allowed[i] = words[tile / 2] >> tile % 2 * kTileRows;
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * Workgroup::kThreads < tiles) store_allowed(loaded[i], allowed[i]);
      }
    }
    share_stores();
  }

  LONGWAVE_DEVICE void store_allowed(LogitTile tile, uint32_t allowed) {
    if (static_cast<uint16_t>(allowed) == UINT16_MAX) return;
    float largest = -kInfinity;
#pragma unroll
    for (int i = 0; i < kTileRows; ++i) {
      float& logit = tile.logits[i / 4].at[i % 4];
      if ((allowed >> i & 1) == 0) logit = -kInfinity;
      largest = wave::max(largest, logit);
      if (i % 4 == 3) store(logits_ + tile.token + i - 3, tile.logits[i / 4]);
    }
    maxima_[tile.token / kTileRows] = largest;
  }

  LONGWAVE_DEVICE void publish(int32_t token) const {
    store(launch_.tokens + job_.output, token);
    store(launch_.buffers.last_tokens + job_.slot, token);
  }

  /// Leaves the logits as they were, but not their tiles' maxima.
  LONGWAVE_DEVICE int32_t draw_penalised() {
    int32_t& count = Arch::global(launch_.penalised_counts)[job_.slot];
    const int penalised = count;
    for (int i = Arch::thread(); i < penalised; i += Workgroup::kThreads) {
      const PenalisedToken mark = penalised_[i];
      const float logit = penalised_[i].raw_logit = logits_[mark.token];
      logits_[mark.token] = job_.penalties.apply(logit, mark);
    }
    share_stores();
    // Marks in one tile all store the same value.
    for (int i = Arch::thread(); i < penalised; i += Workgroup::kThreads) {
      const int tile = penalised_[i].token / kTileRows;
      float largest = -kInfinity;
#pragma unroll
      for (int j = 0; j < kTileRows; ++j) {
        largest = wave::max(largest, logits_[tile * kTileRows + j]);
      }
      maxima_[tile] = largest;
    }
    share_stores();

    const int32_t token = draw(job_.sampling, job_.position);
    Workgroup::barrier();
    int32_t place = penalised;
    for (int i = Arch::thread(); i < penalised; i += Workgroup::kThreads) {
      logits_[penalised_[i].token] = penalised_[i].raw_logit;
      if (penalised_[i].token == token) place = i;
    }
    share_stores();
    place = combine(place, wave::Min{});
    if (Arch::thread() != 0) return token;

    publish(token);
    if (token == kNonFiniteLogits) return token;
    if (place == penalised) {
      penalised_[place] = {.token = token};
      count = penalised + 1;
    }
    penalised_[place].count_use();
    return token;
  }

  const LogitsLaunch& launch_;
  const LogitsJob& job_;
  float* logits_;
  float* maxima_;
  PenalisedToken* penalised_;
  Logprobs* logprobs_;
};

}  // namespace longwave::kernels
