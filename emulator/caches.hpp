// The caches, which hold real copies and are not coherent. Each is as late as the memory model
// allows, so a missing wait, write-back or invalidation reads stale data.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "emulator/address_space.hpp"
#include "emulator/emulator.hpp"

namespace longwave::emu {

inline constexpr uint64_t kLineBytes = 128;
using LineData = std::array<std::byte, kLineBytes>;
using ByteMask = __uint128_t;

inline uint64_t line_of(uint64_t address) { return address & ~(kLineBytes - 1); }

/// Counts the writes to each line, so that a spinning wave can sleep. Lines may share a count.
class LineVersions {
 public:
  void bump(uint64_t line) { ++counts_[slot(line)]; }
  [[nodiscard]] uint32_t of(uint64_t line) const { return counts_[slot(line)]; }

 private:
  static size_t slot(uint64_t line) { return line / kLineBytes % kSlots; }

  static constexpr size_t kSlots = 1 << 16;
  std::vector<uint32_t> counts_ = std::vector<uint32_t>(kSlots);
};

/// One die's write-back cache: 16 ways, least recently used out first. Lines of memory that devices
/// share are written back, and invalidated, only at the system's scope.
class L2Cache {
 public:
  L2Cache(int bytes, int device, const AddressSpace& memory, Counters& counters,
          LineVersions& versions);

  /// The result lasts until the next call.
  const LineData& read(uint64_t line);
  void write(uint64_t line, const LineData& data, ByteMask mask);

  /// Memory as it is, under this die's own unwritten bytes.
  const LineData& read_coherent(uint64_t line);
  void write_through(uint64_t line, const LineData& data, ByteMask mask);

  void write_back(bool system);
  /// A line that memory still agrees with stays, since hardware drops only those that were written.
  void invalidate(bool system) {
    ++epoch_;
    if (system) system_epoch_ = epoch_;
  }

 private:
  static constexpr size_t kWays = 16;
  static constexpr size_t kAbsent = ~size_t{0};

  struct State {
    ByteMask dirty = 0;
    uint64_t filled_in = 0;  ///< The epoch in which the clean bytes were fetched; 0 if never.
    bool listed = false;
  };

  [[nodiscard]] size_t first_way(uint64_t line) const;
  [[nodiscard]] size_t find(uint64_t line) const;
  size_t claim(uint64_t line);
  void clean(size_t way);
  void write_memory(uint64_t line, const LineData& data, ByteMask mask);

  std::vector<uint64_t> lines_;
  std::vector<uint64_t> last_use_;
  std::vector<State> states_;
  std::vector<LineData> data_;
  std::vector<size_t> dirty_ways_;
  LineData fetched_{};
  uint64_t uses_ = 0;
  uint64_t epoch_ = 1;
  uint64_t system_epoch_ = 1;
  int device_;
  const AddressSpace& memory_;
  Counters& counters_;
  LineVersions& versions_;
};

/// A direct-mapped cache in front of an L2: a compute unit's L1, or its scalar cache.
class NearCache {
 public:
  explicit NearCache(size_t bytes) : entries_(bytes / kLineBytes) {}

  LineData* find(uint64_t line) {
    Entry& entry = entry_for(line);
    return entry.line == line && entry.epoch == epoch_ ? &entry.data : nullptr;
  }
  const LineData& fill(uint64_t line, const LineData& data) {
    return (entry_for(line) = {line, epoch_, data}).data;
  }
  void invalidate() { ++epoch_; }

 private:
  struct Entry {
    uint64_t line = 0;
    uint64_t epoch = 0;
    LineData data{};
  };

  Entry& entry_for(uint64_t line) {
    return entries_[(line / kLineBytes ^ line >> 15) & (entries_.size() - 1)];
  }

  std::vector<Entry> entries_;
  uint64_t epoch_ = 1;
};

/// A compute unit's way to memory. Its stores stay on the way, seen by it alone, until landed.
class MemoryPort {
 public:
  MemoryPort(L2Cache& l2, Counters& counters) : l2_(l2), counters_(counters) {}

  /// `coherent` is an access at the device's scope or wider.
  const LineData& read(uint64_t line, bool coherent);
  const LineData& read_scalar(uint64_t line);
  void write(uint64_t line, const LineData& data, ByteMask mask, bool coherent);

  void land(uint64_t line);
  void land_all();

  void invalidate_l1() { l1_.invalidate(); }
  void invalidate_scalar_cache() { scalar_.invalidate(); }
  L2Cache& l2() { return l2_; }

 private:
  struct Store {
    LineData data{};
    ByteMask mask = 0;
    ByteMask coherent_mask = 0;
  };

  NearCache l1_{size_t{32} * 1024};
  NearCache scalar_{size_t{16} * 1024};
  std::unordered_map<uint64_t, Store> stores_;
  L2Cache& l2_;
  Counters& counters_;
};

}  // namespace longwave::emu
