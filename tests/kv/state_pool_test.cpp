#include "kv/state_pool.hpp"

#include <gtest/gtest.h>

namespace longwave::kv {
namespace {

using enum StatePool::Worth;

int32_t save(StatePool& pool, StatePool::Prefix name, StatePool::Worth worth = kLikely) {
  const int32_t state = pool.take(worth);
  if (state == kNoState) return state;
  pool.publish(state, name, worth);
  pool.give_back(state);
  return state;
}

TEST(StatePool, ForgetsTheLongestUnusedAndNeverAHeldOne) {
  StatePool pool(3);
  const int32_t first = save(pool, 1);
  const int32_t second = save(pool, 2);
  const int32_t third = save(pool, 3);
  pool.reuse(first);
  pool.give_back(first);
  pool.hold(second);
  EXPECT_EQ(pool.take(kLikely), third);
  EXPECT_EQ(pool.find(3), kNoState);
  EXPECT_EQ(pool.take(kLikely), first);
  EXPECT_EQ(pool.take(kLikely), kNoState);
  EXPECT_EQ(pool.find(2), second);
}

TEST(StatePool, DoubtfulStatesSpareTheRecentOnes) {
  StatePool pool(4);
  for (int name = 1; name <= 4; ++name) save(pool, name);
  for (int name = 10; name < 30; ++name) EXPECT_NE(save(pool, name, kPerhaps), kNoState);
  EXPECT_NE(pool.find(3), kNoState);
  EXPECT_NE(pool.find(4), kNoState);
  pool.demote(4);
  save(pool, 5);
  EXPECT_EQ(pool.find(4), kNoState);
}

TEST(StatePool, KeepsOneOfTwins) {
  StatePool pool(2);
  const int32_t first = save(pool, 1);
  const int32_t twin = save(pool, 1);
  EXPECT_EQ(pool.find(1), first);
  EXPECT_EQ(pool.take(kPerhaps), twin);
}

TEST(StateRoom, GivesSlotsTheirsBeforeAnySpare) {
  const auto room = [](bool may_cut, int64_t states_that_fit) {
    const StateRoom sized = size_states({.state_bytes = 10, .slots = 8, .may_cut_slots = may_cut},
                                        10 * states_that_fit);
    return std::pair(sized.slots, sized.states);
  };
  EXPECT_EQ(room(true, 1000), std::pair(8, 40));
  EXPECT_EQ(room(true, 12), std::pair(6, 8));
  EXPECT_EQ(room(true, 1), std::pair(1, 1));
  EXPECT_EQ(room(false, 12), std::pair(8, 9));
  EXPECT_EQ(room(false, 3), std::pair(8, 8));
}

}  // namespace
}  // namespace longwave::kv
