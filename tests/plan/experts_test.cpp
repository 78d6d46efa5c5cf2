// Plans for mixtures of experts, and faults planted in them.
#include <gmock/gmock.h>

#include <algorithm>

#include "graph/shard.hpp"
#include "models/model.hpp"
#include "plan/traffic.hpp"
#include "plan/verifier.hpp"

namespace longwave {
namespace {

Model mixture() { return load_model("synthetic:qwen3-30b-a3b", R"({"num_hidden_layers": 2})"); }

StepShape shape_of(int rows) { return {.rows = rows, .outputs = 0, .wide = rows > 8}; }

class PlantedExpertFault : public testing::Test {
 protected:
  /// The first that waits, in the second layer.
  Task& find(std::string_view name) {
    return *std::ranges::find_if(plan_.tasks, [&](const Task& task) {
      return name_of(task, program_) == name && task.instance == 1 &&
             task.wait_counter != kNoCounter;
    });
  }

  /// Every task of one stage waits for what those of another do.
  void start_with(std::string_view name, std::string_view earlier) {
    const Task model = find(earlier);
    for (Task& task : plan_.tasks) {
      if (name_of(task, program_) != name || task.instance != 1) continue;
      task.wait_counter = model.wait_counter;
      task.wait_target = model.wait_target;
    }
  }

  void expect_rejected(const std::string& reason) {
    EXPECT_THAT([&] { verify(plan_, program_); },
                testing::ThrowsMessage<std::logic_error>(testing::HasSubstr(reason)));
  }

 private:
  Program program_ = fuse(mixture());
  Plan plan_ = make_plan(program_, shape_of(40), named_topology("h100"));
};

// Both read the same input, so only the router's logits order them.
TEST_F(PlantedExpertFault, ExpertsBeforeTheirRouter) {
  start_with("experts' gate/up", "router");
  expect_rejected("races with router of layer 1");
}

TEST_F(PlantedExpertFault, DownBeforeGateAndUp) {
  start_with("experts' down", "experts' gate/up");
  expect_rejected("races with experts' gate/up of layer 1");
}

TEST_F(PlantedExpertFault, TileLeftOut) {
  --find("experts' sum").count;
  expect_rejected("nobody does experts' sum of layer 1");
}

TEST_F(PlantedExpertFault, ShareDoneTwice) {
  ++find("experts' down").first;
  expect_rejected("nobody does experts' down of layer 1");
}

TEST_F(PlantedExpertFault, SumBeforeDown) {
  start_with("experts' sum", "experts' down");
  expect_rejected("races with experts' down of layer 1");
}

TEST_F(PlantedExpertFault, DownWhereNoRoutesAre) {
  std::swap(find("experts' gate/up"), find("experts' down"));
  expect_rejected("is on a worker that has no routes");
}

TEST_F(PlantedExpertFault, OnlySomeOfTheRows) {
  find("experts' gate/up").row_tile = 0;
  expect_rejected("is no part of this step");
}

TEST(ExpertPlans, ReadTheChosenExpertsOnce) {
  const Program program = fuse(mixture());
  const auto traffic = [&](int rows) {
    return model_traffic(make_plan(program, shape_of(rows), named_topology("mi300x")), program,
                         576);
  };
  // Two layers of attention's matrices, a router, eight experts and the cache, in bf16.
  EXPECT_EQ(traffic(1).compulsory_bytes,
            int64_t{2} * 2 * (2048 * (5120 + 4096 + 128 + 8 * 3 * 768) + 576 * 1024));
  EXPECT_NEAR(expected_experts({.experts = 128, .top_k = 8}, 8), 51.6, 0.05);
  for (int rows = 1; rows <= 64; ++rows) {
    const Traffic step = traffic(rows);
    EXPECT_LE(step.hbm_read_bytes, step.compulsory_bytes * 110 / 100) << rows;
    EXPECT_LE(step.busiest_die, 1.15) << rows;
  }
}

TEST(ExpertPlans, AreProvedInEveryPlacementAndForAShard) {
  using enum Placement;
  for (const Program& program : {fuse(mixture()), fuse(shard(mixture(), 1, 4))}) {
    for (const Placement placement : {kTall, kMTile, kMSplit, kFlat})
      EXPECT_NO_THROW(make_plan(program, shape_of(40), named_topology("mi300x"), {placement}));
  }
}

}  // namespace
}  // namespace longwave
