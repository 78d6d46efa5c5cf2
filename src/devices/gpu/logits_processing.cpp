#include "devices/gpu/logits_processing.hpp"

#include <algorithm>

namespace longwave::gpu {

LogitsProcessing::LogitsProcessing(Driver& driver, int vocab, int slots, int max_seq_length,
                                   Arena& arena)
    : driver_(driver) {
  launch_.penalised_stride = most_penalised(vocab, max_seq_length);
  arena.reserve(launch_.penalised, int64_t{slots} * launch_.penalised_stride);
  arena.reserve(launch_.penalised_counts, slots);
  arena.reserve(masks_, int64_t{slots} * mask_words(vocab));
}

void LogitsProcessing::set_penalised(int slot, std::span<const PenalisedToken> penalised) {
  const auto count = static_cast<int32_t>(penalised.size());
  driver_.upload(launch_.penalised_counts + slot, &count, sizeof(count));
  if (penalised.empty()) return;
  driver_.upload(launch_.penalised + int64_t{slot} * launch_.penalised_stride, penalised.data(),
                 penalised.size_bytes());
}

void LogitsProcessing::submit(const kernels::LogitBuffers& buffers, std::span<const Row> rows,
                              std::span<const Output> outputs, int32_t* tokens,
                              Logprobs* logprobs) {
  launch_.buffers = buffers;
  launch_.tokens = tokens;
  launch_.logprobs = logprobs;
  jobs_.clear();
  unmasked_.clear();
  for (const Output& output : outputs) {
    const auto index = static_cast<int16_t>(jobs_.size());
    jobs_.push_back({.sampling = output.sampling,
                     .penalties = output.penalties,
                     .position = rows[output.row].position,
                     .prompt_token = output.prompt_token,
                     .output = index,
                     .slot = static_cast<int16_t>(rows[output.row].slot),
                     .top_logprobs = static_cast<int8_t>(output.top_logprobs),
                     .penalises = output.penalises});
    if (!output.masked && (output.penalises || output.top_logprobs != kNoLogprobs))
      unmasked_.push_back(index);
  }
  run(unmasked_, nullptr);
}

// The masks cross while the step runs. The last step that had any is over, so one buffer serves.
void LogitsProcessing::draw_masked(std::span<const int32_t> outputs,
                                   std::span<const uint32_t> masks) {
  driver_.upload_ahead(masks_, masks.data(), masks.size_bytes());
  run(outputs, masks_);
}

void LogitsProcessing::run(std::span<const int32_t> outputs, const uint32_t* masks) {
  for (int64_t first = 0; first < std::ssize(outputs); first += kernels::kMaxRows) {
    launch_.job_count = std::min(kernels::kMaxRows, static_cast<int>(outputs.size() - first));
    for (int i = 0; i < launch_.job_count; ++i) launch_.jobs[i] = jobs_[outputs[first + i]];
    launch_.masks = masks != nullptr ? masks + first * mask_words(launch_.buffers.vocab) : nullptr;
    driver_.process_logits(launch_);
  }
}

}  // namespace longwave::gpu
