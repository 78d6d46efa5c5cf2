// The sampling task: one workgroup draws one token, as abi/draw.hpp defines it, with no sort.
#pragma once

#include <cstdint>

#include "abi/draw.hpp"
#include "kernels/held.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

/// Every pass over the logits has a floor, and skips the tiles whose largest logit is under it.
/// Every computing thread makes each call, and all get the same result.
class Sampler {
 public:
  LONGWAVE_DEVICE Sampler(const Launch& launch, int output, SampleScratch& scratch)
      : Sampler(launch.model.vocab, launch.buffers.logits + output * launch.model.logit_stride,
                launch.buffers.tile_maxima + output * launch.model.logit_stride / kTileRows,
                scratch) {}

  LONGWAVE_DEVICE Sampler(const LogitBuffers& buffers, int output, SampleScratch& scratch)
      : Sampler(buffers.vocab, buffers.logits + output * buffers.stride,
                buffers.tile_maxima + output * buffers.stride / kTileRows, scratch) {}

  LONGWAVE_DEVICE Sampler(int vocab, const float* logits, const float* maxima,
                          SampleScratch& scratch)
      : tiles_(ceil_div(vocab, kTileRows)),
        vocab_(vocab),
        logits_(logits),
        maxima_(maxima),
        scratch_(scratch) {
    // Or all that follows from it would be worked out as a step starts, and hold registers.
    read_now(thread_);
  }

  LONGWAVE_DEVICE int32_t draw(const Sampling& sampling, int position) {
    const Maximum own = own_maximum();
    const float largest = combine(own.logit, wave::Max{});
    if (largest == kInfinity || largest == -kInfinity) return kNonFiniteLogits;
    const int32_t token = sampling.temperature == 0 ? first_largest(own, largest)
                                                    : gumbel_max(sampling, position, largest);
    return token < vocab_ ? token : kNonFiniteLogits;
  }

 protected:
  static constexpr int32_t kNoToken = INT32_MAX;
  static constexpr float kLowest = -__FLT_MAX__;
  static constexpr int kBatch = 32;  // tiles whose maxima a thread has in flight together
  static constexpr int kDigitBits = 8;
  static_assert(SampleScratch::kBins == 1 << kDigitBits);

  /// -log(1 - u), which the plain formula would round away for small u.
  static LONGWAVE_DEVICE float exponential(float u) {
    return u < 0x1p-5F ? u * (1 + u * (1.0F / 2 + u * (1.0F / 3 + u / 4)))
                       : -Arch::log2(1 - u) / kLog2E;
  }

  template <class T, class Op>
  LONGWAVE_DEVICE T combine(T value, Op op) {
    value = wave::reduce<Lanes>(value, op);
    Workgroup::barrier();
    if (Arch::lane() == 0) scratch_.wave_results[Arch::wave()] = wave::bit_cast<uint32_t>(value);
    Workgroup::barrier();
    value = wave::bit_cast<T>(scratch_.wave_results[0]);
#pragma unroll
    for (int i = 1; i < Workgroup::kWaves; ++i) {
      value = op(value, wave::bit_cast<T>(scratch_.wave_results[i]));
    }
    return value;
  }

  LONGWAVE_DEVICE void load_maxima(int first_tile, float (&maxima)[kBatch]) const {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int tile = first_tile + i * Workgroup::kThreads;
      maxima[i] = tile < tiles_ ? Arch::global(maxima_)[tile] : -kInfinity;
    }
  }

  template <class Visit>
  LONGWAVE_DEVICE void for_each_maximum(Visit visit) const {
    for (int first = thread_; first < tiles_; first += kBatch * Workgroup::kThreads) {
      float maxima[kBatch];
      load_maxima(first, maxima);
#pragma unroll
      for (const float maximum : maxima) visit(maximum);
    }
  }

  struct LogitTile {
    Vec<float, 4> logits[kTileRows / 4];
    int32_t token;
  };

  [[nodiscard]] LONGWAVE_DEVICE LogitTile load_tile(int index) const {
    LogitTile tile;
    tile.token = index * kTileRows;
#pragma unroll
    for (int i = 0; i < kTileRows / 4; ++i) tile.logits[i] = load<4>(logits_ + tile.token + 4 * i);
    return tile;
  }

  /// Calls `visit(token, logit)` for this thread's part of the tiles that reach `floor`, which must
  /// be finite.
  template <class Visit>
  LONGWAVE_DEVICE void for_each_logit(float floor, Visit visit) const {
    for (int first = thread_; first < tiles_; first += kBatch * Workgroup::kThreads) {
      float maxima[kBatch];
      load_maxima(first, maxima);
      uint32_t reached = 0;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) reached |= static_cast<uint32_t>(maxima[i] >= floor) << i;
      if (reached == 0) continue;
      const auto next_tile = [&] {
        return load_tile(first + Arch::lowest_bit(reached) * Workgroup::kThreads);
      };
      // Each tile is on its way while the one before it is visited.
      for (LogitTile next = next_tile(); reached != 0;) {
        const LogitTile tile = next;
        reached &= reached - 1;
        if (reached != 0) next = next_tile();
#pragma unroll
        for (int i = 0; i < kTileRows; ++i) visit(tile.token + i, tile.logits[i / 4].at[i % 4]);
      }
    }
  }

  struct Maximum {
    float logit;
    int tile;
  };

  /// The first of the largest in this thread's tiles. A greedy step runs little else of this class,
  /// with its instructions cold, so this is short.
  [[nodiscard]] LONGWAVE_DEVICE Maximum own_maximum() const {
    constexpr int kWidth = 4;  // The logits' stride is whole wide tiles.
    constexpr int kLoads = 5;  // Twice as many make some step kernels spill.
    constexpr int kStep = kWidth * Workgroup::kThreads;
    Maximum best{-kInfinity, 0};
#pragma unroll 1
    for (int first = kWidth * thread_; first < tiles_; first += kLoads * kStep) {
      Vec<float, kWidth> maxima[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i)
        maxima[i] = load<kWidth>(maxima_ + (first + i * kStep < tiles_ ? first + i * kStep : 0));
#pragma unroll
      for (int i = 0; i < kLoads * kWidth; ++i) {
        const int tile = first + i / kWidth * kStep + i % kWidth;
        const float logit = maxima[i / kWidth].at[i % kWidth];
        if (tile < tiles_ && logit > best.logit) best = {logit, tile};
      }
    }
    return best;
  }

  LONGWAVE_DEVICE float largest_logit() { return combine(own_maximum().logit, wave::Max{}); }

  LONGWAVE_DEVICE int32_t first_largest(Maximum own, float largest) {
    const int tile = combine(own.logit == largest ? own.tile : kNoToken, wave::Min{});
    const int32_t token = tile * kTileRows + thread_ % kTileRows;
    return wave::reduce<Lanes, kTileRows>(
        Arch::global(logits_)[token] >= largest ? token : kNoToken, wave::Min{});
  }

  /// Radix selection: the rank-th largest of the values that `each(count)` passes to `count`,
  /// rounded down to its first `bits` bits. It is kLowest if there are fewer finite ones.
  template <class Each>
  LONGWAVE_DEVICE float select(int rank, int bits, Each each) {
    uint32_t prefix = 0;
#pragma unroll 1
    for (int shift = 32 - kDigitBits; shift >= 32 - bits; shift -= kDigitBits) {
      const int bin = thread_;
      scratch_.histogram[bin] = 0;
      Workgroup::barrier();
      if (bin == 0) scratch_.chosen_bin = 0;
      each([&](float value) {
        const uint32_t digit = (ordered_key(value) ^ prefix) >> shift;
        if (digit < SampleScratch::kBins) Arch::shared_increment(&scratch_.histogram[digit]);
      });
      Workgroup::barrier();
      if (const int own = scratch_.histogram[bin]; own > 0) {
        int above = 0;
        for (int other = bin + 1; other < SampleScratch::kBins; ++other) {
          above += scratch_.histogram[other];
        }
        if (above < rank && rank <= above + own) {
          scratch_.chosen_bin = bin;
          scratch_.rank_in_bin = rank - above;
        }
      }
      Workgroup::barrier();
      prefix |= static_cast<uint32_t>(scratch_.chosen_bin) << shift;
      rank = scratch_.rank_in_bin;
    }
    return __builtin_fmaxf(value_of_key(prefix), kLowest);
  }

  /// The k-th largest maximum is a floor under the k-th largest logit, which leaves about k tiles.
  LONGWAVE_DEVICE float kth_largest(int k) {
    const float floor = select(k, 16, [&](auto count) { for_each_maximum(count); });
    return select(k, 32, [&](auto count) {
      for_each_logit(floor, [&](int32_t /*token*/, float logit) {
        if (logit >= floor) count(logit);
      });
    });
  }

  /// Top-p keeps all the logits above some value. So weighing those above the winner's judges it,
  /// and if it is not kept, the draw is made again among them.
  LONGWAVE_DEVICE int32_t gumbel_max(const Sampling& sampling, int position, float largest) {
    const Draw draw(sampling.seed, position);
    const float scale = wave::min(kLog2E / sampling.temperature, __FLT_MAX__);
    float floor =
        sampling.top_k > 0 && sampling.top_k < vocab_ ? kth_largest(sampling.top_k) : kLowest;
    const auto weight_of = [&](float logit) {
      return logit >= floor ? Arch::exp2((logit - largest) * scale) : 0;
    };
    float kept_weight = -1;
    for (;;) {
      float weight_sum = 0;
      float best = 0;
      int32_t leader = kNoToken;
      for_each_logit(floor, [&](int32_t token, float logit) {
        const float weight = weight_of(logit);
        const float u = draw.uniform(token);
        weight_sum += weight;
        // weight / u bounds the score from above, which spares nearly every logarithm.
        if (weight <= best * u || weight < sampling.min_p) return;
        const float score = weight * Arch::reciprocal(exponential(u));
        if (score > best) {
          best = score;
          leader = token;
        }
      });
      const int32_t winner =
          combine(best == combine(best, wave::Max{}) ? leader : kNoToken, wave::Min{});
      if (sampling.top_p >= 1 || winner == kNoToken) return winner;
      const float logit = Arch::global(logits_)[winner];
      if (!(logit < largest && logit >= floor)) return winner;
      if (kept_weight < 0) kept_weight = sampling.top_p * combine(weight_sum, wave::Sum{});
      floor = value_of_key(ordered_key(logit) + 1);
      float above = 0;
      for_each_logit(floor, [&](int32_t /*token*/, float other) { above += weight_of(other); });
      if (combine(above, wave::Sum{}) < kept_weight) return winner;
    }
  }

 private:
  int thread_ = Arch::thread();
  int tiles_;
  int vocab_;
  const float* logits_;
  const float* maxima_;
  SampleScratch& scratch_;
};

template <class Tasks>
LONGWAVE_DEVICE void sample(const Launch& launch, Tasks& tasks, SampleScratch& scratch) {
  const Step& step = launch.step;
  for (int index = tasks.task().first; index < step.output_count; index += tasks.task().count) {
    const StepOutput output = Arch::load_constant(step.outputs + index);
    tasks.wait();
    const int32_t token = Sampler(launch, index, scratch).draw(output.sampling, output.position);
    if (Arch::thread() != 0) continue;
    store(step.tokens + index, token);
    if (output.slot >= 0) store(launch.buffers.last_tokens + output.slot, token);
  }
}

}  // namespace longwave::kernels
