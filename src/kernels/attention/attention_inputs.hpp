// Turns the QKV GEMM's output into an item's queries, keys and values: QK norm, RoPE, append.
#pragma once

#include <cstdint>

#include "kernels/activations.hpp"
#include "kernels/attention/attention_item.hpp"
#include "kernels/held.hpp"
#include "kernels/layout.hpp"

namespace longwave::kernels {

using Four = Vec<float, 4>;

/// One lane's part of a head's vector: four features and the four that RoPE pairs them with.
template <int kHeadDim>
class HeadSlice {
 public:
  static constexpr int kWidth = 4;
  static constexpr int kLanes = kHeadDim / (2 * kWidth);

  /// RoPE's, for this lane's features at one position.
  struct Angles {
    LONGWAVE_DEVICE Angles(const DeviceAttention& op, int position, int head) {
      const uint64_t* steps = op.rope_turns + half_of(op, head) * (kHeadDim / 2);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const uint64_t step = Arch::global(steps)[feature(0) + i];
        const uint64_t phase = step * position;
        const float turns = static_cast<float>(static_cast<int32_t>(phase >> 32)) * 0x1p-32F;
        magnitudes[i] = step != 0 ? op.rope_magnitude : 1;
        cos[i] = Arch::cos_turns(turns);
        sin[i] = Arch::sin_turns(turns);
      }
    }

    float magnitudes[kWidth];
    float cos[kWidth];
    float sin[kWidth];
  };

  /// Works out all that does not depend on the step's data. `head` counts the queries, the keys
  /// and then the values. `angles_of()` is called once the norm's weights are on their way.
  template <class AnglesOf>
  LONGWAVE_DEVICE HeadSlice(const DeviceAttention& op, int instance, int head, int position,
                            AnglesOf angles_of) {
    const bool rotates = head < op.heads + op.kv_heads;
    const int whole_dim = halved<kHeadDim>(op) ? 2 * kHeadDim : kHeadDim;
    const float* norm = rotates ? op.head_norm(instance, head >= op.heads, whole_dim) : nullptr;
    normalises_ = norm != nullptr || (kHeadDim == kExtendedHeadDim && op.normalises_values);
    float gain = 1;
    if (__builtin_expect(op.growth.rate != 0, false) && head < op.heads) {
      gain = __builtin_fmaf(op.growth.rate / kLog2E,
                            Arch::log2(static_cast<float>(1 + position / op.growth.period)), 1);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      norm_[half] = norm != nullptr
                        ? load<kWidth>(norm + half_of(op, head) * kHeadDim + feature(half))
                        : Four{{1, 1, 1, 1}};
    }
    const Angles angles = angles_of();
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      const float magnitude = gain * angles.magnitudes[i];
      cos_[i] = rotates ? angles.cos[i] * magnitude : 1;
      sin_[i] = rotates ? angles.sin[i] * magnitude : 0;
    }
  }

  static LONGWAVE_DEVICE int feature(int half) {
    return Arch::thread() % kLanes * kWidth + half * (kHeadDim / 2);
  }

  /// Takes `head` from a row of the projection. Every lane of the wave must call.
  template <class Projected>
  LONGWAVE_DEVICE void transform(const Projected& row, int head, const DeviceAttention& op) {
    const auto read = [&](int of, int half) {
      return row.template at<kWidth>(of * kHeadDim + feature(half));
    };
    const Four low = read(head, 0);
    const Four high = read(head, 1);
    float squares = 0;
    if (halved<kHeadDim>(op)) {
      const int other = op.other_half(head);
      squares = squares_of(read(other, 0), read(other, 1));
    }
    squares += squares_of(low, high);
    squares = wave::reduce<Lanes, kLanes>(squares, wave::Sum{});
    const float scale =
        normalises_ ? inverse_rms_of(squares, op.inverse_query_size, op.norm_epsilon) : 1;
    float rotated[2][kWidth];
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      const float x = low.at[i] * scale * norm_[0].at[i];
      const float y = high.at[i] * scale * norm_[1].at[i];
      rotated[0][i] = __builtin_fmaf(x, cos_[i], -y * sin_[i]);
      rotated[1][i] = __builtin_fmaf(y, cos_[i], x * sin_[i]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      result_[half] = {{Arch::pack_bf16(rotated[half][0], rotated[half][1]),
                        Arch::pack_bf16(rotated[half][2], rotated[half][3])}};
    }
  }

  /// Writes the result into a vector that is swizzled as row `swizzle_row`; 0 leaves it plain.
  LONGWAVE_DEVICE void write(Bf16* vector, int swizzle_row) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int at =
          wave::swizzled(swizzle_row, feature(half) / kChunkValues) + feature(half) % kChunkValues;
      *reinterpret_cast<Vec<uint32_t, 2>*>(vector + at) = result_[half];
    }
  }

  /// The result as LaneChunk::chunk() deals it out. Every lane of the wave must call.
  [[nodiscard]] LONGWAVE_DEVICE wave::Chunk as_lane_chunk() const {
    const bool odd = Arch::thread() % 2 == 1;
    wave::Chunk chunk;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t other = Arch::shuffle_xor(odd ? result_[0].at[i] : result_[1].at[i], 1);
      chunk.at[i] = odd ? other : result_[0].at[i];
      chunk.at[i + 2] = odd ? result_[1].at[i] : other;
    }
    return chunk;
  }

 private:
  static LONGWAVE_DEVICE int half_of(const DeviceAttention& op, int head) {
    return halved<kHeadDim>(op) ? op.half_of(head) : 0;
  }

  static LONGWAVE_DEVICE float squares_of(const Four& low, const Four& high) {
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      squares += __builtin_fmaf(low.at[i], low.at[i], high.at[i] * high.at[i]);
    return squares;
  }

  bool normalises_;
  Four norm_[2];
  float cos_[kWidth];
  float sin_[kWidth];
  Vec<uint32_t, 2> result_[2];
};

/// Each group of lanes takes one head of the QKV GEMM's output through the task's wait, and then
/// whole waves call `place(slice)`. A wave whose groups have nothing to do may be `idle`.
template <int kHeadDim, class Tasks, class Place>
LONGWAVE_DEVICE void prepare_head(const Launch& launch, Tasks& tasks, int row, int head,
                                  int position, bool idle, Place place) {
  using Slice = HeadSlice<kHeadDim>;
  const DeviceAttention& op =
      held(launch.model.attentions[tasks.task().op], &DeviceAttention::inverse_query_size,
           &DeviceAttention::norm_epsilon);
  if (kHeadDim == kExtendedHeadDim) row += op.first_projected_row;
  const StoredRow source{launch.buffers.projected + row * op.projected_stride};
  Slice slice(op, tasks.task().instance, head, position,
              [&] { return typename Slice::Angles(op, position, head); });
  tasks.wait();
  if (idle) return;
  slice.transform(source, head, op);
  place(slice);
}

/// A task whose wait is over, as the compiler can see.
template <class Tasks>
class Awaited {
 public:
  LONGWAVE_DEVICE explicit Awaited(Tasks& tasks) : tasks_(tasks) { tasks.wait(); }

  [[nodiscard]] LONGWAVE_DEVICE decltype(auto) task() const { return tasks_.task(); }
  LONGWAVE_DEVICE void wait() const {}

 private:
  Tasks& tasks_;
};

/// What to give prepare_inputs(). An extended kernel calls that while it holds sums, and with few
/// registers has no room for what is fetched ahead of the wait.
template <bool kIsExtended, class Tasks>
using InputWaits =
    std::conditional_t<kIsExtended && Workgroup::kFewRegisters, Awaited<Tasks>, Tasks&>;

/// What one group of lanes is preparing.
struct InputRole {
  bool active;  ///< Groups that have nothing repeat the last vector.
  bool query;
  int part;   ///< kv::kKeys, for a query too, or kv::kValues.
  int index;  ///< Among the item's queries, or its fresh rows.
  int position;
  int head;  ///< As HeadSlice counts them.
};

/// Prepares an item's queries, and its sequence's keys and values of this step: working those out
/// again is cheaper than meeting the workers that have them. `placer(role)` is called before the
/// task's wait, and gives prepare_head() its `place`. A barrier must follow.
template <int kHeadDim, int kGroups = 1, class Tasks, class Placer>
LONGWAVE_DEVICE void prepare_inputs(const Launch& launch, Tasks& tasks, const AttentionItem& item,
                                    Placer placer) {
  constexpr int kLanes = HeadSlice<kHeadDim>::kLanes;
  const DeviceAttention& op = launch.model.attentions[tasks.task().op];
  const int fresh_rows = item.end > item.cached ? item.position - item.cached + 1 : 0;

  // The vectors are the queries, then a key and a value for each fresh row. Several groups take
  // kTeams each, and a short one repeats its last query.
  const int queries =
      kGroups == 1 ? item.queries() : (item.joined_rows / item.group_rows + 1) * kTeams;
  const int vectors = queries + 2 * fresh_rows;
  for (int first = 0; first < vectors; first += Workgroup::kThreads / kLanes) {
    const int own_vector = first + Arch::thread() / kLanes;
    const int vector = wave::min(own_vector, vectors - 1);
    const bool query = vector < queries;
    const int fresh_row = (vector - queries) >> 1;
    const int part = query ? 0 : (vector - queries) & 1;
    const AttentionItem group = kGroups == 1 ? item : item.group(query ? vector / kTeams : 0);
    const int own = kGroups == 1 ? vector : wave::min(vector % kTeams, group.queries() - 1);
    const int position = query ? group.position - group.rows_back(own) : item.cached + fresh_row;
    const int head = query ? group.head_of(own) : op.heads + part * op.kv_heads + item.kv_head;
    prepare_head<kHeadDim>(launch, tasks, item.row - (item.position - position), head, position,
                           first + Arch::wave() * (Arch::kWaveSize / kLanes) >= vectors,
                           placer(InputRole{own_vector < vectors, query, part,
                                            query ? vector : fresh_row, position, head}));
  }
}

}  // namespace longwave::kernels
