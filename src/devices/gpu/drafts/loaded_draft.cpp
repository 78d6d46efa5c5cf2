#include "devices/gpu/drafts/loaded_draft.hpp"

namespace longwave::gpu {

LoadedDraft::LoadedDraft(Driver& driver, const TrainedDraft& draft, const Weights& target,
                         const BackendOptions& options, const BackendInfo& limits, Arena& arena)
    : taps_(driver, target, limits.max_rows, arena),
      drafted_(driver.allocate_host(kMostDraftRows * sizeof(int32_t))) {
  BackendOptions own = options;
  own.max_rows = limits.max_rows;
  own.slots = limits.slots;
  own.kv = {};
  // No answer depends on a draft's bits.
  own.batch_invariant = false;
  for (const auto& [pass, graph] : draft.passes) {
    const bool reads_prompts =
        pass == DraftPass::kRead || (pass == DraftPass::kBody && draft.block.rows == 0);
    passes_.try_emplace(pass, driver, graph, reads_prompts, target, own, arena);
  }
}

void LoadedDraft::upload(const Uploader::Progress& on_progress) {
  for (auto& [pass, runner] : passes_) runner.upload(on_progress);
}

void LoadedDraft::bind(const KvCache& cache) {
  for (auto& [pass, runner] : passes_) runner.bind(cache);
}

void LoadedDraft::throw_if_stalled() const {
  for (const auto& [pass, runner] : passes_) runner.throw_if_stalled();
}

int64_t LoadedDraft::total(int64_t (PassRunner::*bytes)() const) const {
  int64_t sum = 0;
  for (const auto& [pass, runner] : passes_) sum += (runner.*bytes)();
  return sum;
}

void LoadedDraft::submit(const DraftStep& step, const int32_t* drawn) {
  const kernels::KeptRows from = step.from ? pass(*step.from).kept() : taps_.kept();
  pass(step.pass).submit(step, from, {drafted(), drawn}, drafted() + step.first_place);
}

int64_t LoadedDraft::bytes_per_step(DraftPass pass) const {
  return passes_.contains(pass) ? passes_.at(pass).bytes_per_step() : 0;
}

}  // namespace longwave::gpu
