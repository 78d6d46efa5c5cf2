// The arguments of the small kernels that run between steps for the requests that need them, and
// so cost the step kernel nothing. Plain data, for host and device.
#pragma once

#include <cstdint>

#include "abi/launch.hpp"
#include "abi/queued_tokens.hpp"

namespace longwave::kernels {

/// Threads in a workgroup of any of them.
inline constexpr int kSideThreads = 256;

/// One round, as a kernel of its own.
struct AllReduceLaunch {
  wave::Mesh mesh;
  wave::Reduction reduction;
};

/// An output that is penalised, is masked or wants logprobs.
struct LogitsJob {
  static constexpr int32_t kNone = -1;

  Sampling sampling;
  Penalties penalties;
  int32_t position;
  int32_t prompt_token;
  /// Unless it is kNone, the output before must have drawn this, or this one's token is kNone.
  int32_t draft_token;
  int16_t output;
  int16_t slot;
  int8_t top_logprobs;
  bool penalises;
};

/// Follows a step, a workgroup for each job, and replaces the tokens of those that are penalised or
/// masked.
struct LogitsLaunch {
  LogitBuffers buffers;
  PenalisedToken* penalised;  ///< [slot][penalised_stride]
  int32_t* penalised_counts;  ///< [slot]
  const uint32_t* masks;      ///< [job][mask_words(vocab)], or null.
  int32_t* tokens;            ///< [output], in host memory, as are the logprobs.
  Logprobs* logprobs;
  QueuedTokens queued;
  bool draws_all;  ///< Whether it replaces every job's token.
  int32_t penalised_stride;
  int32_t job_count;
  LogitsJob jobs[kMaxRows];
};
static_assert(sizeof(LogitsLaunch) <= 4096, "the most that both vendors pass to a kernel");

/// Dequantises a slot's pages [first_page, end_page) from their codes into its exact ones. A
/// workgroup takes one layer's keys, or values, of one KV head.
struct DequantiseLaunch {
  KvPool kv;
  int32_t instances;
  int32_t kv_heads;
  int32_t head_dim;
  int32_t slot;
  int32_t first_page;
  int32_t end_page;

  [[nodiscard]] constexpr int workgroups() const { return 2 * instances * kv_heads; }
};

}  // namespace longwave::kernels
