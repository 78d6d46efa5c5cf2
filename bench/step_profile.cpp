// Where a GPU step's time goes, and how the tuning moves it.
//
//   step_profile MODEL BATCHES CONTEXT KV_TYPE WEIGHTS [TUNING ...]
//
// For each batch of a list such as 1,8, prints the step's time for each tuning, then a table from a
// traced step with the default one. WEIGHTS is a value of --weights or of --quantization. A
// tuning is RESERVE,IN_FLIGHT,PRODUCERS,PREFETCH_TILES,PREFETCH_NS,PAGES_PER_SPLIT.
#include <algorithm>
#include <cstdio>
#include <exception>
#include <map>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "devices/cuda/driver.hpp"
#include "devices/gpu/backend.hpp"
#include "models/model.hpp"
#include "step_time.hpp"

namespace longwave {
namespace {

struct Workload {
  std::vector<Row> rows;
  std::vector<Output> outputs;
};

/// Gives each sequence its own pages. What they hold does not matter to the time.
Workload decode_step(Backend& backend, int batch, int context) {
  Workload work;
  std::vector<int32_t> pages(ceil_div(context, kPageTokens));
  for (int slot = 0; slot < batch; ++slot) {
    std::iota(pages.begin(), pages.end(), slot * static_cast<int>(pages.size()));
    for (int group = 0; group < std::ssize(backend.info().kv_groups); ++group) {
      std::vector<int32_t> held = pages;
      for (int32_t& page : held)
        page %= static_cast<int32_t>(backend.info().kv_groups[group].pages);
      backend.map_pages(group, slot, 0, held);
    }
    work.rows.push_back({.token = slot,
                         .slot = slot,
                         .position = context - 1,
                         .from_state = slot,
                         .to_state = slot});
    work.outputs.push_back({.sampling = {}, .row = slot, .token_only = true});
  }
  return work;
}

/// By the host's clock, with the queue kept full.
double step_ms(Backend& backend, const Workload& work) {
  constexpr int kSteps = 30;
  return mean_step_ms(backend, work.rows, work.outputs, kSteps, backend.info().queue_depth);
}

/// For each kind of task, means over the layers, in microseconds.
void print_profile(const std::vector<gpu::TracedTask>& trace, const Program& program) {
  struct Stage {
    Task task;
    int tasks = 0;
    int64_t first_start = INT64_MAX;
    int64_t last_start = 0;
    int64_t last_finish = 0;
    int64_t busy = 0;
  };
  std::map<uint16_t, Stage> stages;
  int64_t previous_finish = INT64_MAX;
  for (const auto& [worker, task, times] : trace) {
    Stage& stage = stages[task.signal_counter];
    stage.task = task;
    ++stage.tasks;
    stage.first_start = std::min(stage.first_start, times.started_ns);
    stage.last_start = std::max(stage.last_start, times.started_ns);
    stage.last_finish = std::max(stage.last_finish, times.finished_ns);
    stage.busy += times.finished_ns - times.started_ns;
    previous_finish = std::min(previous_finish, times.reached_ns);
  }
  const int64_t step_start = previous_finish;

  struct Sums {
    std::string name;
    double count, tasks, span, first_start, last_start, busy;
  };
  std::vector<Sums> kinds;
  for (const auto& [counter, stage] : stages) {
    std::string name = name_of(stage.task, program);
    if (belongs_to_attention(stage.task.kind) &&
        program.attentions[stage.task.op].window != kNoWindow)
      name += " (window)";
    const auto found = std::ranges::find(kinds, name, &Sums::name);
    Sums& sums = found != kinds.end() ? *found : kinds.emplace_back();
    sums.name = name;
    sums.count += 1;
    sums.tasks += stage.tasks;
    sums.span += static_cast<double>(stage.last_finish - previous_finish) / 1e3;
    sums.first_start += static_cast<double>(stage.first_start - previous_finish) / 1e3;
    sums.last_start += static_cast<double>(stage.last_start - previous_finish) / 1e3;
    sums.busy += static_cast<double>(stage.busy) / stage.tasks / 1e3;
    previous_finish = stage.last_finish;
  }
  std::puts(
      "us from the end of the stage before:\nstage                tasks  first start  last start   "
      "  end  "
      "mean busy");
  for (const Sums& s : kinds) {
    std::printf("%-20s %5.0f %12.2f %11.2f %7.2f %10.2f\n", s.name.c_str(), s.tasks / s.count,
                s.first_start / s.count, s.last_start / s.count, s.span / s.count,
                s.busy / s.count);
  }
  std::printf("traced kernel: %.3f ms\n", static_cast<double>(previous_finish - step_start) / 1e6);
}

void profile(gpu::GpuBackend& backend, int batch, const std::vector<std::string>& args) {
  const int context = std::stoi(args[2]);
  const Workload work = decode_step(backend, batch, context);
  std::printf("%s, batch %d, context %d: %.3f ms\n", args[0].c_str(), batch, context,
              step_ms(backend, work));

  const gpu::Tuning usual = backend.megakernel().tuning(batch);
  for (const std::string& text : std::span(args).subspan(5)) {
    gpu::Tuning tuning;
    char comma = 0;
    if (!(std::istringstream(text) >> tuning.pacing.reserve_tiles >> comma >>
          tuning.pacing.tiles_in_flight >> comma >> tuning.pacing.producers >> comma >>
          tuning.pacing.prefetch_tiles >> comma >> tuning.pacing.prefetch_ns >> comma >>
          tuning.pages_per_split)) {
      throw std::invalid_argument("'" + text + "' is not six numbers with commas between");
    }
    tuning.far_pacing = tuning.pacing;
    if (usual.far_pacing) tuning.far_pacing->lent_tiles = usual.far_pacing->lent_tiles;
    backend.megakernel().tuning(batch) = tuning;
    std::printf("  %s: %.3f", text.c_str(), step_ms(backend, work));
  }
  std::puts("");

  backend.megakernel().tuning(batch) = usual;
  backend.megakernel().set_tracing(true);
  for (int repeat = 0; repeat < 3; ++repeat) {
    backend.submit(work.rows, work.outputs);
    backend.collect();
  }
  print_profile(backend.megakernel().read_trace(), backend.program());
  backend.megakernel().set_tracing(false);
}

void run(const std::vector<std::string>& args) {
  const bool rounds = args[4] != "packed" && args[4] != "bf16" && args[4] != "auto";
  const Model model = load_model(args[0], ModelOptions{.quantization = rounds ? args[4] : ""});
  std::vector<int> batches;
  std::istringstream list(args[1]);
  for (std::string each; std::getline(list, each, ',');) batches.push_back(std::stoi(each));
  const int batch = std::ranges::max(batches);
  const int context = std::stoi(args[2]);
  BackendOptions options;
  options.max_rows = batch;
  options.max_seq_length = context;
  options.window_sequences = batch;
  options.wanted_pages = options.needed_pages = int64_t{batch} * ceil_div(context, kPageTokens);
  options.weights = parse_weight_format(rounds ? "auto" : args[4]);
  options.slots = batch;
  options.kv = default_scheme(model, args[3]);
  gpu::GpuBackend backend(cuda::make_driver(0), model, options);
  for (const int each : batches) profile(backend, each, args);
}

}  // namespace
}  // namespace longwave

int main(int argc, char** argv) try {
  if (argc < 6) {
    std::fputs("usage: step_profile MODEL BATCHES CONTEXT KV_TYPE WEIGHTS [TUNING ...]\n", stderr);
    return 2;
  }
  longwave::run({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "step_profile: %s\n", error.what());
  return 1;
}
