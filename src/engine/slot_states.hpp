// Which recurrent state each row starts from and leaves, and which states are saved.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "abi/step.hpp"
#include "kv/state_pool.hpp"

namespace longwave {

/// A state cannot roll back as pages do, so whatever may be wanted again is written to a state of
/// its own: that after a draft token, and that at the end of some pages. No state is ever copied.
///
/// For a model with no recurrent layer, every call does nothing.
class SlotStates {
 public:
  using Prefix = PrefixCache::Prefix;

  /// Where a sequence starts, in pages.
  struct Start {
    int length = 0;    ///< In tokens.
    int reusable = 0;  ///< The most that it could take from the cache.
    int found = 0;     ///< Of those, what the KV cache has,
    int cached = 0;    ///< and where it resumes.
    Prefix through_found = PrefixCache::kEmptyPrefix;
    Prefix through_cached = PrefixCache::kEmptyPrefix;
  };

  SlotStates(int states, int slots);

  [[nodiscard]] bool recurrent() const { return !slots_.empty(); }
  [[nodiscard]] bool can_resume(Prefix prefix) const;
  /// Whether it must wait: for a free state, or for a later one that another is about to save.
  [[nodiscard]] bool must_wait(const Start& start) const;
  void admit(int slot, const Start& start);

  /// Sets the states of a slot's next rows. With `saves`, some are kept for the prefix cache.
  void route(std::span<Row> rows, bool saves);
  /// Once the step is queued, the states that it reads may change hands.
  void end_step();

  /// Returns how many of `count` draft tokens can have a state.
  int reserve_draft(int slot, int count);
  /// These follow the rows just routed, and are no more than were reserved.
  void route_draft(int slot, std::span<Row> rows);
  /// The next of the draft tokens stands, and the slot now holds `length` positions.
  void accept_draft_token(int slot, int length, bool saves);
  /// The others are wrong.
  void drop_draft(int slot);

  /// The slot's first `pages` pages have this name.
  void publish(int slot, int pages, Prefix name);
  void release(int slot);

 private:
  using Worth = kv::StatePool::Worth;

  /// A state that waits for its page's name.
  struct Saved {
    int pages;
    int32_t state;
  };

  /// It holds each state that it names once, but for `latest` when that is `own`.
  struct Slot {
    Start start;
    int32_t own = kNoState;      ///< The one that it may overwrite.
    int32_t latest = kNoState;   ///< After its last queued row.
    int32_t resumed = kNoState;  ///< Until it reaches the end of its cached pages.
    std::vector<Saved> saved;
    std::vector<int32_t> drafted;
    int published = 0;
    Prefix answer = PrefixCache::kEmptyPrefix;  ///< The last saved past its prompt.
  };

  [[nodiscard]] static bool is_saved(const Start& start, int length);
  [[nodiscard]] static Worth worth_of(const Start& start, int pages);
  /// The slot goes on from `state`, and takes over a hold on it unless it is its own.
  void move_to(Slot& slot, int32_t state);
  void save(Slot& slot, int length, int32_t state);

  kv::StatePool pool_;
  std::vector<Slot> slots_;
  std::vector<int32_t> left_;  ///< Held until the step that may read them is queued.
};

}  // namespace longwave
