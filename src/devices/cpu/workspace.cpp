#include "devices/cpu/workspace.hpp"

#include <cmath>
#include <cstring>
#include <functional>
#include <utility>

namespace longwave::cpu {
namespace {

/// Padded as GEMMs need, and to an odd number of lines, so that rows differ in their cache sets.
size_t activation_stride_bytes(int width, bool bf16) {
  const size_t bytes =
      round_up(width, wave::kBlockCols) * (bf16 ? sizeof(uint16_t) : sizeof(float));
  return bytes | kCacheLineBytes;
}

/// The most that `size` is for any of `items`.
template <class Item, class Size>
int most(const std::vector<Item>& items, Size size) {
  int largest = 0;
  for (const Item& item : items) largest = std::max(largest, std::invoke(size, item));
  return largest;
}

size_t run_queries(const Program& program) {
  return size_t{kRunRows} * std::max(1, most(program.attentions, &AttentionSpec::group_heads));
}

HeadLayout largest_head(const Program& program) {
  return {most(program.attentions, &AttentionSpec::head_dim)};
}

int widest_result(const Program& program, Ending ending) {
  return most(program.ops, [&](const TiledOp& op) { return op.ending == ending ? op.outputs : 0; });
}

int most_experts(const Program& program) {
  return most(program.ops, [](const TiledOp& op) { return op.routing.all_experts(); });
}

int most_choices(const Program& program) {
  return most(program.ops, [](const TiledOp& op) { return op.routing.experts_per_row(); });
}

int most_expert_channels(const Program& program) {
  return most(program.ops, [&](const TiledOp& op) {
    return op.ending == Ending::kGated && op.routing.present() ? op.outputs / 2 : 0;
  });
}

}  // namespace

Activations::Activations(int rows, int width, bool bf16, const Kernels& kernels)
    : bf16_(bf16), narrow_(kernels.narrow), bytes_(rows, activation_stride_bytes(width, bf16)) {
  for (int row = 0; row < rows; ++row) starts_.push_back(bytes_[row]);
}

void Activations::write(int row, int first, std::span<const float> values) {
  if (bf16_) {
    narrow_(values, reinterpret_cast<uint16_t*>(bytes_[row]) + first);
  } else {
    std::memcpy(bytes_[row] + first * sizeof(float), values.data(), values.size_bytes());
  }
}

ActivationsByWidth::ActivationsByWidth(const Program& program, Operand operand, int rows, bool bf16,
                                       const Kernels& kernels) {
  for (const TiledOp& op : program.ops) {
    if (op.operand == operand && !op.routing.present())
      buffers_.try_emplace(op.inputs, rows, op.inputs, bf16, kernels);
  }
}

RecurrentScratch::RecurrentScratch(const Program& program)
    : state(1,
            most(program.recurrences,
                 [](const DeltaNetSpec& spec) { return static_cast<int>(HeadState(spec).size); })),
      inputs(most(program.recurrences,
                  [](const DeltaNetSpec& spec) { return HeadState(spec).channels; })),
      convolved(inputs.size()),
      ones(inputs.size(), 1),
      result(inputs.size()) {}

Scratch::Scratch(const Program& program, int max_rows, const Kernels& kernels)
    : panel(max_rows, 2 * kPanelRows),
      up_panel(max_rows, kPanelRows),
      unpacked(kUnpackedRows, most(program.ops, &TiledOp::inputs)),
      input_sums(max_rows, round_up(most(program.ops, &TiledOp::inputs), wave::kBlockCols) /
                               QuantisedStrips::kSummedCols),
      scales(max_rows),
      queries(run_queries(program), largest_head(program).stride()),
      sums(run_queries(program), queries.stride()),
      maxima(run_queries(program)),
      totals(run_queries(program)),
      shifts(run_queries(program)),
      lengths(run_queries(program)),
      unseen(run_queries(program)),
      page(1, largest_head(program).size()),
      page_sums(run_queries(program), queries.stride()),
      page_maxima(run_queries(program)),
      page_totals(run_queries(program)),
      whole_pages(run_queries(program), kPageTokens),
      page_unseen(run_queries(program)),
      sampler(kernels, program.vocab),
      routes(max_rows, most_experts(program)),
      row_scales(max_rows),
      expert_inputs(max_rows),
      mixed(most_experts(program) > 0 ? max_rows : 0, program.hidden),
      recurrent(program),
      joined(most(program.ops,
                  [](const TiledOp& op) { return op.kind == TaskKind::kInput ? op.outputs : 0; })) {
}

Workspace::Workspace(const Program& fused, Weights loaded, const Kernels& chosen, KvCache& pages,
                     const BackendInfo& limits, const BackendOptions& options)
    : program(fused),
      weights(std::move(loaded)),
      kernels(chosen),
      bf16_inputs(weights.all_bf16 && kernels.bf16_gemm != nullptr),
      cache(pages),
      states(limits.states, state_floats(program)),
      last_sampled(limits.slots),
      penalised(limits.slots, most_penalised(program.vocab, options.max_seq_length)),
      penalised_counts(limits.slots),
      sequence_ends(limits.max_rows),
      output_rows(limits.max_rows),
      residual(limits.max_rows, program.hidden),
      squares(limits.max_rows, ceil_div(program.hidden, kTileRows)),
      projected(limits.max_rows, widest_result(program, Ending::kProjected)),
      layer_inputs(limits.max_rows, widest_result(program, Ending::kLayerInputs) + kMaxLanes),
      kept(limits.max_rows, program.kept_width),
      attended(program, Operand::kAttended, limits.max_rows, bf16_inputs, kernels),
      gated(program, Operand::kGated, limits.max_rows, bf16_inputs, kernels),
      joined(program, Operand::kJoined, limits.max_rows, bf16_inputs, kernels),
      expert_gated(limits.max_rows * most_choices(program), most_expert_channels(program),
                   bf16_inputs, kernels),
      partials(
          static_cast<size_t>(limits.max_rows) * most(program.attentions, &AttentionSpec::heads),
          kSplitRule.max_splits),
      partial_sums(
          static_cast<size_t>(limits.max_rows) * most(program.attentions, &AttentionSpec::heads),
          static_cast<size_t>(largest_head(program).head_dim) * kSplitRule.max_splits),
      logits(limits.max_rows, round_up(program.vocab, kMaxLanes)),
      tokens(limits.max_rows),
      logprobs(limits.max_rows) {
  for (const AttentionSpec& spec : program.attentions)
    rotations.emplace_back(limits.max_rows, spec.head_dim);
  for (int view = 0; view <= most(program.ops, &TiledOp::view); ++view)
    normed.emplace_back(limits.max_rows, program.hidden, bf16_inputs, kernels);
  for (int branch = 0; branch <= most(program.ops, &TiledOp::branch); ++branch) {
    branches.push_back({Buffer<float>(limits.max_rows, program.hidden),
                        Buffer<float>(limits.max_rows, squares.stride())});
  }
}

int32_t Workspace::token_of(int row) const {
  const Row& own = rows[row];
  return own.token == kLastSampled ? std::max(last_sampled[own.slot], 0) : queued.read(own.token);
}

const Activations& Workspace::operand(const TiledOp& op) const {
  if (op.operand == Operand::kNormed) return normed[op.view];
  if (op.operand == Operand::kJoined) return joined.of(op.inputs);
  return (op.operand == Operand::kAttended ? attended : gated).of(op.inputs);
}

void Workspace::begin_step(std::span<const Row> step_rows, std::span<const Output> step_outputs) {
  rows = step_rows;
  outputs = step_outputs;
  for (size_t i = 0; i < outputs.size(); ++i)
    output_rows[i] = operand(program.ops[program.head()->op]).rows()[outputs[i].row];
  for (size_t row = rows.size(); row-- > 0;) {
    const bool last = row + 1 == rows.size() || rows[row + 1].slot != rows[row].slot;
    sequence_ends[row] = last ? rows[row].position : sequence_ends[row + 1];
  }

  for (size_t op = 0; op < rotations.size(); ++op) {
    const Rope& rope = program.attentions[op].rope;
    const size_t half = rope.inverse_frequencies.size();
    for (size_t row = 0; row < rows.size(); ++row) {
      for (size_t i = 0; i < half; ++i) {
        const double angle = rows[row].position * rope.inverse_frequencies[i];
        const float magnitude = rope.inverse_frequencies[i] != 0 ? rope.magnitude : 1;
        rotations[op][row][i] = static_cast<float>(std::cos(angle) * magnitude);
        rotations[op][row][half + i] = static_cast<float>(std::sin(angle) * magnitude);
      }
    }
  }
}

}  // namespace longwave::cpu
