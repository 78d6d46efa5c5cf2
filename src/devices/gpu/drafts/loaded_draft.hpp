// A trained draft on a GPU, beside its target.
#pragma once

#include <cstdint>
#include <map>

#include "devices/gpu/drafts/features.hpp"
#include "devices/gpu/drafts/pass_runner.hpp"

namespace longwave::gpu {

class LoadedDraft {
 public:
  /// `draft` has heads of the kernels' sizes, and `limits` are the target's.
  LoadedDraft(Driver& driver, const TrainedDraft& draft, const Weights& target,
              const BackendOptions& options, const BackendInfo& limits, Arena& arena);

  /// These call each pass's.
  void upload(const Uploader::Progress& on_progress);
  void bind(const KvCache& cache);
  void throw_if_stalled() const;
  [[nodiscard]] int64_t total(int64_t (PassRunner::*bytes)() const) const;

  /// `drawn` are the tokens of the target's latest step.
  void submit(const DraftStep& step, const int32_t* drawn);
  /// As in QueuedTokens.
  [[nodiscard]] int32_t* drafted() const { return static_cast<int32_t*>(drafted_.get()); }

  Taps& taps() { return taps_; }
  PassRunner& pass(DraftPass pass) { return passes_.at(pass); }
  /// As DraftRunner::draft_bytes().
  [[nodiscard]] int64_t bytes_per_step(DraftPass pass) const;

 private:
  Taps taps_;
  std::map<DraftPass, PassRunner> passes_;
  Allocation drafted_;  // on the host
};

}  // namespace longwave::gpu
