#include "schedule/tile_model.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <stdexcept>
#include <string>
#include <utility>

namespace longwave::schedule {
namespace {

constexpr int kMaxAccumulators = 128;  // A thread's. More would crowd out the operands.
constexpr int kMaxTileSide = 1024;
constexpr int kMaxSplit = 8;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// What a tiling takes of a compute unit, whatever the GEMM's size.
struct Footprint {
  int shared_bytes;
  int registers;
  int occupancy;  ///< 0 if it does not fit.
  /// The cycles of one iteration, on each thing that it uses.
  double matrix;
  double shared;
  double loads;
};

Footprint footprint(const Tiling& tiling, const Target& target) {
  const auto& [m, n, k] = tiling.tile;
  const MatrixInstruction& instruction = tiling.instruction;
  const Rates& rates = target.rates;
  const int row_bytes = k * bytes_of(instruction.element);
  const int tile_bytes = (m + n) * row_bytes;
  const int threads = tiling.waves_m * tiling.waves_n * target.wave_threads;

  int buffers = tiling.stages;
  int registers = m * n / threads + static_cast<int>(rates.spare_registers);
  // Each wave reads its rows of both operands. Hopper's reads B again for every 64 rows of A.
  const int b_reads = target.is_hopper() ? m / instruction.m : tiling.waves_m;
  const int read_bytes = (m * tiling.waves_n + n * b_reads) * row_bytes;
  if (!target.is_nvidia()) {
    // Registers stand in for half of the buffers: they hold a tile on its way to shared memory,
    // and with four stages all of the next tile's operands.
    buffers /= 2;
    registers += (tile_bytes + (tiling.stages == 4 ? read_bytes : read_bytes / 4)) / 4 / threads;
  }
  const int most_registers = target.is_nvidia() ? 255 : 512;
  constexpr int kMostThreads = 2048;
  const int occupancy =
      registers > most_registers
          ? 0
          : std::min({target.shared_bytes / (buffers * tile_bytes),
                      target.registers / (registers * threads), kMostThreads / threads});

  const int instructions = m / instruction.m * (n / instruction.n) * (k / instruction.k);
  return {.shared_bytes = buffers * tile_bytes,
          .registers = registers,
          .occupancy = occupancy,
          .matrix = instructions * instruction.cycles / rates.matrix_share,
          .shared = (tile_bytes + read_bytes) / rates.shared_bytes_a_cycle,
          .loads = tile_bytes / rates.load_bytes_a_cycle};
}

/// The share of loads that a die's L2 serves. Its `resident` workgroups go through k together, so
/// each row of A or B that they cover is fetched once for all of them.
double l2_hit_rate(const Gemm& gemm, const Tiling& tiling, const Target& target, double resident) {
  const auto& [m, n, k] = tiling.tile;
  const auto tiles_m = static_cast<double>(ceil_div(gemm.m, m));
  const auto tiles_n = static_cast<double>(ceil_div(gemm.n, n));
  const double together = std::clamp(resident, 1.0, tiles_m * tiles_n);
  const double band = std::min({tiles_m, double{kBandTiles}, together});
  const double across = std::min(together / band, tiles_n);
  double rows_a = std::min(together / across * m, static_cast<double>(gemm.m));
  const double rows_b = across * n;
  // A band's rows of A serve round after round, if they stay beside what streams past.
  const double bytes =
      (rows_a + rows_b) * static_cast<double>(gemm.k) * bytes_of(gemm.element) / tiling.split_k;
  if (bytes <= static_cast<double>(target.l2_bytes)) {
    rows_a *=
        std::max(across / tiles_n, target.dies * together / (tiles_m * tiles_n) / tiling.split_k);
  }
  return std::max(0.0, 1 - (rows_a + rows_b) / (together * (m + n)));
}

Estimate estimate(const Gemm& gemm, const Tiling& tiling, const Footprint& use,
                  const Target& target) {
  const auto& [m, n, k] = tiling.tile;
  const Rates& rates = target.rates;
  const int64_t workgroups = ceil_div(gemm.m, m) * ceil_div(gemm.n, n) * tiling.split_k;
  const auto steps = static_cast<double>(ceil_div(ceil_div(gemm.k, k), tiling.split_k));
  const int64_t on_busiest = ceil_div(workgroups, target.compute_units);
  const int64_t places = int64_t{use.occupancy} * target.compute_units;
  const double hit_rate = l2_hit_rate(
      gemm, tiling, target, static_cast<double>(std::min(workgroups, places)) / target.dies);
  const double miss_bytes_a_cycle =
      rates.miss_share * target.memory_terabytes_a_second * 1000 / target.gigahertz;
  const double miss_cycles =
      (1 - hit_rate) * (m + n) * k * bytes_of(gemm.element) / miss_bytes_a_cycle;
  const int output_bytes = tiling.split_k > 1 ? 4 : 2;
  const double stores = m * n * output_bytes / rates.store_bytes_a_cycle;

  // Alone on its compute unit, a workgroup waits for its loads or for its own work. Neighbours fill
  // those gaps, until something that they share is saturated.
  const double busy = std::max({use.matrix, use.shared, use.loads});
  const double own =
      rates.step_cycles + busy + rates.exposed * (use.matrix + use.shared + use.loads - busy);
  const double wait = (rates.latency_cycles + use.loads) / (tiling.stages / 2.0);
  std::string_view bound;
  const auto round_cycles = [&](int64_t count) {
    const auto neighbours = static_cast<double>(ceil_div(count, target.compute_units));
    const std::array<std::pair<double, std::string_view>, 5> limits{{
        {neighbours * use.matrix, "matrix"},
        {neighbours * use.shared, "shared"},
        {neighbours * use.loads, "loads"},
        {static_cast<double>(count) * miss_cycles, "memory"},
        {wait, "latency"},
    }};
    const auto& [longest, name] =
        *std::ranges::max_element(limits, {}, [](const auto& limit) { return limit.first; });
    if (bound.empty()) bound = name;
    const double step =
        std::max(longest, own) + rates.exposed * std::min(longest, own) / neighbours;
    return rates.latency_cycles + steps * step + stores;
  };

  double cycles = rates.launch_cycles;
  if (const int64_t full = workgroups / places; full > 0) {
    cycles += static_cast<double>(full) * round_cycles(places);
  }
  if (workgroups % places > 0) cycles += round_cycles(workgroups % places);
  if (tiling.split_k > 1) {
    const double parts = static_cast<double>(gemm.m) * static_cast<double>(gemm.n);
    cycles += rates.split_cycles + parts * tiling.split_k * output_bytes / miss_bytes_a_cycle;
  }
  return {.tiling = tiling,
          .microseconds = cycles / target.gigahertz / 1000,
          .shared_bytes = use.shared_bytes,
          .registers = use.registers,
          .occupancy = use.occupancy,
          .workgroups = workgroups,
          .rounds = ceil_div(on_busiest, use.occupancy),
          .l2_hit_rate = hit_rate,
          .bound = bound};
}

template <class Visit>
void for_each_tile(const Gemm& gemm, const Target& target, const Choices& choices,
                   const Visit& visit) {
  for (const Tile& tile : choices.tiles) visit(tile);
  if (!choices.tiles.empty()) return;
  constexpr int kLargest = 256;
  for (int m = target.is_hopper() ? 64 : 16; m <= kLargest; m *= 2) {
    for (int n = 32; n <= kLargest; n *= 2) {
      for (int row_bytes = target.is_hopper() ? 128 : 64; row_bytes <= kLargest; row_bytes *= 2) {
        visit({m, n, row_bytes / bytes_of(gemm.element)});
      }
    }
  }
}

template <class Visit>
void for_each_estimate(const Gemm& gemm, const Target& target, const Choices& choices,
                       const Visit& visit) {
  const auto [least, most] = std::minmax({gemm.m, gemm.n, gemm.k});
  if (least < 1 || most > INT_MAX) {
    throw std::invalid_argument("a GEMM's sizes must be from 1 to 2147483647, not " +
                                std::to_string(least < 1 ? least : most));
  }
  bool found = false;
  for_each_tile(gemm, target, choices, [&](const Tile& tile) {
    std::optional<Tiling> tiling = arrange(tile, gemm.element, target);
    if (!tiling) return;
    const int64_t tiles = ceil_div(gemm.m, tile.m) * ceil_div(gemm.n, tile.n);
    for (const int stages : {2, 4}) {
      tiling->stages = stages;
      const Footprint use = footprint(*tiling, target);
      if (use.occupancy == 0 || (choices.stages != 0 && choices.stages != stages)) continue;
      found = true;
      // Splitting is for idle compute units, and leaves each part enough to fill its pipeline.
      for (int split = std::max(choices.split_k, 1);; split *= 2) {
        tiling->split_k = split;
        visit(estimate(gemm, *tiling, use, target));
        if (choices.split_k != 0 || split == kMaxSplit || tiles * split >= target.compute_units ||
            gemm.k < int64_t{2} * split * stages * tile.k) {
          break;
        }
      }
    }
  });
  if (found) return;
  const std::string type(name_of(gemm.element));
  const bool has_type =
      std::ranges::count(target.instructions, gemm.element, &MatrixInstruction::element) > 0;
  throw std::invalid_argument(
      has_type ? "no candidate tile fits the " + type + " instructions, shared memory and " +
                     "registers of " + std::string(target.name)
               : std::string(target.name) + " has no matrix instruction for " + type);
}

}  // namespace

std::optional<Tiling> arrange(const Tile& tile, Element element, const Target& target) {
  const auto [least, most] = std::minmax({tile.m, tile.n, tile.k});
  if (least < 1 || most > kMaxTileSide) return std::nullopt;
  // Enough waves for each matrix core to have one. A second warpgroup covers the first's stalls.
  const int wanted = std::max(target.is_hopper() ? 2 : 4,
                              tile.m * tile.n / (kMaxAccumulators * target.wave_threads));
  for (const MatrixInstruction& instruction : target.instructions) {
    if (instruction.element != element || tile.k % instruction.k != 0 ||
        tile.m % instruction.m != 0 || tile.n % instruction.n != 0) {
      continue;
    }
    Tiling tiling{tile, instruction};
    // Squarer shares read less of shared memory. Hopper's instruction is cheapest when wide.
    while (tiling.waves_m * tiling.waves_n < wanted) {
      const int m = tile.m / tiling.waves_m;
      const int n = tile.n / tiling.waves_n;
      const bool halves_m = m % (2 * instruction.m) == 0;
      const bool halves_n = n % (2 * instruction.n) == 0 && (!target.is_hopper() || n > 64);
      if (!halves_m && !halves_n) break;
      (halves_m && (m >= n || !halves_n || target.is_hopper()) ? tiling.waves_m : tiling.waves_n) *=
          2;
    }
    return tiling;
  }
  return std::nullopt;
}

std::vector<Estimate> rank_tilings(const Gemm& gemm, const Target& target, const Choices& choices) {
  std::vector<Estimate> ranked;
  for_each_estimate(gemm, target, choices, [&](const Estimate& one) {
    ranked.insert(std::ranges::upper_bound(ranked, one.microseconds, {}, &Estimate::microseconds),
                  one);
  });
  return ranked;
}

Estimate select_tiling(const Gemm& gemm, const Target& target, const Choices& choices) {
  Estimate best;
  best.microseconds = INFINITY;
  for_each_estimate(gemm, target, choices, [&](const Estimate& one) {
    if (one.microseconds < best.microseconds) best = one;
  });
  return best;
}

}  // namespace longwave::schedule
