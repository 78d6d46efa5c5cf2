// Plans for recurrent layers, and faults planted in them.
#include <gmock/gmock.h>

#include <algorithm>

#include "graph/shard.hpp"
#include "models/model.hpp"
#include "plan/traffic.hpp"
#include "plan/verifier.hpp"

namespace longwave {
namespace {

Model hybrid_model() { return load_model("synthetic:qwen3.5-9b", R"({"num_hidden_layers": 4})"); }

class PlantedRecurrentFault : public testing::Test {
 protected:
  [[nodiscard]] bool is(const Task& task, std::string_view name) const {
    return name_of(task, program_) == name && program_.stage_of(task)->layer == 1;
  }

  Task& find(std::string_view name) {
    return *std::ranges::find_if(plan_.tasks, [&](const Task& task) { return is(task, name); });
  }

  /// Every task of one stage waits for what those of another do.
  void start_with(std::string_view name, std::string_view earlier) {
    const Task model = find(earlier);
    for (Task& task : plan_.tasks) {
      if (!is(task, name)) continue;
      task.wait_counter = model.wait_counter;
      task.wait_target = model.wait_target;
    }
  }

  void expect_rejected(const std::string& reason) {
    EXPECT_THAT([&] { verify(plan_, program_); },
                testing::ThrowsMessage<std::logic_error>(testing::HasSubstr(reason)));
  }

 private:
  Program program_ = fuse(hybrid_model());
  Plan plan_ = make_plan(program_, {.rows = 3, .outputs = 0}, named_topology("h100"));
};

TEST_F(PlantedRecurrentFault, BeforeItsProjection) {
  start_with("recurrence", "QKV/gate");
  expect_rejected("races with QKV/gate of layer 1");
}

TEST_F(PlantedRecurrentFault, ItsResultReadTooSoon) {
  start_with("out", "recurrence");
  expect_rejected("races with recurrence of layer 1");
}

TEST_F(PlantedRecurrentFault, AShareDoneTwice) {
  find("recurrence").first ^= 1;
  expect_rejected("recurrence of layer 1, share");
}

TEST(RecurrentPlans, PassForEveryCardAndPlacement) {
  using enum Placement;
  for (const Program& program : {fuse(hybrid_model()), fuse(shard(hybrid_model(), 1, 2))}) {
    for (const char* card : {"h100", "mi355x", "mi300x"}) {
      for (const Placement placement : {kAuto, kMTile, kMSplit, kFlat}) {
        for (const int rows : {1, 40}) {
          const StepShape shape{.rows = rows, .outputs = rows, .splits = 4, .wide = rows > 16};
          EXPECT_NO_THROW(make_plan(program, shape, named_topology(card), {placement})) << card;
        }
      }
    }
  }
}

TEST(RecurrentPlans, ReadAndWriteEachRowsStateOnce) {
  const Program program = fuse(hybrid_model());
  const auto bytes = [&](int rows) {
    const Plan plan = make_plan(program, {.rows = rows, .outputs = 0}, named_topology("h100"));
    return model_traffic(plan, program, 0).compulsory_bytes;
  };
  const int64_t head_floats = 128 * 128 + 3 * 3 * 128;
  EXPECT_EQ(bytes(2) - bytes(1), 2 * 3 * 32 * 4 * head_floats);
}

}  // namespace
}  // namespace longwave
