// From the projection to attended: append to the cache, attend over each split, merge the splits.
#include <algorithm>
#include <cmath>

#include <bit>
#include "checkpoint/float16.hpp"
#include "devices/cpu/tasks.hpp"
#include "kv/codec.hpp"

namespace longwave::cpu {
namespace {

/// What a task's stage is made of.
struct Layer {
  Layer(const Task& task, const Workspace& work)
      : spec(work.program.attentions[task.op]),
        weights(work.weights.of(task)),
        rotations(work.rotations[task.op]),
        index(weights.stage->kv_layer) {}

  const AttentionSpec& spec;
  const StageWeights& weights;
  const Buffer<float>& rotations;
  int index;  ///< In the cache.
};

/// Rows of one sequence within one page. They have the same splits, and see the same pages.
struct Run {
  int first_row;
  int rows;
};

Run run_from(std::span<const Row> rows, int first) {
  int end = first + 1;
  while (end < std::ssize(rows) && end - first < kRunRows && rows[end].slot == rows[first].slot &&
         rows[end].position % kPageTokens != 0) {
    ++end;
  }
  return {.first_row = first, .rows = end - first};
}

/// The buffer is sized for the largest head, but the kernel packs a layer's by its own size.
float* of_query(Buffer<float>& buffer, size_t query, HeadLayout layout) {
  return buffer[0] + query * layout.stride();
}

/// One head of a row's queries or keys, with any norm of its own and RoPE, times `scale`.
void rotate_head(const Workspace& work, const Layer& layer, int row, int head, float scale,
                 float* out) {
  const AttentionSpec& spec = layer.spec;
  const int size = spec.head_dim;
  std::copy_n(work.projected[row] + static_cast<ptrdiff_t>(head) * size, size, out);
  if (spec.norm.scope == QkNorm::Scope::kHead) {
    const std::vector<float>& norm =
        head < spec.heads ? layer.weights.query_norm : layer.weights.key_norm;
    scale *= inverse_rms(sum_of_squares(out, size), spec.norm.query_size, spec.norm.epsilon);
    for (int i = 0; i < size; ++i) out[i] *= norm[i];
  }
  const int half = size / 2;
  const float* cosines = layer.rotations[row];
  const float* sines = cosines + half;
  for (int i = 0; i < half; ++i) {
    const float low = out[i] * scale;
    const float high = out[half + i] * scale;
    out[i] = low * cosines[i] - high * sines[i];
    out[half + i] = high * cosines[i] + low * sines[i];
  }
}

/// One head of a row's values, in the projection or, with a norm, in `room`.
const float* value_head(const Workspace& work, const AttentionSpec& spec, int row, int kv_head,
                        float* room) {
  const int size = spec.head_dim;
  const float* value = work.projected[row] + ptrdiff_t{spec.heads + spec.kv_heads + kv_head} * size;
  if (!spec.normalises_values) return value;
  const float scale =
      inverse_rms(sum_of_squares(value, size), spec.norm.key_size, spec.norm.epsilon);
  for (int i = 0; i < size; ++i) room[i] = value[i] * scale;
  return room;
}

float query_scale(const AttentionSpec& spec, int position) {
  const int periods = position / spec.growth.period;
  return static_cast<float>(spec.scale * (1 + spec.growth.rate * std::log1p(periods)));
}

/// What centring the keys takes off all of a query's scores. It matters only beside a sink.
float centring_shift(const Workspace& work, const Layer& layer, int kv_head, const float* query) {
  if (layer.weights.sinks.empty() || !work.cache.rotated(layer.index, kv::kKeys)) return 0;
  const float* mean = work.cache.key_mean(layer.index, kv_head);
  return sum_over(layer.spec.head_dim, [&](int i) { return query[i] * mean[i]; });
}

/// `whole` is of all the row's splits, so a sink is counted once.
void write_attended(Workspace& work, const Layer& layer, int row, int head, std::span<float> sums,
                    Partial whole) {
  const std::vector<float>& sinks = layer.weights.sinks;
  const float scale =
      1 / (whole.total + (sinks.empty() ? 0 : std::exp(sinks[head] - whole.maximum)));
  for (float& value : sums) value *= scale;
  const int first = head * static_cast<int>(sums.size());
  if (layer.spec.gated) {
    const float* gates = work.projected[row] + layer.spec.qkv_width() + first;
    for (size_t i = 0; i < sums.size(); ++i) sums[i] *= sigmoid(gates[i]);
  }
  work.attended.of(layer.spec.query_width()).write(row, first, sums);
}

/// Solves `whole` a dequantised page at a time. A run's rows share a page, so they agree on which
/// are exact.
void attend_compressed(Workspace& work, Scratch& scratch, const Attention& whole, const Row& leader,
                       int first_page, int layer, int kv_head) {
  const size_t queries = whole.last_page_lengths.size();
  const size_t size = whole.layout.head_dim;
  for (size_t query = 0; query < queries; ++query) {
    if (work.cache.rotated(layer, kv::kKeys))
      kv::rotate({of_query(scratch.queries, query, whole.layout), size});
    std::fill_n(of_query(scratch.sums, query, whole.layout), size, 0.0F);
    whole.maxima[query] = -INFINITY;
    whole.totals[query] = 0;
  }
  const std::array<int32_t, 1> only_page{};
  for (int page = 0; page < std::ssize(whole.pages); ++page) {
    const std::span<const int> lengths = page + 1 == std::ssize(whole.pages)
                                             ? whole.last_page_lengths
                                             : std::span(scratch.whole_pages).first(queries);
    work.cache.dequantise(leader, first_page + page, lengths.back(), layer, kv_head,
                          scratch.page[0]);
    for (size_t query = 0; query < queries; ++query)
      scratch.page_unseen[query] = whole.unseen[query] - page * kPageTokens;
    work.kernels.attend({.layout = whole.layout,
                         .head = scratch.page[0],
                         .pages = only_page,
                         .last_page_lengths = lengths,
                         .unseen = scratch.page_unseen,
                         .soft_cap = whole.soft_cap,
                         .queries = whole.queries,
                         .sums = scratch.page_sums[0],
                         .maxima = scratch.page_maxima.data(),
                         .totals = scratch.page_totals.data()});
    for (size_t query = 0; query < queries; ++query) {
      const float maximum = std::max(whole.maxima[query], scratch.page_maxima[query]);
      const float earlier = std::exp(whole.maxima[query] - maximum);
      const float added = std::exp(scratch.page_maxima[query] - maximum);
      whole.maxima[query] = maximum;
      whole.totals[query] = whole.totals[query] * earlier + scratch.page_totals[query] * added;
      float* sums = of_query(scratch.sums, query, whole.layout);
      for (size_t i = 0; i < size; ++i)
        sums[i] = sums[i] * earlier + of_query(scratch.page_sums, query, whole.layout)[i] * added;
    }
  }
  if (!work.cache.rotated(layer, kv::kValues)) return;
  for (size_t query = 0; query < queries; ++query)
    kv::unrotate({of_query(scratch.sums, query, whole.layout), size});
}

void attend_split(Workspace& work, Scratch& scratch, const Layer& layer, Run run, int kv_head,
                  int split) {
  const AttentionSpec& spec = layer.spec;
  const HeadLayout layout{spec.head_dim};
  const int group = spec.group_heads();
  const int queries = run.rows * group;
  Row leader = work.rows[run.first_row];
  leader.position = work.horizon(run.first_row, spec);
  const int splits = kSplitRule.splits(leader.position, spec.window);
  const auto row_of = [&](int query) { return run.first_row + query / group; };
  const auto head_of = [&](int query) { return kv_head * group + query % group; };
  const auto page_of = [&](int at) {
    return SplitRule::first_page(leader.position, spec.window, at,
                                 std::countr_zero(static_cast<unsigned>(splits)));
  };
  const int first_page = page_of(split);

  for (int query = 0; query < queries; ++query) {
    const int position = work.horizon(row_of(query), spec);
    rotate_head(work, layer, row_of(query), head_of(query),
                query_scale(spec, work.rows[row_of(query)].position),
                of_query(scratch.queries, query, layout));
    scratch.shifts[query] =
        centring_shift(work, layer, kv_head, of_query(scratch.queries, query, layout));
    scratch.lengths[query] = split + 1 < splits ? kPageTokens : position % kPageTokens + 1;
    scratch.unseen[query] = std::max(0, position + 1 - spec.window - first_page * kPageTokens);
  }
  const int32_t* table = work.cache.page_table(spec.kv_group, leader.slot);
  const Attention problem{.layout = layout,
                          .head = work.cache.head(0, layer.index, kv_head),
                          .page_stride = work.cache.page_stride(layer.index),
                          .pages = {table + first_page, table + page_of(split + 1)},
                          .last_page_lengths = std::span(scratch.lengths).first(queries),
                          .unseen = scratch.unseen,
                          .soft_cap = spec.soft_cap,
                          .queries = scratch.queries[0],
                          .sums = scratch.sums[0],
                          .maxima = scratch.maxima.data(),
                          .totals = scratch.totals.data()};
  if (work.cache.plain(layer.index)) {
    work.kernels.attend(problem);
  } else {
    attend_compressed(work, scratch, problem, leader, first_page, layer.index, kv_head);
  }

  for (int query = 0; query < queries; ++query) {
    const Partial partial{.maximum = scratch.maxima[query] + scratch.shifts[query],
                          .total = scratch.totals[query]};
    if (splits == 1) {
      write_attended(work, layer, row_of(query), head_of(query),
                     std::span(of_query(scratch.sums, query, layout), spec.head_dim), partial);
      continue;
    }
    const int pair = row_of(query) * spec.heads + head_of(query);
    work.partials[pair][split] = partial;
    std::copy_n(of_query(scratch.sums, query, layout), spec.head_dim,
                work.partial_sums[pair] + static_cast<ptrdiff_t>(split) * spec.head_dim);
  }
}

/// The part of [0, items) that a share takes, in one piece.
std::pair<int, int> share_of(const Task& task, int items) {
  return {items * task.first / task.count, items * (task.first + 1) / task.count};
}

}  // namespace

void run_projection_norm(const Task& task, Workspace& work, Scratch& /*scratch*/) {
  const Layer layer(task, work);
  const QkNorm& norm = layer.spec.norm;
  const auto normalise = [&](float* own, const std::vector<float>& factors, const float* others,
                             int other_count, int size) {
    const int count = static_cast<int>(factors.size());
    const float scale = inverse_rms(
        sum_of_squares(own, count) + sum_of_squares(others, other_count), size, norm.epsilon);
    for (int i = 0; i < count; ++i) own[i] *= scale * factors[i];
  };
  const auto [first, end] = share_of(task, static_cast<int>(work.rows.size()));
  for (int row = first; row < end; ++row) {
    float* queries = work.projected[row];
    const float* others = queries + layer.spec.qkv_width() + layer.spec.gate_width();
    normalise(queries, layer.weights.query_norm, others, norm.other_queries, norm.query_size);
    normalise(queries + layer.spec.query_width(), layer.weights.key_norm,
              others + norm.other_queries, norm.other_keys, norm.key_size);
  }
}

void run_append(const Task& task, Workspace& work, Scratch& scratch) {
  const Layer layer(task, work);
  const AttentionSpec& spec = layer.spec;
  const HeadLayout layout{spec.head_dim};
  const int rows = static_cast<int>(work.rows.size());
  // Head by head, since neighbouring rows' keys share cache lines.
  const auto [first, end] = share_of(task, spec.kv_heads * rows);
  for (int pair = first; pair < end; ++pair) {
    const int kv_head = pair / rows;
    const int row = pair % rows;
    const int position = work.rows[row].position;
    const int32_t page =
        work.cache.page_table(spec.kv_group, work.rows[row].slot)[position / kPageTokens];
    const size_t place = position % kPageTokens;
    uint16_t* head = work.cache.head(page, layer.index, kv_head);

    float* key = scratch.queries[0];
    rotate_head(work, layer, row, spec.heads + kv_head, 1, key);
    const size_t size = spec.head_dim;
    const float* value = value_head(work, spec, row, kv_head, scratch.sums[0]);
    if (!work.cache.plain(layer.index)) {
      work.cache.append(work.rows[row], layer.index, kv_head, kv::kKeys, {key, size});
      std::copy_n(value, size, key);
      work.cache.append(work.rows[row], layer.index, kv_head, kv::kValues, {key, size});
      continue;
    }
    for (size_t i = 0; i < size; ++i) head[i * kPageTokens + place] = float_to_bf16(key[i]);
    work.kernels.narrow({value, size}, head + layout.values_offset() + place * layout.stride());
  }
}

// Neighbouring items cost about the same, so dealing them out in turn balances any mix of lengths.
void run_attend(const Task& task, Workspace& work, Scratch& scratch) {
  const Layer layer(task, work);
  int item = 0;
  for (int row = 0; row < std::ssize(work.rows);) {
    const Run run = run_from(work.rows, row);
    const int splits = kSplitRule.splits(work.horizon(row, layer.spec), layer.spec.window);
    for (int split = 0; split < splits; ++split) {
      for (int kv_head = 0; kv_head < layer.spec.kv_heads; ++kv_head) {
        if (item++ % task.count != task.first) continue;
        attend_split(work, scratch, layer, run, kv_head, split);
      }
    }
    row += run.rows;
  }
}

void run_merge(const Task& task, Workspace& work, Scratch& scratch) {
  const Layer layer(task, work);
  const AttentionSpec& spec = layer.spec;
  const int heads = spec.heads;
  const int size = spec.head_dim;
  const auto [first, end] = share_of(task, static_cast<int>(work.rows.size()) * heads);
  for (int pair = first; pair < end; ++pair) {
    const int splits = kSplitRule.splits(work.horizon(pair / heads, spec), spec.window);
    if (splits == 1) continue;
    const std::span partials(work.partials[pair], splits);
    const float maximum = std::ranges::max(partials, {}, &Partial::maximum).maximum;

    float* sums = scratch.sums[0];
    std::fill_n(sums, size, 0.0F);
    float total = 0;
    const float* part = work.partial_sums[pair];
    for (const Partial& partial : partials) {
      const float weight = std::exp(partial.maximum - maximum);
      total += weight * partial.total;
      for (int i = 0; i < size; ++i) sums[i] += weight * part[i];
      part += size;
    }
    write_attended(work, layer, pair / heads, pair % heads, std::span(sums, size),
                   {maximum, total});
  }
}

}  // namespace longwave::cpu
