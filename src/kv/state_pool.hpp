// Which recurrent states are in use, and which are saved for the prefix cache. A state holds every
// recurrent layer of one sequence at one position. The states themselves belong to the back end.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "kv/prefix_cache.hpp"

namespace longwave::kv {

struct StateDemand {
  int64_t state_bytes = 0;
  int slots = 0;
  bool may_cut_slots = false;
  int per_slot = 1;
  bool wants_spares = true;  ///< For the prefix cache and for draft tokens.
};

struct StateRoom {
  int slots = 0;
  int states = 0;
};

/// The slots' own states, which may be more than `room_bytes` holds unless the slots may be cut,
/// and as many spares as fit in a third of what those leave.
StateRoom size_states(const StateDemand& demand, int64_t room_bytes);

/// A saved state is found by the prefix that led to it. After construction it allocates nothing.
class StatePool {
 public:
  using Prefix = PrefixCache::Prefix;

  /// A state that is only perhaps worth having displaces none that was saved or used of late.
  enum class Worth : uint8_t { kPerhaps, kLikely };

  explicit StatePool(int states);

  /// Those that nobody holds, whether or not they can still be found.
  [[nodiscard]] int free_states() const { return free_states_; }
  [[nodiscard]] bool idle(int32_t state) const { return entries_[state].holders == 0; }

  /// A state to write, held once: a blank one, or else the least wanted. kNoState if there is none.
  int32_t take(Worth worth);
  void hold(int32_t state);
  void give_back(int32_t state);

  /// Makes a state from take() findable, unless another has that name. Nobody may write it again.
  void publish(int32_t state, Prefix name, Worth worth);
  /// kNoState if there is none.
  [[nodiscard]] int32_t find(Prefix name) const;
  /// Holds a state that was found, which makes it the last to be forgotten.
  void reuse(int32_t state);
  /// Makes it the first to be forgotten, if it is there.
  void demote(Prefix name);

 private:
  static constexpr int64_t kBlank = INT64_MIN;

  struct Entry {
    int holders = 0;
    int64_t rank = kBlank;  ///< The lowest is taken first.
    Prefix name = PrefixCache::kEmptyPrefix;
  };
  using Name = std::pair<Prefix, int32_t>;

  [[nodiscard]] int64_t rank_for(Worth worth) const;
  [[nodiscard]] std::vector<Name>::const_iterator place_of(Prefix name) const;

  std::vector<Entry> entries_;
  std::vector<Name> names_;  ///< Sorted.
  int free_states_;
  int64_t clock_ = 0;  ///< Counts the uses and the likely saves.
};

}  // namespace longwave::kv
