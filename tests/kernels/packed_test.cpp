// Packed weights: that they hold every bit, and that the kernels' results do not change.
#include <gmock/gmock.h>

#include <cstdlib>
#include <numeric>
#include <random>
#include <tuple>

#include "checkpoint/float16.hpp"
#include "kernels/step_rig.hpp"
#include "support/gpus.hpp"

namespace longwave::test {
namespace {

using wave::kBlockCols;
using wave::kBlockRows;
using Bits = std::vector<uint16_t>;

constexpr int kBlockValues = kBlockRows * kBlockCols;

class Packing : public GpuTest<std::string> {
 protected:
  /// Packs `layers` of `cols` columns, and expects the device, and the host's reading of each
  /// packed one, to give back every bit.
  PackingReport round_trip(const Bits& values, int layers, int cols) {
    const auto driver = open();
    const int64_t layer_values = std::ssize(values) / layers;
    gpu::MatrixStack stack(static_cast<int>(layer_values / cols), cols, layers,
                           WeightFormat::kPacked);
    gpu::Uploader uploader(*driver, stack.values() * 2, {});
    stack.upload(*driver, uploader, [&](int64_t row, std::span<uint16_t> target) {
      std::copy_n(&values[row * cols], cols, target.begin());
    });
    PackingReport report;
    stack.add_to(report);

    std::vector<wave::Chunk> copy(report.bytes / sizeof(wave::Chunk));
    const auto* start = reinterpret_cast<const wave::Chunk*>(stack.view().blocks);
    if (!copy.empty()) driver->download(copy.data(), start, report.bytes);
    const auto on_host = [&]<class T>(const T* pointer) {
      return reinterpret_cast<const T*>(copy.data() +
                                        (reinterpret_cast<const wave::Chunk*>(pointer) - start));
    };
    const gpu::Allocation scratch = driver->allocate(layer_values * 2);
    for (int layer = 0; layer < layers; ++layer) {
      const Bits expected(values.begin() + layer * layer_values,
                          values.begin() + (layer + 1) * layer_values);
      Bits actual(layer_values);
      driver->download(
          actual.data(),
          stack.plain_instance(*driver, layer, static_cast<wave::Bf16*>(scratch.get())),
          layer_values * 2);
      EXPECT_TRUE(actual == expected) << "layer " << layer;
      if (stack.view().format(layer) != WeightFormat::kPacked) continue;
      const wave::PackedMatrix packed = stack.packed_instance(layer);
      for (int i = 0; i < layer_values; i += 2) {
        const uint32_t pair = wave::packed_pair({on_host(packed.blocks), on_host(packed.spills)},
                                                cols / kBlockCols, i / cols, i % cols);
        actual[i] = pair & 0xFFFF;
        actual[i + 1] = pair >> 16;
      }
      EXPECT_TRUE(actual == expected) << "layer " << layer << ", pair by pair";
    }
    return report;
  }
};

TEST_P(Packing, KeepsEveryPatternThatTheCodesReach) {
  // One block wide, so each block has 1,024 patterns in a row.
  Bits patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  const PackingReport report = round_trip(patterns, 1, kBlockCols);
  EXPECT_EQ(report.packed_matrices, 1);
  EXPECT_EQ(report.outliers, 0);
  EXPECT_EQ(report.bytes, 64 * sizeof(wave::PackedBlock));
}

TEST_P(Packing, KeepsEveryPatternInBlocksThatSpill) {
  constexpr int kSpilled = 64;
  constexpr int kBlocks = 64 * kSpilled;  // the fewest that still pack
  Bits values(size_t{kBlocks} * kBlockValues, float_to_bf16(1));
  const std::span patterns = std::span(values).last(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  std::ranges::shuffle(patterns, std::mt19937(1));
  const PackingReport report = round_trip(values, 1, kBlockCols);
  EXPECT_EQ(report.bytes, kBlocks * sizeof(wave::PackedBlock) + kSpilled * sizeof(wave::Spill));
}

TEST_P(Packing, KeepsAnOutlierAtEveryPlaceWithEveryHighByte) {
  // Beside a NaN, each of the 240 high bytes with a lower exponent is an outlier.
  constexpr int kBlocks = 2 * kBlockValues / (1 + wave::PackedBlock::kOutliers) + 2;
  std::vector<int> places(kBlockValues);
  std::iota(places.begin(), places.end(), 0);
  std::ranges::shuffle(places, std::mt19937(1));
  Bits values(size_t{kBlocks} * kBlockValues, 0xFFFF);
  int outliers = 0;
  for (int block = 0; block < kBlocks; ++block) {
    for (int i = 0; i <= block % wave::PackedBlock::kOutliers; ++i, ++outliers) {
      values[block * kBlockValues + places[outliers % kBlockValues]] =
          outliers / 120 % 2 << 15 | outliers % 120 << 8 | outliers % 256;
    }
  }
  ASSERT_GE(outliers, kBlockValues);
  const PackingReport report = round_trip(values, 1, kBlockCols);
  EXPECT_EQ(report.outliers, outliers);
  EXPECT_EQ(report.bytes, kBlocks * sizeof(wave::PackedBlock));
}

TEST_P(Packing, LeavesLayersPlainThatPackBadlyOrLiePastTheLast) {
  constexpr int kLayers = kernels::StackedMatrices::kPackable + 2;
  constexpr int kCols = 3 * kBlockCols;
  constexpr int kLayerValues = kBlockRows * kCols;
  Bits values(size_t{kLayers} * kLayerValues);
  std::mt19937 random(1);
  for (uint16_t& value : values) value = (random() & 0x83FF) | 0x3C00;
  for (const int layer : {0, 5, 63, 64, 100}) {
    std::fill_n(values.begin() + int64_t{layer} * kLayerValues + kBlockCols, 5, 0);
  }
  const PackingReport report = round_trip(values, kLayers, kCols);
  EXPECT_EQ(report.matrices, kLayers);
  EXPECT_EQ(report.packed_matrices, kLayers - 5 - 2);
}

// Of the folder in LONGWAVE_TEST_MODEL, or else of a tiny one.
TEST_P(Packing, KeepsEveryBitOfACheckpoint) {
  const char* named = std::getenv("LONGWAVE_TEST_MODEL");  // NOLINT(concurrency-mt-unsafe)
  const Model model = load_model(named != nullptr ? named : LONGWAVE_TEST_DATA "/llama3");
  const auto driver = open();
  const Program program = fuse(gpu::with_kernel_heads(model));
  gpu::Weights plain(program, 0, WeightFormat::kBf16);
  gpu::Weights packed(program, 0, WeightFormat::kPacked);
  plain.upload(*driver, {});
  packed.upload(*driver, {});
  EXPECT_GT(packed.packing().packed_matrices, 0);
  for (const Stage& stage : program.stages) {
    if (stage.kind != TaskKind::kGemm) continue;
    const size_t values = plain.stack(stage.op).instance_values();
    const gpu::Allocation scratch = driver->allocate(values * 2);
    const auto bits_of = [&](const gpu::Weights& weights) {
      Bits bits(values);
      auto* place = static_cast<wave::Bf16*>(scratch.get());
      driver->download(bits.data(),
                       weights.stack(stage.op).plain_instance(*driver, stage.instance, place),
                       values * 2);
      return bits;
    };
    EXPECT_TRUE(bits_of(packed) == bits_of(plain)) << program.ops[stage.op].name << stage.layer;
  }
}

INSTANTIATE_TEST_SUITE_P(Gpus, Packing, testing::Values("cuda", "hip", "gfx90a", "gfx950"),
                         [](const auto& test) { return test.param; });

class PackedStep : public GpuTest<std::tuple<std::string, Case>> {};

/// Makes `tensor` a view of `values`, with the first `zeros` of them cleared.
void plant_zeros(Tensor& tensor, Bits& values, int zeros) {
  values.resize(tensor.elements());
  read_bf16(tensor, 0, values);
  std::fill_n(values.begin(), zeros, 0);
  tensor.dtype = DType::kBf16;
  tensor.data = reinterpret_cast<const std::byte*>(values.data());
}

TEST_P(PackedStep, GivesThePlainWeightsLogits) {
  const Case& c = std::get<Case>(GetParam());
  Model model = make_model(c);
  // The first layer's gate and up pack badly. The second's, and the head, have a block that spills,
  // and the head is the embedding too.
  std::array<Bits, 3> planted;
  plant_zeros(layer_of(model, 0).up.weight, planted[0], 0);
  for (int row = 0; row < c.mlp; row += 8)
    std::fill_n(&planted[0][size_t{1} * row * c.hidden], c.hidden, 0);
  plant_zeros(layer_of(model, 1).up.weight, planted[1], 9);
  embedding_weight(model).recipe.stddev = 0.1F;
  plant_zeros(embedding_weight(model), planted[2], 0);
  std::fill_n(&planted[2][size_t{1} * random_tokens(c)[1] * c.hidden], 9, 0);
  head_weight(model) = embedding_weight(model);

  BackendOptions options;
  options.weights = WeightFormat::kBf16;
  const auto plain = make_backend(model, c, open(), options);
  options.weights = WeightFormat::kPacked;
  const auto packed = make_backend(model, c, open(), options);
  EXPECT_EQ(plain->weights().packing().packed_matrices, 0);
  const auto format_of = [&](std::string_view name, int instance) {
    const std::vector<TiledOp>& ops = packed->program().ops;
    return packed->weights()
        .view()
        .ops[std::ranges::find(ops, name, &TiledOp::name) - ops.begin()]
        .format(instance);
  };
  EXPECT_TRUE(packed->program().tied());
  EXPECT_EQ(format_of("gate/up", 0), WeightFormat::kBf16);
  EXPECT_EQ(format_of("gate/up", 1), WeightFormat::kPacked);
  EXPECT_EQ(format_of("head", 0), WeightFormat::kPacked);
  EXPECT_LT(packed->info().weight_bytes, plain->info().weight_bytes);

  EXPECT_TRUE(run(*packed, c, 7) == run(*plain, c, 7));
  EXPECT_TRUE(run_among(*packed, c, 20, 8) == run_among(*plain, c, 20, 8));
  if (packed->megakernel().topology().narrow_rows > kernels::kNarrowRows) {
    EXPECT_TRUE(run_among(*packed, c, 6, 8) == run_among(*plain, c, 6, 8));
  }
  EXPECT_TRUE(run(*packed, c, 59) == run(*plain, c, 59));
}

// Columns that end within a tile, and on the card several windows and split GEMMs.
constexpr Case kRagged{"ragged", 320, 192, 3, 1, 64, 256, 11, 0, 2};
constexpr Case kDeep{"deep", 1088, 4672, 8, 2, 128, 1024, 70, 0, 2};

INSTANTIATE_TEST_SUITE_P(Gpus, PackedStep,
                         testing::Values(std::tuple{"cuda", kRagged}, std::tuple{"cuda", kDeep},
                                         std::tuple{"hip", kRagged}, std::tuple{"hip", kDeep},
                                         std::tuple{"gfx90a", kRagged},
                                         std::tuple{"gfx942", kRagged},
                                         std::tuple{"gfx950", kRagged}),
                         kGpuAndCase);

class Screen : public PackedStep {};

TEST_P(Screen, GivesTheWholeHeadsTokensFromFewOfItsStrips) {
  const Case& c = std::get<Case>(GetParam());
  Model model = make_model(c);
  // Rows in threes: one, the same again, and one a unit of the last place away in one weight, which
  // no screen can tell apart.
  Bits head;
  plant_zeros(head_weight(model), head, 0);
  const int third = c.vocab / 3 * c.hidden;
  std::copy_n(head.begin(), third, head.begin() + third);
  std::copy_n(head.begin(), third, head.begin() + 2 * int64_t{third});
  for (int at = third; at < 2 * third; at += c.hidden) head[at] ^= 1;
  BackendOptions options;
  options.weights = WeightFormat::kPacked;
  const auto backend = make_backend(model, c, open(), options);
  ASSERT_NE(backend->weights().view().screen, nullptr);

  const std::vector<int32_t> tokens = random_tokens(c);
  const int most = backend->megakernel().topology().narrow_rows;
  int first = 0;
  for (const int count : {1, 8, 1, most - 5, most}) {
    if (first + count > c.tokens) break;
    std::vector<Row> rows;
    std::vector<Output> outputs;
    for (int row = 0; row < count; ++row) {
      const int slot = std::max(0, row + 1 - kernels::kNarrowRows);
      rows.push_back({tokens[first + row], slot, slot == 0 ? first + row : 0});
      if (row % 3 != 1) outputs.push_back({.sampling = {}, .row = row});
    }
    first += std::min(count, kernels::kNarrowRows);
    const auto step = [&](std::vector<float>& logits) {
      backend->submit(rows, outputs);
      const std::span<const int32_t> drawn = backend->collect();
      logits.resize(outputs.size() * c.vocab);
      backend->read_logits(logits);
      return std::vector(drawn.begin(), drawn.end());
    };
    std::vector<float> exact;
    std::vector<float> bounds;
    const std::vector<int32_t> expected = step(exact);
    for (Output& output : outputs) output.token_only = true;
    ASSERT_EQ(step(bounds), expected);
    size_t multiplied = 0;
    for (size_t i = 0; i < exact.size(); ++i) {
      ASSERT_GE(bounds[i], exact[i]) << i;
      multiplied += bounds[i] == exact[i] ? 1 : 0;
    }
    if (count == 1) {
      EXPECT_LT(multiplied, exact.size() * 3 / 4);
    }
  }
}

TEST_P(Screen, PassesAWeightThatIsNotFinite) {
  const Case& c = std::get<Case>(GetParam());
  for (const uint16_t bits : {0x7FC0, 0x7F80}) {
    Model model = make_model(c);
    Bits head;
    plant_zeros(head_weight(model), head, 0);
    // Infinities of both signs, so that the logit is a NaN or one of them is +infinity.
    head[size_t{100} * c.hidden] = bits;
    head[size_t{101} * c.hidden] = bits | 0x8000;
    BackendOptions options;
    options.weights = WeightFormat::kPacked;
    const auto backend = make_backend(model, c, open(), options);
    ASSERT_NE(backend->weights().view().screen, nullptr);
    backend->submit(std::array{Row{}}, std::array{Output{.sampling = {}, .token_only = true}});
    // A soft cap makes an infinite logit the largest finite one.
    if (backend->weights().view().logit_cap > 0 && bits == 0x7F80) {
      EXPECT_THAT(backend->collect()[0], testing::AnyOf(100, 101));
    } else {
      EXPECT_EQ(backend->collect()[0], kNonFiniteLogits);
    }
  }
}

// A worker has several passes, the last of an odd number of strips; on the card, several windows.
constexpr Case kManyStrips{"strips", 64, 64, 1, 1, 64, 1920, 21, 7, 2};
constexpr Case kManyWindows{"windows", 4160, 64, 1, 1, 128, 19968, 37, 3, 2};
constexpr Case kCappedLogits{"capped",
                             64,
                             64,
                             1,
                             1,
                             64,
                             1920,
                             21,
                             7,
                             2,
                             R"(, "model_type": "gemma2", "final_logit_softcapping": 0.3)"};

INSTANTIATE_TEST_SUITE_P(
    Gpus, Screen,
    testing::Values(std::tuple{"cuda", kManyStrips}, std::tuple{"cuda", kManyWindows},
                    std::tuple{"hip", kManyStrips}, std::tuple{"hip", kManyWindows},
                    std::tuple{"gfx90a", kManyStrips}, std::tuple{"gfx942", kManyStrips},
                    std::tuple{"cuda", kCappedLogits}, std::tuple{"gfx942", kCappedLogits}),
    kGpuAndCase);

}  // namespace
}  // namespace longwave::test
