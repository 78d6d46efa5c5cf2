#include "plan/plan.hpp"

#include <gmock/gmock.h>

#include <random>
#include <set>

#include <bit>
#include "abi/draw.hpp"
#include "plan/shapes.hpp"
#include "plan/verifier.hpp"

namespace longwave {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Planner, PassesTheVerifierForRandomModelsAndMachines) {
  std::mt19937 random(1);
  const auto pick = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  for (int trial = 0; trial < 1000; ++trial) {
    constexpr std::array kTypes{"qwen3", "gemma2", "olmo3"};
    std::string fields =
        R"(, "sliding_window": 100, "model_type": ")" + std::string(kTypes[pick(0, 2)]) + '"';
    const int kv_heads = pick(1, 8);
    for (const auto& [name, value] : {std::pair{"hidden_size", pick(1, 6000)},
                                      {"intermediate_size", pick(1, 20000)},
                                      {"num_key_value_heads", kv_heads},
                                      {"num_attention_heads", kv_heads * pick(1, 12)},
                                      {"head_dim", 64 * pick(1, 2)},
                                      {"vocab_size", pick(1, 200000)}}) {
      fields += ", \"" + std::string(name) + "\": " + std::to_string(value);
    }
    const Program whole = qwen3_8b_shape(pick(1, 4), fields);
    const Program program = trial % 5 == 0 ? head_of(whole) : whole;
    const int rows = pick(1, 64);
    const StepShape shape{
        rows,           pick(0, rows),  1 << pick(0, 4), pick(0, 1) == 1, pick(0, 1) == 1,
        trial % 2 == 0, 1 << pick(0, 2)};
    Topology topology = Topology::even(1 << pick(0, 3), pick(1, 40), 4 << 20);
    if (trial % 3 == 0) topology.die_workers.resize(pick(1, kMaxDies));
    for (int& workers : topology.die_workers) workers = trial % 3 == 0 ? pick(1, 40) : workers;
    Policy policy{static_cast<Placement>(pick(0, 4)), 0, static_cast<Sync>(pick(0, 1))};
    if (policy.placement == Placement::kMTile) policy.window = pick(0, 5);
    const Plan plan = make_plan(program, shape, topology, policy);
    EXPECT_EQ(plan.workers(), topology.workers());
    EXPECT_NO_THROW(verify(plan, program));
  }
}

TEST(Planner, GivesEqualSharesToNoMoreWorkersThanHelp) {
  const Program program = qwen3_8b_shape();
  const Plan plan = make_plan(program, {}, named_topology("h100"));
  int gate_up_tasks = 0;
  for (const Task& task : plan.tasks) {
    if (name_of(task, program) != "gate/up") continue;
    ++gate_up_tasks;
    EXPECT_EQ(task.count, 12);
  }
  EXPECT_EQ(gate_up_tasks, 36 * 128);
}

TEST(Planner, KeepsTheNextGemmOffTheWorkersThatAttend) {
  const Program program = qwen3_8b_shape(3, R"(, "hidden_size": 1024)");
  const Plan plan = make_plan(program, {.splits = 2}, named_topology("h100"));
  for (int worker = 0; worker < plan.workers(); ++worker) {
    std::set<int> attends;
    for (const Task& task : plan.tasks_of(worker)) {
      if (task.kind == TaskKind::kAttend) attends.insert(task.instance);
      EXPECT_FALSE(name_of(task, program) == "out" && attends.contains(task.instance)) << worker;
    }
  }
}

TEST(Planner, GivesACompressedCachesAppendsToIdleWorkers) {
  const auto shares = [](int rows, int splits) {
    const StepShape shape{.rows = rows, .splits = splits, .quantised = true};
    const Plan plan = make_plan(qwen3_8b_shape(1), shape, named_topology("h100"));
    const int all = std::ranges::find(plan.tasks, TaskKind::kAttend, &Task::kind)->count;
    return std::pair{all, appending_shares(rows, 8, all)};
  };
  EXPECT_EQ(shares(1, 16), std::pair(129, 1));
  EXPECT_EQ(shares(8, 2), std::pair(132, 8));
  // The others have two items each.
  EXPECT_EQ(shares(2, 16), std::pair(130, 2));
}

TEST(Planner, KeepsIdleWorkersAppendsAwayFromAttention) {
  const StepShape shape{.rows = 2, .splits = 2, .quantised = true};
  const Plan plan = make_plan(qwen3_8b_shape(2), shape, named_topology("h100"));
  int appends = 0;
  for (int worker = 0; worker < plan.workers(); ++worker) {
    for (const Task& task : plan.tasks_of(worker)) {
      if (task.kind != TaskKind::kAttend) continue;
      const bool idle = task.first >= 2 * 2 * 8;
      EXPECT_EQ(idle, worker >= plan.workers() / 2) << worker;
      appends += idle ? 1 : 0;
    }
  }
  EXPECT_EQ(appends, 2 * 2);
}

TEST(Planner, RefusesAMatrixThatTasksCannotName) {
  const Program program = qwen3_8b_shape(1, R"(, "vocab_size": 2000000)");
  EXPECT_THAT([&] { make_plan(program, {}, named_topology("h100")); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("too large to plan")));
}

TEST(SplitRule, CoversEveryPageOfTheWindowOnceWithNoEmptySplit) {
  for (const SplitRule rule : {SplitRule{1, 16}, SplitRule{6, 16}, SplitRule{4, 1}}) {
    for (const int window : {2, 65, 1000, kNoWindow}) {
      for (int position = 0; position < 20000; position += 31) {
        const int splits = rule.splits(position, window);
        const auto first_page = [&](int split) {
          return SplitRule::first_page(position, window, split,
                                       std::countr_zero(static_cast<unsigned>(splits)));
        };
        ASSERT_LE(splits, rule.max_splits);
        const int first_seen = std::max(0, position + 1 - window) / kPageTokens;
        ASSERT_THAT(first_page(0), testing::AnyOf(first_seen, std::max(0, first_seen - 1)));
        ASSERT_EQ(first_page(splits), position / kPageTokens + 1);
        for (int split = 0; split < splits; ++split)
          ASSERT_LT(first_page(split), first_page(split + 1));
      }
    }
  }
}

TEST(Draw, IsUniformOverTokensAndOverPositions) {
  constexpr int kBins = 64;
  constexpr int kDraws = 64000;
  for (const bool over_tokens : {true, false}) {
    std::vector<int> counts(kBins);
    for (int i = 0; i < kDraws; ++i) {
      const float u = over_tokens ? Draw(7, 3).uniform(i) : Draw(7, i).uniform(3);
      ASSERT_TRUE(u > 0 && u < 1);
      ++counts[static_cast<size_t>(u * kBins)];
    }
    double chi_square = 0;
    for (const int count : counts) chi_square += (count - 1000.0) * (count - 1000.0) / 1000;
    EXPECT_LT(chi_square, 103.4);  // 63 degrees of freedom, p = 0.001
  }
}

}  // namespace
}  // namespace longwave
