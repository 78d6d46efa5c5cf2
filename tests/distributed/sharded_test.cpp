#include <numeric>

#include "devices/cpu/cpu.hpp"
#include "devices/gpu/backend.hpp"
#include "devices/small_model.hpp"
#include "distributed/on_ranks.hpp"
#include "distributed/ranks/communicators.hpp"
#include "distributed/ranks/parallel.hpp"
#include "graph/shard.hpp"

namespace longwave::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int kVocab = 333;  // The last of four ranks gets padding alone.
constexpr int kSlots = 18;

/// Every bias, two KV heads, and sizes that fit no tile.
Model awkward_model() {
  return load_model("synthetic:llama-3.2-1b",
                    R"({"num_hidden_layers": 2, "hidden_size": 136, "intermediate_size": 107,
                        "num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": 333,
                        "attention_bias": true, "mlp_bias": true})");
}

BackendOptions small_options() {
  BackendOptions options;
  options.max_rows = 64;
  options.slots = kSlots;
  options.max_seq_length = kPageTokens;
  options.wanted_pages = options.needed_pages = kSlots;
  return options;
}

/// The logits of each kind of step: a prompt, a narrow one, two with more rows, and a last row
/// whose token is the one that each rank drew for itself.
std::vector<std::vector<float>> logits_of_steps(Backend& backend) {
  constexpr int kPrompt = 21;
  for (int slot = 0; slot < kSlots; ++slot) backend.map_pages(0, slot, 0, std::array{slot});
  std::vector<std::vector<float>> logits;
  const auto step = [&](const std::vector<Row>& rows, int first_output) {
    std::vector<Output> outputs(rows.size() - first_output);
    for (Output& output : outputs) output.row = first_output++;
    backend.submit(rows, outputs);
    const int32_t token = backend.collect()[0];
    backend.read_logits(logits.emplace_back(outputs.size() * kVocab));
    EXPECT_EQ(logits.back()[token], std::ranges::max(std::span(logits.back()).first(kVocab)));
  };
  std::vector<Row> rows(kPrompt);
  for (int i = 0; i < kPrompt; ++i) rows[i] = {.token = 7 * i, .slot = 0, .position = i};
  step(rows, kPrompt - 2);
  step({{5, 0, kPrompt}, {6, 0, kPrompt + 1}, {332, 0, kPrompt + 2}}, 1);
  int position = kPrompt + 3;
  for (const int count : {11, kSlots}) {
    rows = {{9, 0, position++}};
    for (int slot = 1; slot < count; ++slot) rows.push_back({.token = 11 * slot, .slot = slot});
    step(rows, 0);
  }
  step({{kLastSampled, 0, position}}, 0);
  return logits;
}

class Sharded : public OnRanks {
 protected:
  std::unique_ptr<Backend> whole(const Model& model,
                                 const BackendOptions& options = small_options()) {
    if (on_cpu()) return cpu::make_backend(model, options);
    return std::make_unique<gpu::GpuBackend>(open(1)[0], model, options);
  }

  std::unique_ptr<Backend> divided(const Model& model, int ranks, const Links& links = {},
                                   BackendOptions options = small_options()) {
    if (on_cpu()) options.workers = 2;
    return parallel::make_backend(open(ranks), links, model, options);
  }

  static void expect_close(const std::vector<std::vector<float>>& actual,
                           const std::vector<std::vector<float>>& expected, int ranks) {
    double worst = 0;
    for (size_t step = 0; step < expected.size(); ++step) {
      const double error = relative_error(actual[step], expected[step]);
      EXPECT_LE(error, kSmallModelError) << ranks << " ranks, step " << step;
      worst = std::max(worst, error);
    }
    std::printf("%d ranks: the logits differ by %.4f of their size\n", ranks, worst);
  }
};
LONGWAVE_ON_RANKS(Sharded, "cpu", "cuda", "hip", "gfx942");

TEST_P(Sharded, MatchesOneRankWithEitherAlgorithm) {
  const Model model = awkward_model();
  const auto expected = logits_of_steps(*whole(model));
  expect_close(logits_of_steps(*divided(model, 2)), expected, 2);
  const auto by_one_shot = logits_of_steps(*divided(model, 4, {.bytes_per_second = 1e15}));
  expect_close(by_one_shot, expected, 4);
  EXPECT_TRUE(logits_of_steps(*divided(model, 4, {.bytes_per_second = 1e3})) == by_one_shot);
  expect_close(logits_of_steps(*divided(model, 8, {.bytes_per_second = 1e3})), expected, 8);
}

TEST_P(Sharded, MatchesOneRankOnACompressedCache) {
  const Model model = awkward_model();
  BackendOptions options = small_options();
  options.kv.layers.assign(model.layers, {kv::Type::kQ8, kv::Type::kQ8});
  const auto expected = logits_of_steps(*whole(model, options));
  expect_close(logits_of_steps(*divided(model, 4, {}, options)), expected, 4);
}

TEST_P(Sharded, MatchesTransformers) {
  if (on_emulator()) GTEST_SKIP() << "the emulator would take minutes";
  for (const auto& [name, ranks] : {std::pair{"qwen3", 2},
                                    {"qwen3", 4},
                                    {"llama3", 2},
                                    {"qwen2", 7},
                                    {"mistral", 5},
                                    {"smollm2", 6}}) {
    const Reference reference = load_reference(name);
    Rig rig(divided(load_model(checkpoint_path(name)), ranks, {}, rig_options()));
    for (const int rows : {0, 8}) {
      EXPECT_LE(rms_error(rig.logits(reference.tokens, reference.vocab(), rows), reference.logits),
                reference.tolerance())
          << name << " on " << ranks << " ranks";
    }
  }
}

// With one rank, there is nothing for a library to do.
class IdleCommunicator final : public collective::Communicator {
 public:
  void sum_bf16(void* /*values*/, int64_t /*count*/) override {}
  void gather(void* /*shares*/, int64_t /*shard_bytes*/) override {}
};

TEST_P(Sharded, RunsInPiecesAroundALibrary) {
  const Model model = awkward_model();
  const auto expected = logits_of_steps(*whole(model));
  const Graph share = shard(model, 0, 1);
  const Program program = fuse(share);
  parallel::Group group(open(1), {.shard = &program});
  if (on_cpu() || on_emulator()) {
    group.peers(0).use_communicator(std::make_unique<IdleCommunicator>());
  } else {
    const parallel::Nccl nccl(GetParam() == "hip");
    group.peers(0).use_communicator(
        nccl.make_communicator(*group.driver(0), nccl.make_id(), 0, 1, std::chrono::seconds(1)));
  }
  expect_close(logits_of_steps(*parallel::load_shard(group, 0, share, small_options())), expected,
               1);
  if (on_cpu() || on_emulator()) return;
  const auto outstay = [] { std::this_thread::sleep_for(std::chrono::seconds(2)); };
  EXPECT_THAT([&] { group.peers(0).communicator()->within_deadline(outstay); },
              ThrowsMessage<std::runtime_error>(HasSubstr("gave up")));
}

TEST_P(Sharded, EndsAStepWhoseOtherRankStalls) {
  const Graph share = shard(awkward_model(), 0, 2);
  const Program program = fuse(share);
  parallel::Group group(open(2), {.deadline_ns = 50'000'000, .shard = &program});
  const auto backend = parallel::load_shard(group, 0, share, small_options());
  const auto step = [&](int rank) {
    if (rank == 1) return group.peers(1).together([] {});
    backend->submit(std::array{Row{}}, std::array{Output{}});
    backend->collect();
  };
  EXPECT_THAT([&] { group.run(step); },
              ThrowsMessage<std::runtime_error>(HasSubstr("rank 0 gave up on rank 1")));
}

TEST(Ranks, ThatFailEndTheOthersWithTheirCause) {
  parallel::Group group(parallel::Drivers(3), {});
  const auto job = [&](int rank) {
    if (rank == 2) throw std::invalid_argument("the cause");
    group.peers(rank).together([] { ADD_FAILURE(); });
  };
  EXPECT_THAT([&] { group.run(job); }, ThrowsMessage<std::invalid_argument>("the cause"));
  EXPECT_THROW(group.run([](int /*rank*/) { ADD_FAILURE(); }), std::invalid_argument);
}

TEST(Ranks, SurveyTheKeysOfTheWholeModel) {
  const Model model = awkward_model();
  const auto survey = [](const std::unique_ptr<Backend>& backend) {
    return backend->survey_keys([&] {
      backend->map_pages(0, 0, 0, std::array{0});
      backend->submit(std::array{Row{3, 0, 0}, Row{4, 0, 1}}, {});
    });
  };
  const auto keys =
      survey(parallel::make_backend(parallel::Drivers(4), {}, model, small_options()));
  EXPECT_LE(relative_error(keys, survey(cpu::make_backend(model, small_options()))),
            kSmallModelError);

  std::vector<float> means(256);  // two layers of two heads
  std::iota(means.begin(), means.end(), 0);
  const std::vector<float> own = parallel::shard_of_means(means, model, 2, 4);
  EXPECT_THAT((std::array{own.front(), own[64], own.back()}), testing::ElementsAre(64, 192, 255));
}

TEST(Shards, EachHoldTheirPartOfTheWeights) {
  Model model = load_model("synthetic:llama-3.1-70b");
  Graph share = shard(model, 7, 8);
  const LayerWeights layer = layer_of(share, 0);
  EXPECT_EQ(8 * layer.query.weight.bytes(), layer_of(model, 0).query.weight.bytes());
  EXPECT_EQ(8 * layer.value.weight.bytes(), layer_of(model, 0).value.weight.bytes());
  EXPECT_EQ(8 * layer.down.weight.bytes(), layer_of(model, 0).down.weight.bytes());
  EXPECT_EQ(head_weight(share).rows, 128256 - 7 * 16064);
}

TEST(Shards, AreRefusedWithTheCountsThatWork) {
  const auto refusal = [](const std::string& name, int ranks, const char* counts) {
    EXPECT_THAT([&] { shard(load_model(name), 0, ranks); },
                ThrowsMessage<std::invalid_argument>(testing::EndsWith(counts)));
  };
  refusal("synthetic:qwen3-8b", 3, "must be 1, 2, 4 or 8");
  refusal("synthetic:qwen3-8b", 16, "must be 1, 2, 4 or 8");
  refusal(checkpoint_path("smollm2"), 3, "must be 1, 2 or 6");
  refusal(checkpoint_path("qwen2"), 0, "must be 1 or 7");
}

}  // namespace
}  // namespace longwave::test
