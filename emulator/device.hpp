// What lasts from one launch to the next: dies, compute units, caches and the clock.
#pragma once

#include <cstdint>
#include <deque>

#include "emulator/address_space.hpp"
#include "emulator/caches.hpp"
#include "emulator/emulator.hpp"
#include "emulator/targets.hpp"

namespace longwave::emu {

struct ComputeUnit {
  int die;
  int index;  ///< Within its die.
  MemoryPort port;
};

/// It does not own its memory, so that several devices can share one address space.
struct Device {
  Device(const Target& shape, const Options& settings, int number, AddressSpace& space,
         LineVersions& writes)
      : target(shape), options(settings), memory(space), versions(writes) {
    for (int die = 0; die < target.dies; ++die) {
      l2s.emplace_back(target.l2_bytes, number, memory, counters, versions);
      for (int index = 0; index < target.compute_units_per_die; ++index) {
        units.push_back({die, index, MemoryPort(l2s.back(), counters)});
      }
    }
  }
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  /// What the hardware does between kernels.
  void make_coherent() {
    for (ComputeUnit& unit : units) {
      unit.port.land_all();
      unit.port.invalidate_l1();
      unit.port.invalidate_scalar_cache();
    }
    for (L2Cache& l2 : l2s) {
      l2.write_back(/*system=*/true);
      l2.invalidate(/*system=*/true);
    }
  }

  Target target;
  Options options;
  AddressSpace& memory;
  LineVersions& versions;
  Counters counters;
  std::deque<L2Cache> l2s;
  std::deque<ComputeUnit> units;  ///< Die by die.
  uint64_t clock_ticks = 0;
  uint64_t launches = 0;
};

}  // namespace longwave::emu
