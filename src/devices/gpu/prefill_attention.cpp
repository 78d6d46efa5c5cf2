#include "devices/gpu/prefill_attention.hpp"

#include <algorithm>

namespace longwave::gpu {

PrefillAttention::PrefillAttention(Driver& driver, PrefillKernels& kernels,
                                   std::span<const kernels::DeviceAttention> ops, int head_dim,
                                   int max_rows, int slots, Arena& arena)
    : driver_(driver), kernels_(kernels), ops_(ops), head_dim_(head_dim) {
  for (size_t op = 0; op < ops.size(); ++op) {
    arena.reserve(lists_[op].splits, int64_t{max_rows} * ops[op].max_splits);
    arena.reserve(lists_[op].merged, max_rows);
  }
  prompts_.reserve(3 * slots + 1);
  arena.reserve(device_prompts_, 3 * int64_t{slots} + 1);
}

int64_t PrefillAttention::least_scratch_floats() const {
  int64_t floats = 0;
  for (const kernels::DeviceAttention& op : ops_)
    floats = std::max(floats, kPageTokens * RowSplits::floats_of_row(op, head_dim_));
  return floats;
}

void PrefillAttention::describe(std::span<const Row> rows, int split_rows, int pages_per_split,
                                std::span<float> scratch) {
  scratch_ = scratch.data();
  const RowSplits::Limits limits{
      pages_per_split, kernels::query_groups(head_dim_, kernels_.abilities().shared_bytes),
      std::ssize(scratch)};
  const auto upload = [&](auto* target, const auto& list) {
    if (!list.empty()) driver_.upload(target, list.data(), std::span(list).size_bytes());
  };
  for (size_t op = 0; op < ops_.size(); ++op) {
    if (ops_[op].heads == 0) continue;
    Lists& lists = lists_[op];
    lists.on_host.list(rows.first(split_rows), ops_[op], head_dim_, limits);
    upload(lists.splits, lists.on_host.splits);
    upload(lists.merged, lists.on_host.merged);
  }
  prompts_.clear();
  if (split_rows < std::ssize(rows)) describe_prompts(rows, split_rows);
  upload(device_prompts_, prompts_);
}

void PrefillAttention::describe_prompts(std::span<const Row> rows, int first) {
  const auto for_each_last_row = [&](auto value_of) {
    for (int i = first; i < std::ssize(rows); ++i) {
      if (i + 1 == std::ssize(rows) || rows[i + 1].slot != rows[i].slot)
        prompts_.push_back(value_of(i));
    }
  };
  for_each_last_row([&](int i) { return rows[i].slot; });
  for_each_last_row([&](int i) { return rows[i].position + 1; });
  prompts_.push_back(first);
  for_each_last_row([](int i) { return i + 1; });
}

void PrefillAttention::attend(int op, const kernels::PrefillLaunch& launch) {
  attend_splits(lists_[op], launch);
  if (!prompts_.empty()) attend_prompts(launch);
}

void PrefillAttention::attend_splits(const Lists& lists, const kernels::PrefillLaunch& launch) {
  const kernels::DeviceAttention& op = launch.attention;
  const int64_t partials = int64_t{lists.on_host.partial_rows} * op.heads * op.max_splits;
  for (const RowSplits::Batch& batch : lists.on_host.batches) {
    kernels_.attend(kernels::SplitAttentionLaunch{
        .attention = op,
        .buffers = {launch.projected, launch.gated, scratch_, scratch_ + partials * head_dim_},
        .splits = lists.splits + batch.first_split,
        .merged = lists.merged + batch.first_merged,
        .items = batch.splits * op.head_blocks.value,
        .merged_rows = batch.merged_rows,
        .instance = launch.instance,
        .head_dim = head_dim_,
        .workers = 0});
  }
}

void PrefillAttention::attend_prompts(const kernels::PrefillLaunch& launch) {
  const kernels::DeviceAttention& op = launch.attention;
  const kernels::KvPool& kv = op.kv;
  const int64_t part_values = int64_t{kPageTokens} * launch.head_dim;
  const int64_t page_values = 2 * part_values * op.kv_heads;
  const wave::Bf16* keys = kv.values + page_values * kv.instance_pages * launch.instance;

  kernels::FlashLaunch flash{};
  flash.query.data = launch.projected;
  flash.query.outer_stride = flash.query.token_stride = op.projected_stride;
  flash.query.head_stride = flash.query.head_dim = launch.head_dim;
  flash.query.outers = 1;
  flash.query.tokens = launch.row_count;
  flash.query.heads = op.heads;

  flash.key.data = keys;
  flash.key.outer_stride = page_values;
  flash.key.head_stride = 2 * part_values;
  flash.key.token_stride = flash.key.head_dim = launch.head_dim;
  flash.key.outers = kv.pages;
  flash.key.tokens = kPageTokens;
  flash.key.heads = op.kv_heads;
  flash.key.swizzled = true;
  flash.value = flash.key;
  flash.value.data = keys + part_values;

  flash.output = launch.gated;
  flash.output_token_stride = int64_t{op.heads} * launch.head_dim;
  flash.output_head_stride = launch.head_dim;
  flash.sequences = static_cast<int32_t>(prompts_.size() / 3);
  flash.page_table_rows = device_prompts_;
  flash.key_lengths = flash.page_table_rows + flash.sequences;
  flash.query_starts = flash.key_lengths + flash.sequences;
  flash.page_table = kv.page_tables;
  flash.page_table_width = kv.table_stride;
  flash.score_scale = op.score_scale;
  flash.soft_cap = op.soft_cap;
  flash.sinks = op.sinks != nullptr ? op.sinks + int64_t{launch.instance} * op.heads : nullptr;
  flash.window = op.window;
  flash.causal = true;
  flash.halved = op.halved;
  if (kv.parts == nullptr) return kernels_.attend(flash);
  if (op.sinks != nullptr) flash.sinks = launch.sinks;
  flash.sink_token_stride = op.heads;
  kernels_.attend(kernels::QuantisedFlashLaunch{flash, kv, launch.fresh, launch.instance});
}

}  // namespace longwave::gpu
