#include "devices/gpu/step_descriptor.hpp"

#include <algorithm>
#include <bit>

namespace longwave::gpu {
namespace {

using kernels::StepOutput;
using kernels::StepRow;

constexpr size_t kStepBytes =
    kernels::kMaxRows * (sizeof(StepRow) + sizeof(StepOutput) + sizeof(kernels::RowStates));

void describe_rows(std::span<const Row> rows, std::span<const kernels::DeviceAttention> attentions,
                   ItemRule rule, StepRow* described, kernels::Step& step) {
  const int most_rows = rows_of_item(attentions, rule.query_groups);
  StepRow last{};
  for (size_t i = 0; i < rows.size(); ++i) {
    const bool follows = i > 0 && last.slot == rows[i].slot;
    // Rows on one page have the same splits, so joining them changes no bit.
    const bool joins = follows && last.joined_rows + 1 < most_rows &&
                       (rows[i].position % kPageTokens != 0 || sees_ahead(attentions));
    StepRow row{.token = rows[i].token,
                .position = rows[i].position,
                .slot = static_cast<int16_t>(rows[i].slot),
                .output = -1,
                .earlier_rows = static_cast<int16_t>(follows ? last.earlier_rows + 1 : 0),
                .joined_rows = static_cast<int16_t>(joins ? last.joined_rows + 1 : 0),
                .items = {}};
    for (size_t op = 0; op < attentions.size(); ++op) {
      const kernels::DeviceAttention& attention = attentions[op];
      const int splits = SplitRule{rule.pages_per_split, attention.max_splits}.splits(
          row.position, attention.window);
      row.items[op].first = joins ? last.items[op].first : step.attention_items[op];
      row.items[op].split_bits = std::countr_zero(static_cast<unsigned>(splits));
      step.attention_items[op] = row.items[op].first + splits * attention.head_blocks.value;
    }
    described[i] = last = row;
    for (StepRow& joined : std::span(described + i - row.joined_rows, row.joined_rows))
      std::ranges::copy(row.items, joined.items);
  }
}

}  // namespace

int rows_of_item(std::span<const kernels::DeviceAttention> attentions, int query_groups) {
  int rows = kernels::kNarrowRows;
  for (const kernels::DeviceAttention& op : attentions)
    rows = std::min(rows, query_groups * kernels::group_rows(op.group_heads));
  return rows;
}

bool sees_ahead(std::span<const kernels::DeviceAttention> attentions) {
  return std::ranges::any_of(attentions, &kernels::DeviceAttention::sees_ahead);
}

bool needs_only_the_largest(const Output& output) {
  return output.token_only && output.sampling.temperature == 0 && !output.penalises &&
         !output.masked && output.top_logprobs == kNoLogprobs;
}

StepOutput step_output(std::span<const Row> rows, std::span<const Output> outputs, size_t index) {
  const Row& row = rows[outputs[index].row];
  const bool last = index + 1 == outputs.size() || rows[outputs[index + 1].row].slot != row.slot;
  return {outputs[index].sampling, row.position + outputs[index].draw_offset, last ? row.slot : -1};
}

std::span<const Row> numbered(std::span<const Row> rows, std::vector<Row>& storage) {
  storage.assign(rows.begin(), rows.end());
  for (int i = 0; i < std::ssize(rows); ++i) storage[i].token = i;
  return storage;
}

int leading_rows(std::span<const Row> rows, int most) {
  int first = 0;
  for (int end = 1; first < std::ssize(rows); first = end++) {
    while (end < std::ssize(rows) && rows[end].slot == rows[first].slot) ++end;
    if (end - first > most) break;
  }
  return first;
}

void describe_states(std::span<const Row> rows, std::span<kernels::RowStates> states) {
  size_t first = 0;
  size_t last_kept = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].slot != rows[first].slot) first = last_kept = i;
    if (rows[i].to_state != kNoState) {
      if (last_kept < i && states[last_kept].to == rows[i].to_state)
        states[last_kept].to = kNoState;
      last_kept = i;
    }
    states[i] = {rows[first].position > 0 ? rows[first].from_state : kNoState, rows[i].to_state};
  }
}

StepDescriptors::StepDescriptors(Driver& driver, Arena& arena)
    : driver_(driver), host_(driver.allocate_host(kLiveLaunches * kStepBytes)) {
  arena.reserve(device_, kLiveLaunches * kStepBytes);
}

kernels::Step StepDescriptors::describe(std::span<const Row> rows, std::span<const Output> outputs,
                                        std::span<const kernels::DeviceAttention> attentions,
                                        ItemRule rule) {
  const size_t place = described_++ % kLiveLaunches * kStepBytes;
  const size_t row_bytes = rows.size() * sizeof(StepRow);
  kernels::Step step{};
  step.rows = reinterpret_cast<const StepRow*>(device_ + place);
  step.outputs = reinterpret_cast<const StepOutput*>(device_ + place + row_bytes);
  step.row_count = static_cast<int32_t>(rows.size());
  step.search_stride = static_cast<int32_t>(std::bit_floor(rows.size() - 1));
  step.output_count = static_cast<int32_t>(outputs.size());

  std::byte* staged = static_cast<std::byte*>(host_.get()) + place;
  auto* staged_rows = reinterpret_cast<StepRow*>(staged);
  auto* staged_outputs = reinterpret_cast<StepOutput*>(staged + row_bytes);
  describe_rows(rows, attentions, rule, staged_rows, step);
  for (size_t i = 0; i < outputs.size(); ++i) {
    staged_rows[outputs[i].row].output = static_cast<int16_t>(i);
    staged_outputs[i] = step_output(rows, outputs, i);
  }
  static_assert(sizeof(StepOutput) % alignof(kernels::RowStates) == 0);
  const size_t bytes = row_bytes + outputs.size() * sizeof(StepOutput);
  const std::span states(reinterpret_cast<kernels::RowStates*>(staged + bytes), rows.size());
  describe_states(rows, states);
  step.states = reinterpret_cast<const kernels::RowStates*>(device_ + place + bytes);
  driver_.upload_ahead(device_ + place, staged, bytes + states.size_bytes());
  return step;
}

}  // namespace longwave::gpu
