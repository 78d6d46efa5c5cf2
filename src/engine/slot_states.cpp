#include "engine/slot_states.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "engine/drafts/drafter.hpp"

namespace longwave {
namespace {

/// A chat's next turn may spell this many of the prompt's last tokens otherwise, as templates do
/// that open a thought for the answer and leave it out of the history.
constexpr int kTemplateTail = 16;

}  // namespace

SlotStates::SlotStates(int states, int slots) : pool_(states), slots_(states > 0 ? slots : 0) {
  for (Slot& slot : slots_) {
    slot.saved.reserve(states);
    slot.drafted.reserve(kMaxDraftTokens);
  }
  left_.reserve(states + 2 * slots_.size());
}

bool SlotStates::can_resume(Prefix prefix) const {
  return !recurrent() || pool_.find(prefix) != kNoState;
}

bool SlotStates::must_wait(const Start& start) const {
  if (!recurrent()) return false;
  const bool takes_idle = start.cached > 0 && pool_.idle(pool_.find(start.through_cached));
  if (pool_.free_states() < (takes_idle ? 2 : 1)) return true;
  return start.found > start.cached && std::ranges::any_of(slots_, [&](const Slot& other) {
           return other.own != kNoState && other.start.through_found == start.through_found &&
                  other.published < start.found;
         });
}

void SlotStates::admit(int slot, const Start& start) {
  if (!recurrent()) return;
  Slot& own = slots_[slot];
  own.start = start;
  own.published = start.cached;
  own.answer = PrefixCache::kEmptyPrefix;
  if (start.cached > 0) pool_.reuse(own.resumed = pool_.find(start.through_cached));
  own.latest = own.own = pool_.take(Worth::kLikely);
}

// A prompt is saved where it leaves what others have read, at its end, and at doubling distances
// before that. So a request that shares all but its last d pages reads at most 2d of them again.
bool SlotStates::is_saved(const Start& start, int length) {
  const int pages = length / kPageTokens;
  if (length % kPageTokens != 0 || pages <= start.cached) return false;
  if (pages > start.reusable) return pages >= start.length / kPageTokens;
  const auto distance = static_cast<unsigned>(start.reusable - pages);
  return pages == start.found || distance == 0 || std::has_single_bit(distance);
}

SlotStates::Worth SlotStates::worth_of(const Start& start, int pages) {
  const int before_tail = (start.length - kTemplateTail) / kPageTokens;
  return pages == start.found || pages >= std::min(start.reusable, before_tail) ? Worth::kLikely
                                                                                : Worth::kPerhaps;
}

void SlotStates::move_to(Slot& slot, int32_t state) {
  if (slot.latest != slot.own) left_.push_back(slot.latest);
  slot.latest = state;
}

void SlotStates::save(Slot& slot, int length, int32_t state) {
  slot.saved.push_back({length / kPageTokens, state});
  pool_.hold(state);
  move_to(slot, state);
}

void SlotStates::route(std::span<Row> rows, bool saves) {
  if (!recurrent() || rows.empty()) return;
  Slot& slot = slots_[rows[0].slot];
  // On a compressed cache it has read its first pages again by now.
  if (slot.resumed != kNoState && rows[0].position >= slot.start.cached * kPageTokens)
    move_to(slot, std::exchange(slot.resumed, kNoState));
  rows[0].from_state = slot.latest;
  for (Row& row : rows) {
    const int length = row.position + 1;
    row.to_state = saves && is_saved(slot.start, length)
                       ? pool_.take(worth_of(slot.start, length / kPageTokens))
                       : kNoState;
    if (row.to_state != kNoState) save(slot, length, row.to_state);
  }
  if (rows.back().to_state == kNoState) move_to(slot, rows.back().to_state = slot.own);
  // It has read through all that was cached.
  if (slot.resumed != kNoState && rows.back().position >= slot.start.cached * kPageTokens)
    left_.push_back(std::exchange(slot.resumed, kNoState));
}

void SlotStates::end_step() {
  for (const int32_t state : left_) pool_.give_back(state);
  left_.clear();
}

int SlotStates::reserve_draft(int slot, int count) {
  if (!recurrent()) return count;
  std::vector<int32_t>& drafted = slots_[slot].drafted;
  while (std::ssize(drafted) < count) {
    const int32_t state = pool_.take(Worth::kPerhaps);
    if (state == kNoState) break;
    drafted.push_back(state);
  }
  return static_cast<int>(drafted.size());
}

void SlotStates::route_draft(int slot, std::span<Row> rows) {
  if (!recurrent()) return;
  std::vector<int32_t>& drafted = slots_[slot].drafted;
  for (; drafted.size() > rows.size(); drafted.pop_back()) pool_.give_back(drafted.back());
  for (size_t i = 0; i < rows.size(); ++i) rows[i].to_state = drafted[i];
}

void SlotStates::accept_draft_token(int slot, int length, bool saves) {
  if (!recurrent()) return;
  Slot& own = slots_[slot];
  const int32_t state = own.drafted.front();
  own.drafted.erase(own.drafted.begin());
  if (saves && is_saved(own.start, length)) {
    save(own, length, state);
  } else {
    move_to(own, state);
    pool_.give_back(std::exchange(own.own, state));
  }
  end_step();
}

void SlotStates::drop_draft(int slot) { route_draft(slot, {}); }

// Of an answer, only the latest state is likely to be wanted.
void SlotStates::publish(int slot, int pages, Prefix name) {
  if (!recurrent()) return;
  Slot& own = slots_[slot];
  own.published = pages;
  if (own.saved.empty() || own.saved.front().pages != pages) return;
  if (pages > own.start.reusable) pool_.demote(std::exchange(own.answer, name));
  pool_.publish(own.saved.front().state, name, worth_of(own.start, pages));
  pool_.give_back(own.saved.front().state);
  own.saved.erase(own.saved.begin());
}

void SlotStates::release(int slot) {
  if (!recurrent()) return;
  drop_draft(slot);
  Slot& own = slots_[slot];
  for (const Saved& saved : own.saved) pool_.give_back(saved.state);
  own.saved.clear();
  if (own.latest != own.own) pool_.give_back(own.latest);
  if (own.resumed != kNoState) pool_.give_back(own.resumed);
  pool_.give_back(own.own);
  own.own = own.latest = own.resumed = kNoState;
}

}  // namespace longwave
