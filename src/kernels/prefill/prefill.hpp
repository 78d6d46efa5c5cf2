// What prefill does between its large GEMMs, one workgroup a row. It rounds as the wide
// kernel does, step for step.
#pragma once

#include <cstdint>

#include "abi/prefill_launch.hpp"
#include "kernels/attention/attention_inputs.hpp"
#include "kernels/attention/gates.hpp"
#include "kernels/attention/projection_norm.hpp"
#include "kernels/gemm/epilogue.hpp"
#include "kernels/layout.hpp"
#include "kernels/step/embedding.hpp"
#include "kernels/step/layer_inputs.hpp"

namespace longwave::kernels {

/// One row of a GEMM's result.
class ProjectedRow {
 public:
  LONGWAVE_DEVICE ProjectedRow(const PrefillLaunch& launch, int row)
      : launch_(launch),
        values_(launch.projected + int64_t{row} * launch.projected_stride),
        sums_(launch.sums + (row - launch.first_row) * launch.projected_stride),
        scale_(launch.scaled ? launch.factor * Arch::global(launch.scales)[row] : launch.factor) {}

  /// N values that are on their way, so that a thread can ask for more before it waits.
  template <int N>
  struct Fetched {
    Vec<float, N> splits[kMaxSplitK];
    Vec<Bf16, N> stored;
    Vec<float, N> bias;
  };

  template <int N>
  [[nodiscard]] LONGWAVE_DEVICE Fetched<N> fetch(int first) const {
    Fetched<N> fetched{};
    if (launch_.splits == 0) fetched.stored = load<N>(values_ + first);
#pragma unroll
    for (int i = 0; i < kMaxSplitK; ++i) {
      if (i < launch_.splits) fetched.splits[i] = load<N>(sums_ + i * launch_.split_stride + first);
    }
    if (launch_.bias != nullptr) fetched.bias = load<N>(launch_.bias + first);
    return fetched;
  }

  template <int N>
  [[nodiscard]] LONGWAVE_DEVICE Vec<float, N> finish(const Fetched<N>& fetched) const {
    Vec<float, N> values;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      float sum = wave::to_float(fetched.stored.at[i]);
#pragma unroll
      for (const Vec<float, N>& split : fetched.splits) sum += split.at[i];
      values.at[i] = product(rounded(sum), scale_) + fetched.bias.at[i];
    }
    return values;
  }

  template <int N>
  [[nodiscard]] LONGWAVE_DEVICE Vec<float, N> at(int first) const {
    if (launch_.splits > 0) return finish(fetch<N>(first));
    // The same, for a third of the instructions.
    const Vec<Bf16, N> stored = load<N>(values_ + first);
    Vec<float, N> values =
        launch_.bias != nullptr ? load<N>(launch_.bias + first) : Vec<float, N>{};
#pragma unroll
    for (int i = 0; i < N; ++i) values.at[i] += product(wave::to_float(stored.at[i]), scale_);
    return values;
  }

 private:
  const PrefillLaunch& launch_;
  const Bf16* values_;
  const float* sums_;
  float scale_;
};

/// A sum for each wide tile of a row.
using TileSquares = float[kMostFeatures / wave::kWideRows];

/// Makes a row, a pair of features at a time: `make(feature, fetch(feature))`. Returns its 1 / rms
/// as kLanes lanes of the wide kernel find it.
template <int kLanes, class Fetch, class Make>
LONGWAVE_DEVICE float inverse_rms_of_row(const PrefillLaunch& launch, float epsilon,
                                         TileSquares& squares, Fetch fetch, Make make) {
  constexpr int kInFlight = sizeof(decltype(fetch(0))) <= 16 || !Arch::kHasScalarCache ? 8 : 4;
  constexpr int kStep = 2 * Workgroup::kThreads;
  static_assert(2 * kTeamLanes == wave::kWideRows);
  for (int done = 0; done < launch.hidden_stride; done += kInFlight * kStep) {
    const int first = done + 2 * Arch::thread();
    decltype(fetch(0)) fetched[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kStep < launch.hidden_stride) fetched[i] = fetch(first + i * kStep);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int feature = first + i * kStep;
      const bool within = feature < launch.hidden_stride;
      const Pair x = within ? make(feature, fetched[i]) : Pair{};
      const float sum = wave::reduce<Lanes, kTeamLanes>(squares_of(x.at[0], x.at[1]), wave::Sum{});
      if (within && team_lane() == 0) squares[feature / wave::kWideRows] = sum;
    }
  }
  Workgroup::barrier();
  float sum = 0;
  for (int i = Arch::thread() % kLanes; i < launch.hidden_stride / wave::kWideRows; i += kLanes)
    sum += squares[i];
  return inverse_rms_of(wave::reduce<Lanes, kLanes>(sum, wave::Sum{}), launch.inverse_hidden,
                        epsilon);
}

/// Writes the new residual that `value_of(fetch(feature))` gives, and the next GEMM's input.
template <class Fetch, class ValueOf>
LONGWAVE_DEVICE void write_residual(const PrefillLaunch& launch, int row, TileSquares& squares,
                                    Fetch fetch, ValueOf value_of) {
  struct Fetched {
    decltype(fetch(0)) own;
    Pair weights;
  };
  const int64_t start = int64_t{row} * launch.hidden_stride;
  const float scale = inverse_rms_of_row<kScaleLanes>(
      launch, launch.next_epsilon, squares,
      [&](int i) { return Fetched{fetch(i), load<2>(launch.next_norm + i)}; },
      [&](int i, const Fetched& fetched) {
        const Pair x = value_of(fetched.own);
        if (launch.job != RowJob::kNorm) store(launch.residual + start + i, x);
        store(launch.normed + start + i,
              Arch::pack_bf16(x.at[0] * fetched.weights.at[0], x.at[1] * fetched.weights.at[1]));
#pragma unroll 1
        for (int view = 0; view < launch.views; ++view) {
          const Pair weights = load<2>(launch.more_norms + view * launch.hidden_stride + i);
          store(launch.normed + int64_t{view + 1} * launch.view_rows * launch.hidden_stride +
                    start + i,
                Arch::pack_bf16(x.at[0] * weights.at[0], x.at[1] * weights.at[1]));
        }
        return x;
      });
  if (Arch::thread() == 0) store(launch.scales + row, launch.normalises ? scale : 1);
}

LONGWAVE_DEVICE int32_t token_of(const PrefillLaunch& launch, int row) {
  const Row& entry = Arch::global(launch.rows)[row];
  return entry.token != kLastSampled ? entry.token : Arch::global(launch.last_tokens)[entry.slot];
}

LONGWAVE_DEVICE void embed_row(const PrefillLaunch& launch, int row, TileSquares& squares) {
  const int32_t token = token_of(launch, row);
  write_residual(
      launch, row, squares,
      [&](int i) { return embedded_pair(launch.table, launch.hidden_stride, token, i); },
      [&](Vec<Bf16, 2> pair) {
        return Pair{{product(wave::to_float(pair.at[0]), launch.factor),
                     product(wave::to_float(pair.at[1]), launch.factor)}};
      });
}

/// kNorm.
LONGWAVE_DEVICE void norm_residual(const PrefillLaunch& launch, TileSquares& squares) {
  const int row = launch.first_row + Arch::workgroup();
  const float* residual = launch.residual + int64_t{row} * launch.hidden_stride;
  write_residual(
      launch, row, squares, [&](int i) { return load<2>(residual + i); }, [](Pair x) { return x; });
}

/// kFirstSide and kSecondSide, for a branch whose norm scales it by `scale`.
LONGWAVE_DEVICE void finish_side(const PrefillLaunch& launch, int row, float scale) {
  const ProjectedRow branch(launch, row);
  const int64_t start = int64_t{row} * launch.hidden_stride;
#pragma unroll 2
  for (int i = 2 * Arch::thread(); i < launch.hidden_stride; i += 2 * Workgroup::kThreads) {
    const Pair weights = load<2>(launch.branch_norm + i);
    Pair x = branch.at<2>(i);
#pragma unroll
    for (int j = 0; j < 2; ++j) x.at[j] = product(x.at[j], scale * weights.at[j]);
    if (launch.job == RowJob::kFirstSide) {
      store(launch.side + start + i, x);
    } else {
      const Pair first = load<2>(launch.side + start + i);
      store(launch.projected + start + i,
            Arch::pack_bf16(first.at[0] + x.at[0], first.at[1] + x.at[1]));
    }
  }
}

/// kEmbed, kResidual, and the two sides.
LONGWAVE_DEVICE void finish_residual(const PrefillLaunch& launch, TileSquares& squares) {
  const int row = launch.first_row + Arch::workgroup();
  if (launch.job == RowJob::kEmbed) return embed_row(launch, row, squares);
  const float* residual = launch.residual + int64_t{row} * launch.hidden_stride;
  const ProjectedRow branch(launch, row);
  float of_branch = 1;
  if (launch.branch_norm != nullptr) {
    of_branch =
        launch.branch_factor *
        inverse_rms_of_row<kTeamLanes>(
            launch, launch.branch_epsilon, squares, [&](int i) { return branch.fetch<2>(i); },
            [&](int /*i*/, const auto& fetched) { return branch.finish(fetched); });
    Workgroup::barrier();
  }
  if (launch.job != RowJob::kResidual) return finish_side(launch, row, of_branch);
  const float factor =
      launch.residual_factor != nullptr ? Arch::load_constant(launch.residual_factor) : 1;
  struct Terms {
    ProjectedRow::Fetched<2> branch;
    Pair weights;
    Pair residual;
  };
  write_residual(
      launch, row, squares,
      [&](int i) {
        return Terms{branch.fetch<2>(i),
                     launch.branch_norm != nullptr ? load<2>(launch.branch_norm + i) : Pair{{1, 1}},
                     load<2>(residual + i)};
      },
      [&](const Terms& terms) {
        Pair x = branch.finish(terms.branch);
#pragma unroll
        for (int j = 0; j < 2; ++j)
          x.at[j] = product(
              product(x.at[j], of_branch * terms.weights.at[j]) + terms.residual.at[j], factor);
        return x;
      });
}

/// kProjectionNorm. The values get their bias here too, so that no later job adds any.
LONGWAVE_DEVICE void finish_projection(const PrefillLaunch& launch,
                                       float (&wave_sums)[Workgroup::kWaves]) {
  const DeviceAttention& op = launch.attention;
  const int row = launch.first_row + Arch::workgroup();
  const auto read = [&](int i) { return ProjectedRow(launch, row).at<1>(i).at[0]; };
  const auto write = [&](int i, float value) {
    store(launch.projected + int64_t{row} * launch.projected_stride + i, to_bf16(value));
  };
  normalise_projection(op, launch.instance, launch.head_dim, wave_sums, read, write);
  const int values = op.kv_heads * launch.head_dim;
  for (int i = Arch::thread(); i < values; i += Workgroup::kThreads) {
    const int at = op.heads * launch.head_dim + values + i;
    write(at, read(at));
  }
}

/// What one group of lanes has of a row's queries, keys and values.
struct PrefillHead {
  Row row;
  bool active;  ///< Groups that have nothing repeat the last vector.
  bool query;
  int part;    ///< kv::kKeys, for a query too, or kv::kValues.
  int vector;  ///< Among the row's.
  int kv_head;
  Bf16* projected;
};

/// Applies QK norm and RoPE to each vector of a row, and whole waves call `place(slice, head)`.
template <int kHeadDim, class Place>
LONGWAVE_DEVICE void for_each_head(const PrefillLaunch& launch, Place place) {
  using Slice = HeadSlice<kHeadDim>;
  const DeviceAttention& op = launch.attention;
  const int row = launch.first_row + Arch::workgroup() / launch.row_shares;
  const Row entry = Arch::global(launch.rows)[row];
  const ProjectedRow projected(launch, row);
  const int vectors = op.heads + (op.borrows ? 0 : 2 * op.kv_heads);
  constexpr int kAtOnce = Workgroup::kThreads / Slice::kLanes;
  // A head's halves read each other before either is written, so they go side by side.
  const auto vector_at = [&](int place) {
    if (!halved<kHeadDim>(op) || place >= op.heads) return place;
    const int whole = place / 2;
    return whole + (whole / op.group_heads + place % 2) * op.group_heads;
  };
  const typename Slice::Angles angles(op, entry.position,
                                      op.heads + Arch::thread() / Slice::kLanes % 2);
  for (int first = Arch::workgroup() % launch.row_shares * kAtOnce; first < vectors;
       first += launch.row_shares * kAtOnce) {
    const int own_vector = first + Arch::thread() / Slice::kLanes;
    const int vector = vector_at(wave::min(own_vector, vectors - 1));
    const bool query = vector < op.heads;
    const int part = vector >= op.heads + op.kv_heads ? 1 : 0;
    Slice slice(op, launch.instance, vector, entry.position, [&] { return angles; });
    slice.transform(projected, vector, op);
    if (halved<kHeadDim>(op)) Workgroup::barrier();
    place(slice,
          PrefillHead{entry, own_vector < vectors, query, part, vector,
                      query ? 0 : vector - op.heads - part * op.kv_heads,
                      Arch::global(launch.projected + int64_t{row} * launch.projected_stride +
                                   vector * kHeadDim)});
  }
}

/// Memory has little to do while decoding rows are finished, and then holds their attention up.
template <int kHeadDim>
LONGWAVE_DEVICE void prefetch_first_page(const PrefillLaunch& launch) {
  const DeviceAttention& op = launch.attention;
  const Row row =
      Arch::global(launch.rows)[launch.first_row + Arch::workgroup() / launch.row_shares];
  const int first = first_seen_page(row.position, op.window) * kPageTokens;
  if (row.position < first + kPageTokens) return;
  const HeadCache<kHeadDim> cache(op.kv, op.kv_heads, launch.instance, row.slot, 0);
  const int page_bytes = op.kv_heads * 2 * kPageTokens * kHeadDim * sizeof(Bf16);
  Arch::fetch_to_cache(cache.at(cache.page_of(first), 0, 0),
                       wave::min(launch.prefetch_bytes, page_bytes), Workgroup::kThreads);
}

/// kHeads. Queries stay where they are; keys and values go to the cache.
template <int kHeadDim>
LONGWAVE_DEVICE void finish_qkv(const PrefillLaunch& launch) {
  if (launch.prefetch_bytes > 0 && Arch::workgroup() % launch.row_shares == 0)
    prefetch_first_page<kHeadDim>(launch);
  for_each_head<kHeadDim>(launch, [&](const HeadSlice<kHeadDim>& slice, const PrefillHead& head) {
    if (!head.active) return;
    if (head.query) return slice.write(head.projected, 0);
    const HeadCache<kHeadDim> cache(launch.attention.kv, launch.attention.kv_heads, launch.instance,
                                    head.row.slot, head.kv_head);
    const int position = head.row.position;
    slice.write(Arch::global(cache.at(cache.page_of(position), head.part, position)), position);
  });
}

/// kLayerInputs and kLayerGate.
LONGWAVE_DEVICE void finish_layer_inputs(const PrefillLaunch& launch) {
  const int row = launch.first_row + Arch::workgroup();
  const DeviceLayerInputs& layers = launch.layers;
  const ProjectedRow projected(launch, row);
  float* inputs = launch.layer_inputs + int64_t{row} * layers.width;
  if (launch.job == RowJob::kLayerGate) {
    for (int i = Arch::thread(); i < launch.gated_stride; i += Workgroup::kThreads) {
      store(launch.gated + int64_t{row} * launch.gated_stride + i,
            gated_layer_input(layers, inputs, launch.layer, i, projected.at<1>(i).at[0],
                              launch.gate));
    }
    return;
  }
  const int count = layers.width / layers.size;
  for (int first = 0; first < count; first += kTeams) {
    const int layer = first + team();
    make_layer_input(layers, launch.branch_norm, launch.branch_epsilon, launch.branch_factor,
                     projected, token_of(launch, row), wave::min(layer, count - 1),
                     layer < count ? inputs : nullptr);
  }
}

/// kGate: the activation of each gate, times its up. Or kAttentionGate.
LONGWAVE_DEVICE void finish_gate_up(const PrefillLaunch& launch) {
  const int row = launch.first_row + Arch::workgroup();
  const ProjectedRow projected(launch, row);
  if (const DeviceAttention& op = launch.attention; launch.job == RowJob::kAttentionGate) {
    return gate_heads(op, projected, launch.gated + int64_t{row} * op.heads * launch.head_dim, 0,
                      op.heads);
  }
  const int channels = launch.projected_stride / 2;
  const int width = launch.gated_stride;
#pragma unroll 2
  for (int i = 2 * Arch::thread(); i < width; i += 2 * Workgroup::kThreads) {
    const Four pairs = i < channels ? projected.at<4>(2 * i) : Four{};
    store(launch.gated + int64_t{row} * width + i,
          Arch::pack_bf16(activate(pairs.at[0], launch.gate) * pairs.at[1],
                          activate(pairs.at[2], launch.gate) * pairs.at[3]));
  }
}

}  // namespace longwave::kernels
