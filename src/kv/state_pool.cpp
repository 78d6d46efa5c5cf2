#include "kv/state_pool.hpp"

#include <algorithm>
#include <cassert>

namespace longwave::kv {
namespace {

/// A conversation keeps the end of its prompt and the end of its answer.
constexpr int kSparesPerSlot = 2;
/// For one draft, and the earlier states of one long prompt.
constexpr int kMoreSpares = 16;

}  // namespace

StateRoom size_states(const StateDemand& demand, int64_t room_bytes) {
  if (demand.state_bytes == 0) return {demand.slots, 0};
  const int64_t fit = std::max<int64_t>(0, room_bytes) / demand.state_bytes;
  // Half of the room is left to the KV cache and the spares.
  const int64_t slots = demand.may_cut_slots
                            ? std::clamp<int64_t>(fit / demand.per_slot / 2, 1, demand.slots)
                            : demand.slots;
  const int64_t own = slots * demand.per_slot;
  const int64_t wanted = demand.wants_spares ? kSparesPerSlot * slots + kMoreSpares : 0;
  return {static_cast<int>(slots),
          static_cast<int>(own + std::clamp<int64_t>((fit - own) / 3, 0, wanted))};
}

StatePool::StatePool(int states) : entries_(states), free_states_(states) {
  names_.reserve(states);
}

int64_t StatePool::rank_for(Worth worth) const {
  return worth == Worth::kLikely ? clock_ : clock_ - std::ssize(entries_) / 2;
}

std::vector<StatePool::Name>::const_iterator StatePool::place_of(Prefix name) const {
  return std::ranges::lower_bound(names_, name, {}, &Name::first);
}

// Of blank states this takes the lowest, so a lazily committed pool stays small.
int32_t StatePool::take(Worth worth) {
  if (free_states_ == 0) return kNoState;
  const auto least = std::ranges::min_element(
      entries_, {}, [](const Entry& entry) { return entry.holders > 0 ? INT64_MAX : entry.rank; });
  if (least->rank > rank_for(worth)) return kNoState;
  if (least->rank != kBlank) names_.erase(place_of(least->name));
  *least = {};
  const auto state = static_cast<int32_t>(least - entries_.begin());
  hold(state);
  return state;
}

void StatePool::hold(int32_t state) {
  if (entries_[state].holders++ == 0) --free_states_;
}

void StatePool::give_back(int32_t state) {
  assert(entries_[state].holders > 0);
  if (--entries_[state].holders == 0) ++free_states_;
}

void StatePool::publish(int32_t state, Prefix name, Worth worth) {
  if (worth == Worth::kLikely) ++clock_;
  const int32_t twin = find(name);
  if (twin == kNoState) names_.insert(place_of(name), {name, state});
  Entry& entry = entries_[twin == kNoState ? state : twin];
  entry.name = name;
  entry.rank = std::max(entry.rank, rank_for(worth));
}

int32_t StatePool::find(Prefix name) const {
  const auto place = place_of(name);
  return place != names_.end() && place->first == name ? place->second : kNoState;
}

void StatePool::reuse(int32_t state) {
  hold(state);
  entries_[state].rank = ++clock_;
}

void StatePool::demote(Prefix name) {
  if (const int32_t state = find(name); state != kNoState) entries_[state].rank = kBlank + 1;
}

}  // namespace longwave::kv
