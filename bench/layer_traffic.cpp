// One full-size layer of a model in the emulator, whose counters check the traffic model.
//
//   layer_traffic MODEL TARGET BATCH [PLACEMENT[:WINDOW] ...]
//
// It fails if the model's reads from memory are 10% out, or its signals are not the write-backs.
#include <cmath>
#include <cstdio>
#include <exception>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "devices/gpu/backend.hpp"
#include "devices/hip/driver.hpp"
#include "emulator/emulator.hpp"
#include "models/model.hpp"
#include "plan/traffic.hpp"

namespace longwave {
namespace {

constexpr int kCachedTokens = 576;

emu::Counters emulate(const Model& model, const std::string& target, int batch,
                      const Policy& policy) {
  auto owned = emu::make_emulator(target, {.order = emu::WaveOrder::kInTurn});
  emu::Emulator& emulator = *owned;
  std::vector<int32_t> pages(SplitRule::pages(kCachedTokens));
  BackendOptions options;
  options.max_rows = batch;
  options.max_seq_length = kCachedTokens + 1;
  // The emulator fills only small allocations with NaNs, on which all rows would choose one way.
  options.needed_pages = kernels::kMaxRows * std::ssize(pages);
  options.policy = policy;
  gpu::GpuBackend backend(hip::make_driver(std::move(owned)), model, options);
  std::vector<Row> rows;
  for (int slot = 0; slot < batch; ++slot) {
    std::iota(pages.begin(), pages.end(), slot * static_cast<int>(pages.size()));
    backend.map_pages(0, slot, 0, pages);
    rows.push_back({.token = slot, .slot = slot, .position = kCachedTokens});
  }
  emulator.take_counters();
  backend.submit(rows, {});
  backend.collect();
  return emulator.take_counters();
}

bool compare(const Model& model, const std::string& target, int batch, const std::string& mode) {
  const size_t colon = mode.find(':');
  const int window = colon == std::string::npos ? 0 : std::stoi(mode.substr(colon + 1));
  const Policy policy = parse_policy(mode.substr(0, colon), window, "hierarchical");
  const Program program = fuse(model);
  StepShape shape = gpu::decode_shape(program, named_topology(target), batch, kCachedTokens);
  shape.outputs = 0;
  const Traffic modelled = model_traffic(make_plan(program, shape, named_topology(target), policy),
                                         program, kCachedTokens);
  const emu::Counters emulated = emulate(model, target, batch, policy);

  const auto megabytes = [](int64_t bytes) { return static_cast<double>(bytes) / 1e6; };
  const double error = megabytes(modelled.hbm_read_bytes) / megabytes(emulated.hbm_read_bytes) - 1;
  const double hit_rate = static_cast<double>(emulated.l2_hits) /
                          static_cast<double>(emulated.l2_hits + emulated.l2_misses);
  std::printf("%5d %-9s %10.1f %9.1f %9.1f %+6.1f%% %8.1f%% %8.1f%% %8ld %8ld\n", batch,
              mode.c_str(), megabytes(modelled.compulsory_bytes),
              megabytes(emulated.hbm_read_bytes), megabytes(modelled.hbm_read_bytes), 100 * error,
              100 * hit_rate, 100 * modelled.l2_hit_rate(), emulated.l2_write_backs,
              modelled.cross_die_signals);
  std::fflush(stdout);
  return std::abs(error) <= 0.1 && emulated.l2_write_backs == modelled.cross_die_signals;
}

}  // namespace
}  // namespace longwave

int main(int argc, char** argv) try {
  const int batch = argc < 4 ? 0 : std::stoi(argv[3]);
  if (batch < 1 || batch > longwave::kernels::kMaxRows) {
    std::fputs("usage: layer_traffic MODEL TARGET BATCH(1-64) [PLACEMENT[:WINDOW] ...]\n", stderr);
    return 2;
  }
  std::vector<std::string> modes(argv + 4, argv + argc);
  if (modes.empty()) modes = {"auto", "m-tile", "m-split", "flat"};
  const longwave::Model model =
      longwave::load_model(argv[1], R"({"num_hidden_layers": 1, "vocab_size": 64})");
  std::puts(
      "                           HBM reads, MB                   L2 hits        write-backs\n"
      "batch mode      compulsory  emulated  modelled   error  emulated  modelled emulated  "
      "planned");
  bool agrees = true;
  for (const std::string& mode : modes) agrees &= longwave::compare(model, argv[2], batch, mode);
  return agrees ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "layer_traffic: %s\n", error.what());
  return 2;
}
