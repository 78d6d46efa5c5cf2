// Placement and signalling on several dies, as the traffic model sees them.
#include <gmock/gmock.h>

#include "plan/plan.hpp"
#include "plan/shapes.hpp"
#include "plan/traffic.hpp"

namespace longwave {
namespace {

using enum Placement;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int kCachedTokens = 576;

StepShape decode(int rows) { return {rows, rows, rows > 8 ? 1 : 2, false, rows > 8}; }

Traffic traffic_of(int rows, const Policy& policy, int layers = 36, int cached = kCachedTokens) {
  const Program program = qwen3_8b_shape(layers);
  return model_traffic(make_plan(program, decode(rows), named_topology("mi350x"), policy), program,
                       cached);
}

double excess(const Traffic& traffic) {
  return static_cast<double>(traffic.hbm_read_bytes) /
         static_cast<double>(traffic.compulsory_bytes);
}

TEST(Placement, AutoReadsLittleMoreThanItMustAndSignalsFourTimesADieAndLayer) {
  for (int rows = 1; rows <= 64; ++rows) {
    const Traffic traffic = traffic_of(rows, {});
    EXPECT_GE(excess(traffic), 1.0) << rows;
    EXPECT_LE(excess(traffic), 1.10) << rows;
    EXPECT_EQ(traffic.cross_die_signals, 8 * (4 * 36 + 2)) << rows;
  }
}

TEST(Placement, EachWeightIsFetchedOnceForEachDieOrWindowThatReadsIt) {
  const auto fetches = [](const Policy& policy) { return excess(traffic_of(64, policy, 2, 0)); };
  EXPECT_NEAR(fetches({kMTile}), 1, 0.15);
  EXPECT_NEAR(fetches({kMTile, 2}), 2, 0.15);
  EXPECT_NEAR(fetches({kMTile, 1}), 4, 0.15);
  EXPECT_NEAR(fetches({kMSplit}), 4, 0.15);
  EXPECT_NEAR(fetches({kFlat}), 4, 0.15);
}

TEST(Placement, FlatSyncWritesBackOnceForEachWorkerAndOperator) {
  const Traffic flat = traffic_of(1, {kAuto, 0, Sync::kFlat});
  EXPECT_EQ(flat.cross_die_signals, flat.tasks - 1);  // Nobody waits for the sample.
}

TEST(Placement, AutoCutsTheRowsOnlyWhereWorkersWouldIdleOnSeveralDies) {
  const Program small = qwen3_8b_shape(
      1, R"(, "hidden_size": 512, "intermediate_size": 512, "num_attention_heads": 8)");
  EXPECT_EQ(make_plan(small, decode(64), named_topology("mi300x")).placement, kMTile);
  EXPECT_EQ(make_plan(small, decode(64), named_topology("h100")).placement, kTall);
  EXPECT_EQ(make_plan(qwen3_8b_shape(1), decode(64), named_topology("mi300x")).placement, kTall);
}

TEST(Placement, UnevenDiesGetWeightsInProportion) {
  const Program program = qwen3_8b_shape(1);
  const Plan plan = make_plan(program, {}, {.die_workers = {10, 30, 8}});
  std::vector<int> tiles(3);
  for (int worker = 0; worker < plan.workers(); ++worker) {
    for (const Task& task : plan.tasks_of(worker)) {
      if (name_of(task, program) == "gate/up") tiles[plan.topology.die_of(worker)] += task.count;
    }
  }
  EXPECT_THAT(tiles, testing::ElementsAre(320, 960, 256));
}

TEST(Placement, BadNamesAreRefused) {
  const auto refused = [](const char* text) {
    return ThrowsMessage<std::invalid_argument>(HasSubstr(text));
  };
  EXPECT_THAT([] { named_topology("gfx1100"); }, refused("'gfx1100' is RDNA"));
  EXPECT_THAT([] { named_topology("v100"); }, refused("'v100' is unknown; use one of h100,"));
  EXPECT_THAT([] { parse_policy("mtile", 0, "flat"); }, refused("placement 'mtile' is unknown"));
  EXPECT_THAT([] { parse_policy("flat", 0, "none"); }, refused("sync 'none' is unknown"));
  EXPECT_THAT([] { parse_policy("flat", 2, "flat"); }, refused("a window needs placement m-tile"));
  EXPECT_THAT([] { parse_policy("m-tile", -1, "flat"); }, refused("window is -1"));
}

}  // namespace
}  // namespace longwave
