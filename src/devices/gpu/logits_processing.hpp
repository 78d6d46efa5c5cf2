// The host's side of the kernel that applies token masks, penalties and biases, and takes logprobs.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "abi/side_launch.hpp"
#include "devices/gpu/arena.hpp"
#include "devices/gpu/driver.hpp"

namespace longwave::gpu {

kernels::LogitsJob logits_job(std::span<const Row> rows, std::span<const Output> outputs,
                              int index);

/// Waits for the queue, and fills [outputs, vocab].
void download_logits(Driver& driver, const kernels::LogitBuffers& buffers, std::span<float> logits);

class LogitsProcessing {
 public:
  /// Reserves the slots' penalties and the outputs' masks in `arena`.
  LogitsProcessing(Driver& driver, int vocab, int slots, int max_seq_length, Arena& arena);
  LogitsProcessing(const LogitsProcessing&) = delete;
  LogitsProcessing& operator=(const LogitsProcessing&) = delete;

  void set_penalised(int slot, std::span<const PenalisedToken> penalised);

  /// Follows the step that fills `buffers`, if any of its outputs needs it. `tokens` and
  /// `logprobs` are in host memory.
  void submit(const kernels::LogitBuffers& buffers, std::span<const Row> rows,
              std::span<const Output> outputs, int32_t* tokens, Logprobs* logprobs,
              QueuedTokens queued);
  /// As Backend::draw_masked(), for the outputs that the last submit() left waiting.
  void draw_masked(std::span<const int32_t> outputs, std::span<const uint32_t> masks);

 private:
  void run(std::span<const int32_t> outputs, const uint32_t* masks);

  Driver& driver_;
  kernels::LogitsLaunch launch_{};
  uint32_t* masks_ = nullptr;
  std::vector<kernels::LogitsJob> jobs_;  // by output, of the last step
  std::vector<int32_t> due_;
  std::vector<int32_t> next_turn_;
};

}  // namespace longwave::gpu
