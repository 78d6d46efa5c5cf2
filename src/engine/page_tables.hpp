// Which pages each slot has in each KV group, on the host and, through the back end, on the device.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "devices/backend.hpp"
#include "engine/slot_states.hpp"
#include "kv/prefix_cache.hpp"

namespace longwave {

/// In a group with a window, a slot has only the pages that its next step can read or write. A
/// recurrent model resumes only where a state was saved.
class PageTables {
 public:
  /// Unless it `slides`, a slot keeps all its pages in every group.
  PageTables(Backend& backend, int slots, int max_seq_length, bool slides = true);

  [[nodiscard]] int slots() const { return static_cast<int>(slots_.size()); }
  [[nodiscard]] SlotStates& states() { return states_; }
  /// In the group that has the fewest.
  [[nodiscard]] int64_t free_pages() const;
  /// In the first group.
  [[nodiscard]] int64_t held_pages() const {
    return backend_.info().pages() - groups_[0].cache.free_pages();
  }
  /// Where a slot's pages end.
  [[nodiscard]] int64_t pages(int slot) const;
  /// How many of a slot's pages are, or were, in the prefix cache.
  [[nodiscard]] int published_pages(int slot) const { return slots_[slot].published; }

  /// What a free slot would start with, and what free_pages() would be then, or less than 0.
  struct Offer {
    int cached_pages;
    int64_t spare_pages;
    int found_pages;  ///< With those after the last saved state, which it must write again.
  };
  /// For a sequence of `length`, which may take the tokens in `reusable` from the cache.
  Offer offer(std::span<const int32_t> reusable, int length, uint64_t salt = 0);
  /// Takes up the offer just made. Needs a free slot, which it returns, and the pages.
  int accept(int length);

  /// Readies a slot for a step whose first row is at `position`, of a sequence of `length`. Returns
  /// false, and takes no page, if there are too few.
  bool grow(int slot, int position, int length);
  /// Lets others find the whole pages of `written`, which queued steps have put in the slot.
  void publish(int slot, std::span<const int32_t> written);
  void release(int slot);

 private:
  /// Pages are found in every group's cache by the prefixes that the first one names.
  struct Group {
    PrefixCache cache;
    int window;
    int64_t reach;  ///< The most pages from the first that a slot keeps to its last.
  };

  struct Table {
    std::vector<int32_t> pages;  ///< kNoPage for those behind the window.
    int passed = 0;              ///< The slot has none before this.
  };

  struct Slot {
    std::vector<Table> tables;  ///< By group; they are empty if the slot is free.
    int cached = 0;             ///< The pages that it started with.
    int published = 0;
    PrefixCache::Prefix prefix = PrefixCache::kEmptyPrefix;  ///< Through the published pages.
  };

  static int64_t end_page(const Group& group, const Slot& slot, int position, int length);
  /// Fills offered_'s tables with what the caches have, and returns how many pages a slot can start
  /// with.
  int find_cached(std::span<const int32_t> reusable, PrefixCache::Prefix root);
  /// Whether a slot that starts from cached pages needs the one at `index`.
  [[nodiscard]] bool needs(const Group& group, int index) const;
  static void give_back(Group& group, Table& table, int end);

  Backend& backend_;
  std::vector<Group> groups_;
  std::vector<Slot> slots_;
  Slot offered_;
  SlotStates states_;
  SlotStates::Start start_;  ///< Of the offer.
};

}  // namespace longwave
