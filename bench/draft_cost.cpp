// What it costs a device to check draft tokens, beside a plain step.
//
//   draft_cost MODEL DEVICE [KV_TYPE] [CONTEXT ...]
//
// A plain step is timed with the queue kept full. A step that checks draft tokens is timed as it
// runs in the engine: alone, with the host's launch and wait. No time here says how often draft
// tokens are right.
#include <algorithm>
#include <array>
#include <cstdio>
#include <exception>
#include <locale>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "devices/registry.hpp"
#include "engine/drafts/drafter.hpp"
#include "kv/page_pool.hpp"
#include "models/model.hpp"
#include "step_time.hpp"

namespace longwave {
namespace {

constexpr int kRounds = 9;
constexpr int kStepsOfRound = 8;

double step_ms(Backend& backend, int context, int draft_tokens) {
  std::vector<Row> rows;
  std::vector<Output> outputs;
  for (int row = 0; row <= draft_tokens; ++row) {
    rows.push_back({.token = row, .slot = 0, .position = context + row});
    outputs.push_back({.sampling = {}, .row = row, .token_only = true});
  }
  const int ahead = draft_tokens == 0 ? backend.info().queue_depth : 1;
  return mean_step_ms(backend, rows, outputs, kStepsOfRound, ahead);
}

/// Medians over rounds, in which the kinds of step take turns.
void print_costs(Backend& backend, int context) {
  constexpr std::array kDraftTokens{0, 1, 3, kMaxDraftTokens};
  std::array<std::array<double, kRounds>, kDraftTokens.size()> times{};
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < kDraftTokens.size(); ++i) {
      times[i][round] = step_ms(backend, context, kDraftTokens[i]);
    }
  }
  for (auto& of_kind : times) std::ranges::sort(of_kind);
  const double plain = times[0][kRounds / 2];
  std::printf("%7d %9.3f", context, plain);
  for (const auto& of_kind : std::span(times).subspan(1)) {
    std::printf(" %9.3f %6.3f", of_kind[kRounds / 2], of_kind[kRounds / 2] / plain);
  }
  std::puts("");
  std::fflush(stdout);
}

void run(const std::vector<std::string>& args) {
  const bool names_type = args.size() > 2 && std::isalpha(args[2][0], std::locale::classic());
  std::vector<int> contexts;
  for (const std::string& text : std::span(args).subspan(names_type ? 3 : 2))
    contexts.push_back(std::stoi(text));
  if (contexts.empty()) contexts = {64, 576, 1088, 4096, 16384};
  if (std::ranges::min(contexts) < 0) throw std::invalid_argument("a context is negative");

  const Model model = load_model(args[0]);
  BackendOptions options;
  options.slots = 1;
  options.max_rows = kMaxDraftTokens + 1;
  options.max_seq_length = std::ranges::max(contexts) + options.max_rows;
  options.wanted_pages = options.needed_pages = pages_for(options.max_seq_length);
  options.kv = default_scheme(model, names_type ? args[2] : "bf16");
  const Device device = choose_device(parse_device(args[1]), &model).device;
  const auto backend = make_backend(device, model, options);
  std::vector<int32_t> pages(options.needed_pages);
  std::iota(pages.begin(), pages.end(), 0);
  for (int group = 0; group < std::ssize(model.kv_windows); ++group)
    backend->map_pages(group, 0, 0, pages);

  std::printf("%s on %s, ms a step and its ratio to a plain one\n", args[0].c_str(),
              backend->info().device_name.c_str());
  std::puts("context     plain          1 draft token        3 draft tokens        7 draft tokens");
  for (const int context : contexts) print_costs(*backend, context);
}

}  // namespace
}  // namespace longwave

int main(int argc, char** argv) try {
  if (argc < 3) {
    std::fputs("usage: draft_cost MODEL DEVICE [KV_TYPE] [CONTEXT ...]\n", stderr);
    return 2;
  }
  longwave::run({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "draft_cost: %s\n", error.what());
  return 1;
}
