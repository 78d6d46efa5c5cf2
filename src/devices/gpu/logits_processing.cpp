#include "devices/gpu/logits_processing.hpp"

#include <algorithm>

namespace longwave::gpu {

using kernels::LogitsJob;

// A masked output is drawn only once the host knows that it stands.
LogitsJob logits_job(std::span<const Row> rows, std::span<const Output> outputs, int index) {
  const Output& output = outputs[index];
  const Row& row = rows[output.row];
  const bool in_turn = output.checks_draft && output.penalises && !output.masked;
  return {.sampling = output.sampling,
          .penalties = output.penalties,
          .position = row.position + output.draw_offset,
          .prompt_token = output.prompt_token,
          .draft_token = in_turn ? row.token : LogitsJob::kNone,
          .output = static_cast<int16_t>(index),
          .slot = static_cast<int16_t>(row.slot),
          .top_logprobs = static_cast<int8_t>(output.top_logprobs),
          .penalises = output.penalises};
}

void download_logits(Driver& driver, const kernels::LogitBuffers& buffers,
                     std::span<float> logits) {
  for (int64_t output = 0; output < std::ssize(logits) / buffers.vocab; ++output) {
    driver.download(&logits[output * buffers.vocab], buffers.logits + output * buffers.stride,
                    buffers.vocab * sizeof(float));
  }
}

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
                              std::span<const Output> outputs, int32_t* tokens, Logprobs* logprobs,
                              QueuedTokens queued) {
  launch_.buffers = buffers;
  launch_.tokens = tokens;
  launch_.logprobs = logprobs;
  launch_.queued = queued;
  jobs_.clear();
  due_.clear();
  for (int i = 0; i < std::ssize(outputs); ++i) {
    const LogitsJob& job = jobs_.emplace_back(logits_job(rows, outputs, i));
    if (!outputs[i].masked && job.draft_token == LogitsJob::kNone &&
        (job.penalises || job.top_logprobs != kNoLogprobs))
      due_.push_back(i);
  }
  // A draft token's penalties count the token before it, so each takes a launch after that one's.
  for (; !due_.empty(); std::swap(due_, next_turn_)) {
    run(due_, nullptr);
    next_turn_.clear();
    for (const int32_t output : due_) {
      if (output + 1 < std::ssize(jobs_) && jobs_[output + 1].draft_token != LogitsJob::kNone)
        next_turn_.push_back(output + 1);
    }
  }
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
