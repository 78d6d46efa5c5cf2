// The last task of a step: each output's penalties, draw and logprobs.
#include <algorithm>
#include <limits>

#include "devices/cpu/tasks.hpp"

namespace longwave::cpu {
namespace {

/// Leaves the logits as they were.
int32_t draw_penalised(std::span<float> logits, const Output& output, const Row& row,
                       Workspace& work, Sampler& sampler) {
  int& count = work.penalised_counts[row.slot];
  const std::span penalised(work.penalised[row.slot], count);
  for (PenalisedToken& mark : penalised) {
    mark.raw_logit = logits[mark.token];
    logits[mark.token] = output.penalties.apply(mark.raw_logit, mark);
  }
  const int32_t token = sampler.sample(logits, output.sampling, row.position);
  for (const PenalisedToken& mark : penalised) logits[mark.token] = mark.raw_logit;
  if (token == kNonFiniteLogits) return token;

  const auto place =
      std::ranges::find(penalised, token, &PenalisedToken::token) - penalised.begin();
  if (place == count) work.penalised[row.slot][count++] = {.token = token};
  work.penalised[row.slot][place].count_use();
  return token;
}

/// The token comes from `logits`, and the logprobs from the model's own.
void sample(size_t index, std::span<float> logits, Workspace& work, Sampler& sampler) {
  const Output& output = work.outputs[index];
  const Row& row = work.rows[output.row];
  const int32_t token = work.tokens[index] =
      output.penalises ? draw_penalised(logits, output, row, work, sampler)
                       : sampler.sample(logits, output.sampling, row.position + output.draw_offset);
  if (output.top_logprobs == kNoLogprobs || token == kNonFiniteLogits) return;
  work.logprobs[index] = sampler.logprobs(
      std::span(work.logits[index], logits.size()),
      output.prompt_token == kDrawnToken ? token : output.prompt_token, output.top_logprobs);
}

/// Whether its penalties must count the token of the output before it.
bool draws_in_turn(size_t index, const Workspace& work) {
  return index < work.outputs.size() && work.outputs[index].checks_draft &&
         work.outputs[index].penalises;
}

}  // namespace

void run_sample(const Task& task, Workspace& work, Scratch& scratch) {
  for (size_t i = task.first; i < work.outputs.size(); i += task.count) {
    if (work.outputs[i].masked || draws_in_turn(i, work)) continue;
    for (size_t turn = i;; ++turn) {
      sample(turn, std::span(work.logits[turn], work.program.vocab), work, scratch.sampler);
      if (!draws_in_turn(turn + 1, work) ||
          work.token_of(work.outputs[turn + 1].row) != work.tokens[turn])
        break;
    }
  }
}

void MaskedSampler::draw(Workspace& work, std::span<const int32_t> outputs,
                         std::span<const uint32_t> masks) {
  const std::span allowed(allowed_[0], work.program.vocab);
  for (const int32_t output : outputs) {
    const float* logits = work.logits[output];
    for (size_t token = 0; token < allowed.size(); ++token) {
      const bool allows = (masks[token / 32] >> token % 32 & 1) != 0;
      allowed[token] = allows ? logits[token] : -std::numeric_limits<float>::infinity();
    }
    sample(output, allowed, work, sampler_);
    work.last_sampled[work.rows[work.outputs[output].row].slot] = work.tokens[output];
    masks = masks.subspan(mask_words(work.program.vocab));
  }
}

}  // namespace longwave::cpu
