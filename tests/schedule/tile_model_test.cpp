#include "schedule/tile_model.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <stdexcept>

namespace longwave::schedule {
namespace {

TEST(TileModel, EveryTilingFitsItsTargetAndTheFirstIsChosen) {
  std::mt19937 random(0);
  const auto size = [&] { return static_cast<int64_t>(1 + random() % (1 << random() % 17)); };
  for (const char* name : {"mi210", "mi300a", "mi300x", "mi355x", "h100", "a100", "l40s", "rtx4090",
                           "rtx5090", "b200"}) {
    const Target& target = find_target(name);
    for (int trial = 0; trial < 50; ++trial) {
      const Element element = target.instructions[random() % target.instructions.size()].element;
      const Gemm gemm{size(), size(), size(), element};
      const std::vector<Estimate> ranked = rank_tilings(gemm, target);
      ASSERT_TRUE(std::ranges::is_sorted(ranked, {}, &Estimate::microseconds));
      ASSERT_EQ(select_tiling(gemm, target).tiling.tile, ranked.front().tiling.tile);
      for (const Estimate& each : ranked) {
        const Tiling& tiling = each.tiling;
        ASSERT_EQ(tiling.instruction.element, element);
        ASSERT_EQ(tiling.tile.m % (tiling.waves_m * tiling.instruction.m), 0);
        ASSERT_EQ(tiling.tile.n % (tiling.waves_n * tiling.instruction.n), 0);
        ASSERT_LE(each.shared_bytes * each.occupancy, target.shared_bytes);
        ASSERT_GE(each.rounds * each.occupancy * target.compute_units, each.workgroups);
        ASSERT_TRUE(each.microseconds > 0 && each.l2_hit_rate >= 0 && each.l2_hit_rate < 1);
      }
    }
  }
}

TEST(TileModel, FollowsTheShape) {
  for (const char* name : {"mi300x", "h100", "a100"}) {
    const auto choose = [&](const Gemm& gemm) {
      return select_tiling(gemm, find_target(name)).tiling;
    };
    const Tiling large = choose({8192, 8192, 8192});
    EXPECT_GE(large.tile.m * large.tile.n, 128 * 128) << name;
    EXPECT_EQ(large.split_k, 1) << name;
    EXPECT_LE(choose({16, 8192, 8192}).tile.m, 64) << name;
    EXPECT_GT(choose({16, 256, 16384}).split_k, 1) << name;
  }
}

TEST(TileModel, RefusesWhatNoKernelCouldDo) {
  const Tile too_large{256, 256, 256};
  const Target& target = find_target("mi210");
  EXPECT_THROW(select_tiling({0, 1, 1}, target), std::invalid_argument);
  EXPECT_THROW(select_tiling({1, 1, 1, Element::kFp8}, target), std::invalid_argument);
  EXPECT_THROW(select_tiling({1, 1, 1}, target, {.tiles = {&too_large, 1}}), std::invalid_argument);
}

}  // namespace
}  // namespace longwave::schedule
