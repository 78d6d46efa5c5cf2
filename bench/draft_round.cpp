// What a whole round of a trained draft takes, beside a plain step.
//
//   draft_round MODEL DRAFT DEVICE [DRAFT_TOKENS [CONTEXT [QUANTIZATION]]]
//
// DRAFT is a folder with a draft's config, or mtp. All weights are seeded, and every round drafts
// all that it may, so no time here says how often draft tokens are right.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <exception>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "devices/registry.hpp"
#include "engine/drafts/trained_drafter.hpp"
#include "engine/scheduler.hpp"
#include "kv/page_pool.hpp"
#include "models/drafts/draft_model.hpp"

namespace longwave {
namespace {

constexpr int kWarmSteps = 4;
constexpr int kTimedSteps = 15;
constexpr int kMostNewTokens = (2 * kWarmSteps + kTimedSteps) * (kMaxDraftTokens + 1);

/// It never loses heart.
class Tireless final : public Drafter {
 public:
  explicit Tireless(TrainedDrafter own) : own_(std::move(own)) {}

  void read_step(std::span<const Row> rows, std::span<const TokenId> next_tokens) override {
    own_.read_step(rows, next_tokens);
  }
  [[nodiscard]] int rows_ahead() const override { return own_.rows_ahead(); }
  void assess(Draft& draft) override { draft.chances.fill(1); }
  void propose(std::span<Draft> drafts) override { own_.propose(drafts); }
  [[nodiscard]] QueuedTokens queued_tokens() const override { return own_.queued_tokens(); }
  void forget(int slot) override { own_.forget(slot); }

 private:
  TrainedDrafter own_;
};

/// The median, by the host's clock, once a prompt of `context` has been read.
double step_ms(Scheduler& scheduler, int context) {
  scheduler.add({.tokens = std::vector<TokenId>(context, 1),
                 .sampling = {},
                 .stop_tokens = {},
                 .max_length = context + kMostNewTokens});
  for (int warm = 0; warm < kWarmSteps;) warm += scheduler.step().empty() ? 0 : 1;
  std::array<double, kTimedSteps> times{};
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    scheduler.step();
    time =
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  if (scheduler.idle()) throw std::runtime_error("the request failed");
  std::ranges::sort(times);
  return times[kTimedSteps / 2];
}

void run(std::vector<std::string> args) {
  const std::array defaults{"", "", "", "7", "576", ""};
  args.insert(args.end(), defaults.begin() + args.size(), defaults.end());
  const int draft_tokens = std::stoi(args[3]);
  const int context = std::stoi(args[4]);
  if (draft_tokens < 1 || draft_tokens > kMaxDraftTokens || context < 1)
    throw std::invalid_argument("there are 1 to 7 draft tokens, after a context of 1 or more");

  const ModelOptions seeded{.quantization = args[5], .dummy = true};
  const Model model = load_model(args[0], seeded);
  const DraftModel draft = args[1] == "mtp" ? load_mtp(args[0], model, seeded)
                                            : load_trained_draft(args[1], model, seeded);
  const Device device = choose_device(parse_device(args[2]), &model).device;
  BackendOptions options;
  options.slots = 1;
  options.states_per_slot = kMaxDraftTokens + 1;
  options.max_seq_length = context + kMostNewTokens;
  options.wanted_pages = options.needed_pages = pages_for(options.max_seq_length);

  const double plain_ms = [&] {
    const auto backend = make_backend(device, model, options);
    Scheduler scheduler(*backend, options.max_seq_length);
    return step_ms(scheduler, context);
  }();
  options.draft = &draft;
  const auto backend = make_backend(device, model, options);
  const DraftCosts free{.draft_tokens = draft_tokens};
  auto drafter = std::make_unique<Tireless>(
      TrainedDrafter(dynamic_cast<DraftRunner&>(*backend), backend->info(), draft.block, free));
  Scheduler scheduler(*backend, options.max_seq_length, /*caches_prefixes=*/false,
                      std::make_unique<Speculator>(std::move(drafter), free));
  const double round_ms = step_ms(scheduler, context);
  const DraftStats drafts = scheduler.stats().drafts;
  std::printf("%s on %s, from %d tokens\n", args[0].c_str(), backend->info().device_name.c_str(),
              context);
  std::printf("a plain step %.3f ms; a round of %.1f draft tokens %.3f ms, %.3f times as long\n",
              plain_ms,
              static_cast<double>(drafts.drafted_tokens) / static_cast<double>(drafts.count),
              round_ms, round_ms / plain_ms);
}

}  // namespace
}  // namespace longwave

int main(int argc, char** argv) try {
  if (argc < 4 || argc > 7) {
    std::fputs("usage: draft_round MODEL DRAFT DEVICE [DRAFT_TOKENS [CONTEXT [QUANTIZATION]]]\n",
               stderr);
    return 2;
  }
  longwave::run({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "draft_round: %s\n", error.what());
  return 1;
}
