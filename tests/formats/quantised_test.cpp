#include "formats/quantised.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <string>
#include <vector>

#include "checkpoint/rounded_matrix.hpp"
#include "graph/heads.hpp"
#include "graph/program.hpp"
#include "graph/shard.hpp"
#include "models/model.hpp"
#include "models/rounding.hpp"
#include "support/every_code.hpp"
#include "support/reference.hpp"
#include "support/weights.hpp"

namespace longwave {
namespace {

using enum ScaleSpan;
using enum WeightFormat;
using test::layer_of;

Model small_model(int head_dim = 64, int channels = 320, int layers = 1) {
  return load_model("synthetic:tiny", R"({"hidden_size": 192, "vocab_size": 70, "head_dim": )" +
                                          std::to_string(head_dim) + R"(, "intermediate_size": )" +
                                          std::to_string(channels) + R"(, "num_hidden_layers": )" +
                                          std::to_string(layers) + "}");
}

Graph with_format(Graph graph, WeightFormat format) {
  round_weights(graph, format);
  return graph;
}

void round_part(Projection& part, WeightFormat format, ScaleGroup group) {
  part.weight = rounded(part.weight, format, group, "a part");
}

QuantisedBlock layout_of(const Graph& graph, std::string_view name) {
  const Program program = fuse(graph);
  return std::ranges::find(program.ops, name, &TiledOp::name)->quantised;
}

/// Every weight of every quantised stage, and the padding that a GPU adds.
void expect_exact_blocks(const Graph& graph, int least_stages = 3) {
  const Program program = fuse(graph);
  int checked = 0;
  for (const Stage& stage : program.stages) {
    if (stage.kind != TaskKind::kGemm) continue;
    const TiledOp& op = program.ops[stage.op];
    if (!is_quantised(op.quantised.format)) continue;
    ++checked;
    const int cols = ceil_div(op.inputs, 64) * 64;
    for (int top = 0; top < op.outputs + 16; top += 16) {
      std::array<MatrixRow, 16> rows{};
      for (int i = 0; i < 16; ++i) rows[i] = fused_row(stage.parts, op.ending, top + i);
      std::vector blocks(QuantisedFormat::bytes(op.quantised, 16, cols), std::byte{0xFF});
      std::vector again(blocks.size(), std::byte{});
      write_strip(op.quantised, rows, cols, blocks);
      write_strip(op.quantised, rows, cols, again);
      ASSERT_TRUE(blocks == again) << "a byte was not written";
      for (int i = 0; i < 16; ++i) {
        const auto [tensor, row] = rows[i];
        std::vector<float> expected(cols);
        if (row < tensor->rows)
          read_f32(*tensor, row * tensor->cols, std::span(expected).first(tensor->cols));
        std::vector<float> held(cols);
        for (int col = 0; col < cols; ++col) held[col] = read_weight(op.quantised, blocks, i, col);
        ASSERT_EQ(held, expected) << op.name << ", row " << top + i;
      }
    }
  }
  EXPECT_GE(checked, least_stages);
}

TEST(QuantisedBlocks, HoldEveryFormatExactly) {
  for (const WeightFormat format : {kFp8, kInt8, kInt4, kFp4}) {
    SCOPED_TRACE(static_cast<int>(format));
    expect_exact_blocks(with_format(small_model(64, 1203), format));
    expect_exact_blocks(pad_heads(with_format(small_model(80), format), 128));
    expect_exact_blocks(pad_heads(with_format(small_model(96), format), 128));
    expect_exact_blocks(shard(with_format(small_model(32), format), 1, 4));
  }
}

TEST(QuantisedBlocks, HoldEveryMakersFileExactly) {
  for (const char* name : test::kQuantisedCheckpoints) {
    SCOPED_TRACE(name);
    const Model model = load_model(test::checkpoint_path(name));
    expect_exact_blocks(model, 2);
    expect_exact_blocks(shard(pad_heads(model, 128), 1, 2), 2);
  }
}

TEST(QuantisedBlocks, HoldEveryCode) {
  for (const WeightFormat format : test::kQuantisedFormats) {
    const test::EveryCode every(format, 192);
    Model model = small_model();
    test::head_weight(model) = every.tensor();
    model.nodes.back().width = static_cast<int>(every.values().size());
    expect_exact_blocks(model, 1);
  }
}

TEST(QuantisedBlocks, PadWithTheZeroPointThatAParityShares) {
  Model model = small_model(48, 203);
  const test::LayerWeights layer = layer_of(model, 0);
  for (Projection* part :
       {&layer.query, &layer.key, &layer.value, &layer.out, &layer.gate, &layer.up})
    round_part(*part, kInt8, {ScaleGroup::kWhole, ScaleGroup::kWhole});
  const Graph padded = pad_heads(model, 64);
  EXPECT_EQ(layout_of(padded, "QKV"), (QuantisedBlock{kInt8, kParity}));
  expect_exact_blocks(padded);
}

TEST(QuantisedLayout, IsTheCoarsestThatIsExact) {
  const auto of = [](WeightFormat format, std::string_view name, int head_dim, int channels) {
    return layout_of(pad_heads(with_format(small_model(head_dim, channels), format), 128), name);
  };
  EXPECT_EQ(of(kFp8, "gate/up", 128, 320), (QuantisedBlock{kFp8, kParity}));
  EXPECT_EQ(of(kFp8, "head", 128, 320), QuantisedBlock{});
  EXPECT_EQ(of(kFp4, "QKV", 80, 320), (QuantisedBlock{kFp4, kParity}));
  EXPECT_EQ(of(kInt4, "down", 128, 320), (QuantisedBlock{kInt4, kRow}));
  EXPECT_EQ(of(kInt4, "down", 128, 96), (QuantisedBlock{kInt4, kHalfRow}));
  // Padding moves the edges of the groups into the strips, the blocks, or even their halves.
  EXPECT_EQ(of(kFp8, "QKV", 80, 320), (QuantisedBlock{kFp8, kRow}));
  EXPECT_EQ(of(kFp8, "out", 96, 320), (QuantisedBlock{kFp8, kHalfRow}));
  EXPECT_EQ(of(kFp8, "out", 80, 320), QuantisedBlock{});
  EXPECT_EQ(of(kInt8, "out", 80, 320), (QuantisedBlock{kInt8, kRow}));
}

TEST(QuantisedLayout, PromotesIntegersAndDequantisesOtherMixtures) {
  Model model = small_model();
  const test::LayerWeights layer = layer_of(model, 0);
  round_part(layer.query, kInt4, {1, 64});
  round_part(layer.key, kInt8, {});
  round_part(layer.value, kInt4, {1, 32});
  round_part(layer.gate, kFp8, {});
  round_part(layer.up, kInt8, {});
  round_part(layer.out, kFp8, {});
  round_part(layer.down, kFp4, {});
  EXPECT_EQ(layout_of(model, "QKV"), (QuantisedBlock{kInt8, kHalfRow}));
  EXPECT_EQ(layout_of(model, "gate/up"), QuantisedBlock{});
  expect_exact_blocks(model);
}

TEST(QuantisedLayout, RanksCutBetweenBlocks) {
  const Graph whole = with_format(small_model(64, 320), kInt4);
  int channels = 0;
  for (int rank = 0; rank < 4; ++rank) {
    Graph own = shard(whole, rank, 4);
    EXPECT_EQ(layout_of(own, "down"), (QuantisedBlock{kInt4, kRow}));
    channels += static_cast<int>(layer_of(own, 0).down.weight.cols);
  }
  EXPECT_EQ(channels, 320);
}

TEST(QuantisedLayout, OnlyFormatsAndTheSpacingOfAllReducesSplitAnOperator) {
  Model model = small_model(64, 256, 6);
  for (int layer = 0; layer < 6; ++layer) {
    round_part(layer_of(model, layer).down, layer == 2 ? kFp8 : kInt4, {1, layer == 1 ? 32 : 64});
  }
  const auto downs = [](const Graph& graph) {
    const Program program = fuse(graph);
    std::vector<std::vector<int>> layers;
    for (int op = 0; op < std::ssize(program.ops); ++op) {
      if (program.ops[op].name != "down") continue;
      layers.emplace_back();
      for (const Stage* stage : program.instances(op)) layers.back().push_back(stage->layer);
    }
    return layers;
  };
  using Layers = std::vector<std::vector<int>>;
  EXPECT_EQ(downs(model), (Layers{{0, 1, 3, 4, 5}, {2}}));
  EXPECT_EQ(layout_of(model, "down"), (QuantisedBlock{kInt4, kHalfRow}));
  // Runs of two, with a gap after each, are a Spacing; a longer run is not.
  EXPECT_EQ(downs(shard(model, 0, 2)), (Layers{{0, 1, 3, 4}, {2}, {5}}));
}

}  // namespace
}  // namespace longwave
