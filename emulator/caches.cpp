#include "emulator/caches.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace longwave::emu {
namespace {

constexpr ByteMask kWholeLine = ~ByteMask{0};

void merge(std::byte* target, const LineData& source, ByteMask mask) {
  if (mask == kWholeLine) {
    std::memcpy(target, source.data(), kLineBytes);
    return;
  }
  for (int half = 0; half < 2; ++half) {
    for (auto bits = static_cast<uint64_t>(mask >> (64 * half)); bits != 0; bits &= bits - 1) {
      const int at = 64 * half + std::countr_zero(bits);
      target[at] = source[at];
    }
  }
}

int count_bytes(ByteMask mask) {
  return std::popcount(static_cast<uint64_t>(mask)) +
         std::popcount(static_cast<uint64_t>(mask >> 64));
}

}  // namespace

L2Cache::L2Cache(int bytes, int device, const AddressSpace& memory, Counters& counters,
                 LineVersions& versions)
    : lines_(bytes / kLineBytes),
      last_use_(lines_.size()),
      states_(lines_.size()),
      data_(lines_.size()),
      device_(device),
      memory_(memory),
      counters_(counters),
      versions_(versions) {}

size_t L2Cache::first_way(uint64_t line) const {
  // Hashed, so that the rows of a matrix do not all fall in one set.
  const uint64_t index = line / kLineBytes;
  return ((index + ((index >> 11) * 0x9e3779b97f4a7c15 >> 40)) * kWays) & (lines_.size() - 1);
}

size_t L2Cache::find(uint64_t line) const {
  const size_t first = first_way(line);
  for (size_t way = first; way < first + kWays; ++way) {
    if (lines_[way] == line) return way;
  }
  return kAbsent;
}

size_t L2Cache::claim(uint64_t line) {
  size_t way = find(line);
  if (way == kAbsent) {
    const uint64_t* set = &last_use_[first_way(line)];
    way = std::min_element(set, set + kWays) - last_use_.data();
    clean(way);
    lines_[way] = line;
    states_[way].filled_in = 0;
  }
  last_use_[way] = ++uses_;
  return way;
}

void L2Cache::clean(size_t way) {
  ByteMask& dirty = states_[way].dirty;
  if (dirty == 0) return;
  write_memory(lines_[way], data_[way], dirty);
  dirty = 0;
}

void L2Cache::write_memory(uint64_t line, const LineData& data, ByteMask mask) {
  merge(host_pointer(line), data, mask);
  const int home = memory_.home_of(line);
  const bool own = home == AddressSpace::kUnshared || home == device_;
  (own ? counters_.hbm_write_bytes : counters_.link_bytes[home]) += count_bytes(mask);
  versions_.bump(line);
}

const LineData& L2Cache::read(uint64_t line) {
  const size_t way = claim(line);
  State& state = states_[way];
  bool hit = state.filled_in == epoch_ || state.dirty == kWholeLine ||
             (state.filled_in >= system_epoch_ && memory_.is_shared(line));
  if (!hit) {
    std::memcpy(fetched_.data(), host_pointer(line), kLineBytes);
    merge(fetched_.data(), data_[way], state.dirty);
    hit = state.filled_in != 0 && fetched_ == data_[way];
    data_[way] = fetched_;
    state.filled_in = epoch_;
  }
  ++(hit ? counters_.l2_hits : counters_.l2_misses);
  if (!hit) counters_.hbm_read_bytes += kLineBytes;
  return data_[way];
}

void L2Cache::write(uint64_t line, const LineData& data, ByteMask mask) {
  const size_t way = claim(line);
  State& state = states_[way];
  merge(data_[way].data(), data, mask);
  state.dirty |= mask;
  if (state.dirty == kWholeLine) state.filled_in = epoch_;
  if (!state.listed) dirty_ways_.push_back(way);
  state.listed = true;
  versions_.bump(line);
}

const LineData& L2Cache::read_coherent(uint64_t line) {
  std::memcpy(fetched_.data(), host_pointer(line), kLineBytes);
  if (const size_t way = find(line); way != kAbsent) {
    merge(fetched_.data(), data_[way], states_[way].dirty);
  }
  return fetched_;
}

void L2Cache::write_through(uint64_t line, const LineData& data, ByteMask mask) {
  if (const size_t way = find(line); way != kAbsent) {
    merge(data_[way].data(), data, mask);
    states_[way].dirty &= ~mask;
  }
  write_memory(line, data, mask);
}

void L2Cache::write_back(bool system) {
  std::erase_if(dirty_ways_, [&](size_t way) {
    if (!system && memory_.is_shared(lines_[way])) return false;
    clean(way);
    states_[way].listed = false;
    return true;
  });
}

const LineData& MemoryPort::read(uint64_t line, bool coherent) {
  land(line);
  if (coherent) return l2_.read_coherent(line);
  if (const LineData* cached = l1_.find(line)) {
    ++counters_.l1_hits;
    return *cached;
  }
  return l1_.fill(line, l2_.read(line));
}

const LineData& MemoryPort::read_scalar(uint64_t line) {
  const LineData* cached = scalar_.find(line);
  return cached != nullptr ? *cached : scalar_.fill(line, l2_.read(line));
}

void MemoryPort::write(uint64_t line, const LineData& data, ByteMask mask, bool coherent) {
  Store& store = stores_[line];
  merge(store.data.data(), data, mask);
  store.mask |= mask;
  if (coherent) store.coherent_mask |= mask;
}

void MemoryPort::land(uint64_t line) {
  if (stores_.empty()) return;
  const auto found = stores_.find(line);
  if (found == stores_.end()) return;
  const auto& [data, mask, coherent_mask] = found->second;
  if (LineData* cached = l1_.find(line)) merge(cached->data(), data, mask);
  if (mask != coherent_mask) l2_.write(line, data, mask & ~coherent_mask);
  if (coherent_mask != 0) l2_.write_through(line, data, coherent_mask);
  stores_.erase(found);
}

void MemoryPort::land_all() {
  while (!stores_.empty()) land(stores_.begin()->first);
}

}  // namespace longwave::emu
