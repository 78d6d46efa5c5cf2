#include "graph/shard.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "abi/tile.hpp"
#include "longwave/wave/mesh.hpp"

namespace longwave {
namespace {

/// Ranks take the vocabulary in whole blocks of this many tokens.
constexpr int kVocabularyBlock = 64;

/// Where groups of heads share a key, a rank has whole groups, or a part of one.
bool divides(int heads, int key_heads, int ranks) {
  return heads % ranks == 0 && (key_heads % ranks == 0 || ranks % key_heads == 0);
}

bool divides(const Graph& graph, int ranks) {
  if (ranks < 1 || ranks > wave::kMaxRanks) return false;
  return std::ranges::all_of(graph.nodes, [&](const Node& node) {
    if (const auto* experts = node.as<op::Experts>()) return experts->channels() >= ranks;
    if (const auto* recurrent = node.as<op::DeltaNet>())
      return divides(recurrent->spec.value_heads, recurrent->spec.key_heads, ranks);
    const auto* attention = node.as<op::Attention>();
    if (attention == nullptr) return node.as<op::Gate>() == nullptr || node.width >= ranks;
    return divides(attention->spec.heads, attention->spec.kv_heads, ranks);
  });
}

struct Range {
  int first = 0;
  int count = 0;
};

Tensor entries(const Tensor& vector, Range range) {
  return vector.present() ? vector.part(0, 1, range.first, range.count) : vector;
}

Tensor rows(const Tensor& matrix, Range range) {
  return matrix.part(range.first, range.count, 0, matrix.cols);
}

Projection outputs(const Projection& part, Range range) {
  return {rows(part.weight, range), entries(part.bias, range)};
}

class Sharder {
 public:
  Sharder(const Graph& whole, int rank, int ranks)
      : shard_(whole), rank_(rank), ranks_(ranks), quantised_(whole.quantised()) {
    shard_.nodes.clear();
    shard_.rank = rank;
    shard_.ranks = ranks;
    for (const Node& node : whole.nodes) add(node);
  }

  Graph take() { return std::move(shard_); }

 private:
  void add(Node node) {
    const Range inputs = node.input != kNoValue ? kept_[node.input] : Range{};
    for (Value* value : {&node.input, &node.branch}) {
      if (*value != kNoValue) *value = places_[*value];
    }
    Range kept{0, node.width};
    if (auto* attention = node.as<op::Attention>()) {
      kept = divide_heads(*attention, shard_.nodes[node.input]);
    } else if (auto* recurrent = node.as<op::DeltaNet>()) {
      kept = divide_heads(*recurrent, shard_.nodes[node.input]);
    } else if (node.as<op::Gate>() != nullptr) {
      kept = divide_channels(node.width, shard_.nodes[node.input]);
    }
    node.width = kept.count;
    kept_.push_back(kept);
    if (node.as<op::Linear>() != nullptr) {
      places_.push_back(add_linear(std::move(node), inputs));
    } else if (node.as<op::Experts>() != nullptr) {
      places_.push_back(add_experts(std::move(node)));
    } else {
      places_.push_back(shard_.add(std::move(node)));
    }
  }

  /// With a slice of every expert, and not some experts whole, ranks are equally busy under any
  /// routing.
  Value add_experts(Node node) {
    auto& experts = std::get<op::Experts>(node.op);
    const Range own = own_channels(experts.channels());
    for (Projection& part : experts.gate_up) part = outputs(part, own);
    for (Projection& part : experts.down) {
      part.weight = part.weight.part(0, part.weight.rows, own.first, own.count);
      // The routing weighs this bias, so it cannot wait for the sum.
      if (rank_ > 0) part.bias = {};
    }
    Node sum{.op = op::AllReduce{}, .width = node.width, .layer = node.layer};
    sum.input = shard_.add(std::move(node));
    return shard_.add(std::move(sum));
  }

  Value add_linear(Node node, Range inputs) {
    using enum op::Linear::Sharding;
    auto& linear = std::get<op::Linear>(node.op);
    Node collective{.op = op::AllReduce{}, .width = node.width, .layer = node.layer};
    if (linear.sharding == kOutputs || linear.sharding == kWhole)
      return shard_.add(std::move(node));
    Tensor& weight = linear.parts[0].weight;
    if (linear.sharding == kInputs) {
      weight = weight.part(0, weight.rows, inputs.first, inputs.count);
    } else {
      // Every shard is as wide, so the last may be partly padding.
      node.width = ceil_div(collective.width, kVocabularyBlock * ranks_) * kVocabularyBlock;
      const int first = std::min(collective.width, rank_ * node.width);
      linear.parts[0] =
          outputs(linear.parts[0], {first, std::min(node.width, collective.width - first)});
      collective.op = op::AllGather{};
    }
    collective.input = shard_.add(std::move(node));
    return shard_.add(std::move(collective));
  }

  /// Each block of a quantised matrix, or each half of one, must lie within a group.
  [[nodiscard]] int channel_unit(int channels) const {
    for (const int unit : {wave::kBlockCols, wave::kBlockCols / 2}) {
      if (quantised_ && channels >= unit * ranks_) return unit;
    }
    return 1;
  }

  [[nodiscard]] Range own_channels(int channels) const {
    const int unit = channel_unit(channels);
    const auto first = [&](int rank) {
      return std::min(channels, ceil_div(channels, unit) * rank / ranks_ * unit);
    };
    return {first(rank_), first(rank_ + 1) - first(rank_)};
  }

  Range divide_channels(int channels, Node& gate_up) const {
    const Range own = own_channels(channels);
    for (Projection& part : std::get<op::Linear>(gate_up.op).parts) part = outputs(part, own);
    gate_up.width = 2 * own.count;
    return own;
  }

  Range divide_heads(op::Attention& attention, Node& qkv) const {
    AttentionSpec& spec = attention.spec;
    const int first_key = first_kv_head(spec, rank_, ranks_) * spec.head_dim;
    spec.heads /= ranks_;
    attention.sinks = entries(attention.sinks, {rank_ * spec.heads, spec.heads});
    spec.kv_heads = std::max(1, spec.kv_heads / ranks_);
    const Range queries{rank_ * spec.query_width(), spec.query_width()};
    const Range keys{first_key, spec.kv_width()};
    std::vector<Projection>& parts = std::get<op::Linear>(qkv.op).parts;
    const std::vector<Projection> whole = parts;
    for (size_t i = 0; i < parts.size(); ++i)
      parts[i] = outputs(whole[i], i == 1 || i == 2 ? keys : queries);
    if (spec.norm.scope == QkNorm::Scope::kProjection) {
      // Projecting the other heads again costs less than a third all-reduce in each layer would.
      spec.norm.other_queries = add_others(whole[0], queries, parts);
      spec.norm.other_keys = add_others(whole[1], keys, parts);
      attention.query_norm.weight = entries(attention.query_norm.weight, queries);
      attention.key_norm.weight = entries(attention.key_norm.weight, keys);
    }
    qkv.width =
        spec.qkv_width() + spec.gate_width() + spec.norm.other_queries + spec.norm.other_keys;
    return queries;
  }

  Range divide_heads(op::DeltaNet& recurrent, Node& projection) const {
    DeltaNetSpec& spec = recurrent.spec;
    const int first_key = spec.key_heads * rank_ / ranks_ * spec.key_dim;
    spec.value_heads /= ranks_;
    spec.key_heads = std::max(1, spec.key_heads / ranks_);
    const Range heads{rank_ * spec.value_heads, spec.value_heads};
    const Range keys{first_key, spec.key_width()};
    const Range values{rank_ * spec.value_width(), spec.value_width()};
    std::vector<Projection>& parts = std::get<op::Linear>(projection.op).parts;
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = outputs(parts[i], i < 2 ? keys : values);
    for (size_t i = 0; i < recurrent.convolutions.size(); ++i)
      recurrent.convolutions[i] = rows(recurrent.convolutions[i], i < 2 ? keys : values);
    for (Tensor* matrix : {&recurrent.rate_weight, &recurrent.decay_weight})
      *matrix = rows(*matrix, heads);
    for (Tensor* vector : {&recurrent.decay_log, &recurrent.decay_bias})
      *vector = entries(*vector, heads);
    projection.width = spec.projected_width();
    return values;
  }

  /// Adds the outputs either side of `own` to `parts`, and returns how many they are.
  static int add_others(const Projection& whole, Range own, std::vector<Projection>& parts) {
    const auto width = static_cast<int>(whole.weight.rows);
    const int end = own.first + own.count;
    for (const Range side : {Range{0, own.first}, Range{end, width - end}}) {
      if (side.count > 0) parts.push_back(outputs(whole, side));
    }
    return width - own.count;
  }

  Graph shard_;
  int rank_;
  int ranks_;
  bool quantised_;
  // For each of the whole graph's values: the shard's, and which of its features that has.
  std::vector<Value> places_;
  std::vector<Range> kept_;
};

}  // namespace

void check_divides(const Graph& graph, int ranks) {
  if (divides(graph, ranks)) return;
  std::string counts = "1";
  for (int count = 2; count <= wave::kMaxRanks; ++count) {
    if (divides(graph, count)) counts += ", " + std::to_string(count);
  }
  if (const size_t last = counts.rfind(','); last != std::string::npos) {
    counts.replace(last, 1, " or");
  }
  const AttentionSpec spec = graph.attention_layers().front();
  std::string heads =
      std::to_string(spec.heads) + " heads and " + std::to_string(spec.kv_heads) + " KV heads";
  if (const std::vector<DeltaNetSpec> recurrent = graph.recurrent_layers(); !recurrent.empty()) {
    heads += ", with " + std::to_string(recurrent[0].value_heads) + " value heads and " +
             std::to_string(recurrent[0].key_heads) + " key heads in its recurrent layers,";
  }
  throw std::invalid_argument("tensor_parallel is " + std::to_string(ranks) +
                              ", but for this model's " + heads + " it must be " + counts);
}

Graph shard(const Graph& whole, int rank, int ranks) {
  check_divides(whole, ranks);
  return Sharder(whole, rank, ranks).take();
}

}  // namespace longwave
