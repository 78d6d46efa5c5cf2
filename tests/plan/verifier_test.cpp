// Each test plants one fault in a good plan.
#include "plan/verifier.hpp"

#include <gmock/gmock.h>

#include <algorithm>

#include "plan/shapes.hpp"

namespace longwave {
namespace {

class PlantedFault : public testing::Test {
 protected:
  Task& find(TaskKind kind, int layer = 1) {
    return *std::ranges::find_if(
        plan_.tasks, [&](const Task& task) { return task.kind == kind && task.layer == layer; });
  }

  void expect_rejected(const std::string& reason) {
    EXPECT_THAT([&] { verify(plan_, config_); },
                testing::ThrowsMessage<std::logic_error>(testing::HasSubstr(reason)));
  }

 private:
  ModelConfig config_ = qwen3_8b_shape(2);
  Plan plan_ = make_plan(config_, {.rows = 3, .outputs = 2, .splits = 4, .wide = true}, {1, 132});
};

TEST_F(PlantedFault, DroppedWait) {
  find(TaskKind::kDown).wait_counter = kNoCounter;
  expect_rejected("races with");
}

TEST_F(PlantedFault, WaitForAllButOne) {
  --find(TaskKind::kAttend).wait_target;
  expect_rejected("races with");
}

TEST_F(PlantedFault, WaitOnTheLayerBefore) {
  find(TaskKind::kOut).wait_counter = find(TaskKind::kOut, 0).wait_counter;
  expect_rejected("races with");
}

TEST_F(PlantedFault, DroppedSignal) {
  find(TaskKind::kQkv).signal_counter = kNoCounter;
  expect_rejected("deadlock: attention of layer 1");
}

TEST_F(PlantedFault, WaitOnItsOwnResult) {
  Task& task = find(TaskKind::kGateUp);
  task.wait_counter = task.signal_counter;
  task.wait_target = find(TaskKind::kDown).wait_target;
  expect_rejected("deadlock");
}

TEST_F(PlantedFault, TileLeftOut) {
  --find(TaskKind::kGateUp).count;
  expect_rejected("nobody does gate/up of layer 1");
}

TEST_F(PlantedFault, TileDoneTwice) {
  ++find(TaskKind::kHead, 0).count;
  expect_rejected("repeats another task's work");
}

TEST_F(PlantedFault, PartLeftOut) {
  find(TaskKind::kDown).part ^= 1;
  expect_rejected("down of layer 1");
}

TEST_F(PlantedFault, SumBeforeItsParts) {
  find(TaskKind::kSumOut).wait_counter = find(TaskKind::kOut).wait_counter;
  find(TaskKind::kSumOut).wait_target = find(TaskKind::kOut).wait_target;
  expect_rejected("races with out of layer 1");
}

TEST_F(PlantedFault, SharesThatDisagree) {
  ++find(TaskKind::kMerge).count;
  expect_rejected("does not fit its stage");
}

TEST_F(PlantedFault, LayerOutsideTheModel) {
  find(TaskKind::kDown).layer = 2;
  expect_rejected("is no part of this step");
}

TEST_F(PlantedFault, CounterOutsideThePlan) {
  find(TaskKind::kDown).signal_counter = 5000;
  expect_rejected("names counter 5000");
}

}  // namespace
}  // namespace longwave
