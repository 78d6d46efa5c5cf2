#include "plan/task_graph.hpp"

namespace longwave {
namespace {

constexpr int64_t kValueBytes = 2;
// Plans do not know lengths, so an attention item is taken to read this many positions.
constexpr int64_t kTypicalSplitPositions = 256;

}  // namespace

std::vector<Operator> task_graph(const ModelConfig& config, const StepShape& shape) {
  std::vector<Operator> graph;
  const auto add = [&](TaskKind kind, int layer, int units, int64_t bytes_per_unit) {
    graph.push_back({kind, layer, units, bytes_per_unit, static_cast<int>(graph.size()) - 1});
  };
  const auto add_product = [&](TaskKind kind, int layer, int outputs, int inputs) {
    add(kind, layer, ceil_div(outputs, kTileRows), kValueBytes * kTileRows * inputs);
  };

  add(TaskKind::kEmbed, 0, ceil_div(config.hidden, kTileRows), 0);
  for (int layer = 0; layer < config.layers; ++layer) {
    add_product(TaskKind::kQkv, layer, config.qkv_width(), config.hidden);
    if (shape.append_apart) add(TaskKind::kAppend, layer, shape.rows * config.kv_heads, 0);
    add(TaskKind::kAttend, layer, shape.rows * shape.splits * config.kv_heads,
        2 * kValueBytes * kTypicalSplitPositions * config.head_dim);
    if (shape.splits > 1) add(TaskKind::kMerge, layer, shape.rows * config.kv_heads, 0);
    add_product(TaskKind::kOut, layer, config.hidden, config.query_width());
    add_product(TaskKind::kGateUp, layer, 2 * config.mlp, config.hidden);
    add_product(TaskKind::kDown, layer, config.hidden, config.mlp);
  }
  if (shape.outputs > 0) {
    add_product(TaskKind::kHead, 0, config.vocab, config.hidden);
    add(TaskKind::kSample, 0, shape.outputs, 0);
  }
  return graph;
}

}  // namespace longwave
