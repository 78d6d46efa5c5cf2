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

  Plan& plan() { return plan_; }

  void replan(const char* target, Placement placement) {
    plan_ = make_plan(config_, {.rows = 40, .outputs = 2, .splits = 4, .wide = true},
                      named_topology(target), {placement});
  }

 private:
  void SetUp() override { replan("h100", Placement::kAuto); }

  ModelConfig config_ = qwen3_8b_shape(2);
  Plan plan_;
};

class PlantedDieFault : public PlantedFault {
 protected:
  /// Of the tasks that add to the same counter as `task`.
  void set_quota(const Task task, int quota) {
    for (Task& other : plan().tasks) {
      if (other.signal_counter == task.signal_counter) other.die_quota = quota;
    }
  }

  Task& find_last(TaskKind kind) {
    return *std::find_if(plan().tasks.rbegin(), plan().tasks.rend(),
                         [&](const Task& task) { return task.kind == kind && task.layer == 1; });
  }

 private:
  void SetUp() override { replan("mi350x", Placement::kTall); }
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

TEST_F(PlantedDieFault, WriteBackBeforeTheLastArrival) {
  set_quota(find(TaskKind::kGateUp), find(TaskKind::kGateUp).die_quota - 1);
  expect_rejected("races with gate/up of layer 1");
}

TEST_F(PlantedDieFault, QuotaNeverReached) {
  set_quota(find(TaskKind::kGateUp), find(TaskKind::kGateUp).die_quota + 1);
  expect_rejected("deadlock: down of layer 1");
}

TEST_F(PlantedDieFault, QuotasThatDisagree) {
  --find_last(TaskKind::kGateUp).die_quota;
  expect_rejected("disagrees with another task on its die's quota");
}

TEST_F(PlantedDieFault, DeviceSignalWithNoWriteBack) {
  for (Task& task : plan().tasks) {
    if (task.kind != TaskKind::kGateUp) continue;
    task.signal_counter = device_counter(task.signal_counter);
    task.die_quota = kStaysOnDie;
  }
  expect_rejected("from outside die 0, which adds to it with no write-back");
}

TEST_F(PlantedDieFault, WaitOnAnotherDiesCounter) {
  find_last(TaskKind::kAttend).wait_counter = find(TaskKind::kAttend).wait_counter;
  expect_rejected("from outside die 0");
}

TEST_F(PlantedDieFault, WorkerOnAnotherDieThanPlanned) {
  --plan().topology.die_workers[0];
  ++plan().topology.die_workers[1];
  expect_rejected("from outside die");
}

TEST_F(PlantedDieFault, HeadAttendedAwayFromItsProjection) {
  std::swap(find(TaskKind::kAttend).first, find_last(TaskKind::kAttend).first);
  expect_rejected("races with QKV of layer 1");
}

TEST_F(PlantedDieFault, TileSummedAwayFromItsParts) {
  std::swap(find(TaskKind::kSumDown).first, find_last(TaskKind::kSumDown).first);
  expect_rejected("races with down of layer 1");
}

TEST_F(PlantedDieFault, RowTileLeftOut) {
  replan("mi350x", Placement::kMTile);
  find(TaskKind::kGateUp).row_tile = 2;
  expect_rejected("nobody does gate/up of layer 1, row tile 0");
}

TEST_F(PlantedDieFault, RowTileOfATaskThatTakesAllRows) {
  find(TaskKind::kSumOut).row_tile = 0;
  expect_rejected("is no part of this step");
}

}  // namespace
}  // namespace longwave
