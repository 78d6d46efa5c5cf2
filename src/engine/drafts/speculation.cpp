#include "engine/drafts/speculation.hpp"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "distributed/collective/mpi.hpp"
#include "engine/drafts/model_drafter.hpp"
#include "engine/drafts/ngram_drafter.hpp"
#include "engine/drafts/trained_drafter.hpp"
#include "engine/load.hpp"
#include "engine/warm_up.hpp"
#include "kv/page_pool.hpp"

namespace longwave {
namespace {

/// Models of one family pad their vocabulary differently, as to 151,936 and 152,064.
constexpr double kMostPadding = 0.01;
/// Few sequences draft at once, so the draft model's pool holds one context, or this many tokens.
constexpr int kDraftPoolTokens = 16384;

int64_t card_bytes(const Device& device) {
  const GpuSurvey gpus = survey_gpus();
  return (device.kind == DeviceKind::kCuda ? gpus.cuda : gpus.hip).at(device.index).memory_bytes;
}

bool shares_with_cpu(const EngineOptions& options, const Graph& target) {
  if (options.n_gpu_layers == 0) return false;
  return (options.n_gpu_layers > 0 && options.n_gpu_layers < target.layers) ||
         (options.cpu_moe && target.has_experts());
}

}  // namespace

Speculation::Speculation(const EngineOptions& options, const std::string& source,
                         const Graph& target)
    : options_(options),
      name_(options.speculate),
      shares_with_cpu_(shares_with_cpu(options, target)) {
  if (name_ == "off" || name_ == "ngram") return;
  try {
    if (name_ == "mtp") {
      trained_ = load_mtp(source, target, model_options(options));
    } else if (holds_trained_draft(name_)) {
      trained_ = load_trained_draft(name_, target, model_options(options));
    }
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument("speculate is '" + name_ +
                                "', which cannot draft for this model: " + error.what());
  }
  if (!trained_) open_small_model(target);
}

void Speculation::open_small_model(const Graph& target) {
  try {
    draft_model_ = load_model(name_, {.dummy = model_options(options_).dummy});
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument("speculate is '" + name_ +
                                "', which is not off, ngram, mtp or a model: " + error.what());
  }
  const int vocab = draft_model_->vocab;
  shared_vocab_ = std::min(vocab, target.vocab);
  if (std::abs(vocab - target.vocab) > kMostPadding * target.vocab) {
    throw std::invalid_argument("the draft model " + name_ + " has " + std::to_string(vocab) +
                                " tokens and its target " + std::to_string(target.vocab) +
                                "; choose one with the same tokenizer, or ngram");
  }
}

void Speculation::check_trained_draft(const Device& device) const {
  const std::string start = "speculate is '" + name_ + "', a trained draft, and those run only ";
  if (device.kind != DeviceKind::kCpu && shares_with_cpu_)
    throw std::invalid_argument(start + "on one device; drop n_gpu_layers and cpu_moe");
  if (options_.tensor_parallel != 1 || collective::launched().ranks > 1)
    throw std::invalid_argument(start + "on one rank; choose ngram or a small model");
}

void Speculation::load_draft(const Device& device, BackendOptions& target) {
  if (trained_) {
    check_trained_draft(device);
    target.draft = &*trained_;
  }
  if (!draft_model_) return;
  BackendOptions options = target;
  options.workers = device.kind == DeviceKind::kCpu ? options_.threads : 0;
  options.max_rows = 0;
  options.batch_invariant = options.decodes_apart = false;
  options.max_seq_length = std::min(target.max_seq_length, draft_model_->max_positions);
  options.wanted_pages =
      std::min(target.wanted_pages, pages_for(std::max(options.max_seq_length, kDraftPoolTokens)));
  options.needed_pages = 1;
  options.window_sequences = 0;
  options.states_per_slot = ModelDrafter::kStatesPerSlot;
  options.spare_states = false;
  try {
    draft_backend_ = make_backend(device, *draft_model_, options);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument("the draft model " + name_ + " cannot run: " + error.what());
  }

  const BackendInfo& info = draft_backend_->info();
  const int64_t pool_tokens =
      std::ranges::min(info.kv_groups, {}, &kv::Group::pages).pages * kPageTokens;
  draft_context_ = static_cast<int>(std::min<int64_t>(options.max_seq_length, pool_tokens));
  if (options.plans_ahead) warm_up(*draft_backend_, draft_context_);
  if (device.kind == DeviceKind::kCuda || device.kind == DeviceKind::kHip) {
    target.memory_utilization -=
        static_cast<double>(info.held_bytes) / static_cast<double>(card_bytes(device));
  }
}

std::unique_ptr<Speculator> Speculation::finish(Backend& target, std::vector<std::string>& notes) {
  if (name_ == "off") return nullptr;
  const BackendInfo& info = target.info();
  const int slots = std::min(info.slots, info.max_rows);
  DraftCosts costs = draft_costs(info, draft_backend_ ? &draft_backend_->info() : nullptr);
  if (const int most = options_.num_speculative_tokens; most > 0)
    costs.draft_tokens = std::min(most, kMaxDraftTokens);
  if (options_.num_speculative_tokens > kMaxDraftTokens)
    notes.push_back("num_speculative_tokens is cut to " + std::to_string(kMaxDraftTokens));
  if (trained_) {
    auto& runner = dynamic_cast<DraftRunner&>(target);
    costs = with_trained_draft(costs, info, runner, trained_->block);
    return std::make_unique<Speculator>(
        std::make_unique<TrainedDrafter>(runner, info, trained_->block, costs), costs);
  }
  if (!draft_backend_)
    return std::make_unique<Speculator>(std::make_unique<NgramDrafter>(slots), costs);
  if (costs.draft_step + costs.row >= HitRate::kHoped * (1 + costs.row)) {
    notes.push_back("the draft model " + name_ +
                    " is too large to save its target any time, so it will not be used; choose a "
                    "smaller one, or ngram");
    return nullptr;
  }
  const ModelDrafter::Limits limits{slots, draft_context_, shared_vocab_};
  return std::make_unique<Speculator>(
      std::make_unique<ModelDrafter>(std::move(draft_backend_), limits, costs), costs);
}

}  // namespace longwave
