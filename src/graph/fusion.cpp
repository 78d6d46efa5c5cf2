// Each stage starts at an operator that needs all of its input, and takes in those after it that
// need only its own results.
#include <algorithm>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "graph/fused_matrix.hpp"
#include "graph/program.hpp"

namespace longwave {
namespace {

template <class T>
int index_in(std::vector<T>& table, const T& entry) {
  const auto index = static_cast<int>(std::ranges::find(table, entry) - table.begin());
  if (index == std::ssize(table)) table.push_back(entry);
  return index;
}

QuantisedBlock layout_of(const TiledOp& op, const Stage& stage) {
  if (!op.routing.present()) return quantised_layout(stage.parts, op.ending);
  QuantisedBlock common = quantised_layout(stage.parts_of(0, op.routing), op.ending);
  for (int expert = 1; expert < op.routing.experts; ++expert) {
    const QuantisedBlock own = quantised_layout(stage.parts_of(expert, op.routing), op.ending);
    if (own.format != common.format) return {};
    common.span = std::max(common.span, own.span);
  }
  return common;
}

class Fuser {
 public:
  explicit Fuser(const Graph& graph)
      : graph_(graph),
        program_{.ops = {},
                 .attentions = {},
                 .stages = {},
                 .hidden = graph.hidden,
                 .vocab = graph.vocab,
                 .rank = graph.rank,
                 .ranks = graph.ranks} {
    while (last_ + 1 < std::ssize(graph.nodes)) fuse_stage();
  }

  Program take() { return std::move(program_); }

 private:
  void fuse_stage() {
    const Node& node = graph_.nodes[++last_];
    const bool first = last_ == 0;
    if (const auto* experts = node.as<op::Experts>()) return fuse_experts(*experts, node);
    if (node.input != (first ? kNoValue : last_ - 1)) reject();
    Stage stage{.layer = node.layer};
    TiledOp tiled{.name = {}, .outputs = node.width};
    if (const auto* attention = node.as<op::Attention>()) return fuse_attention(*attention, stage);
    if (const auto* recurrent = node.as<op::DeltaNet>()) return fuse_recurrent(*recurrent, stage);
    if (const auto* linear = node.as<op::Linear>()) {
      start_gemm(*linear, graph_.nodes[node.input].width, tiled, stage);
    } else if (const auto* norm = node.as<op::RmsNorm>()) {
      tiled.kind = TaskKind::kAddNorm;
      tiled.name = "branch norm";
      tiled.normalises = true;
      tiled.epsilon = norm->norm.epsilon;
      stage.branch_norm = norm->norm;
    } else if (const auto* embedding = node.as<op::Embedding>()) {
      tiled.kind = TaskKind::kEmbed;
      tiled.name = "embedding";
      stage.parts = {{.weight = embedding->table}};
    } else if (node.as<op::Input>() != nullptr) {
      tiled.kind = TaskKind::kInput;
      tiled.name = "input";
    } else {
      reject();
    }
    end_stage(first, tiled, stage);
    add_tiled(tiled, std::move(stage));
  }

  /// Two stages, after the router's. The first reads what that read, and both read its logits.
  void fuse_experts(const op::Experts& experts, const Node& node) {
    if (node.branch != last_ - 1 || node.input != graph_.nodes[node.branch].input) reject();
    const TiledOp router = program_.ops[program_.stages.back().op];
    if (router.operand != Operand::kNormed || router.outputs != experts.routing.logits()) reject();
    add_tiled({.name = "experts' gate/up",
               .outputs = 2 * experts.channels(),
               .inputs = router.inputs,
               .operand = Operand::kNormed,
               .ending = Ending::kGated,
               .normalises = router.normalises,
               .epsilon = router.epsilon,
               .activation = experts.activation,
               .routing = experts.routing,
               .clamp = experts.clamp},
              {.layer = node.layer, .parts = experts.gate_up, .choice_bias = experts.choice_bias});

    TiledOp down{.name = "experts' down",
                 .outputs = node.width,
                 .inputs = experts.channels(),
                 .operand = Operand::kGated,
                 .routing = experts.routing};
    Stage stage{.layer = node.layer, .parts = experts.down, .choice_bias = experts.choice_bias};
    absorb_exchange(down, stage);
    end_stage(false, down, stage);
    if (down.ending != Ending::kResidual && down.ending != Ending::kBranch) reject();
    add_tiled(down, std::move(stage));
  }

  void add_tiled(TiledOp tiled, Stage stage) {
    stage.kind = tiled.kind;
    tiled.has_bias = std::ranges::any_of(stage.parts, &Tensor::present, &Projection::bias);
    if (tiled.kind == TaskKind::kGemm) tiled.quantised = layout_of(tiled, stage);
    stage.op = op_for(tiled, stage);
    add(std::move(stage));
  }

  /// Matrices that differ only in their scales' span share an operator, which takes the finest.
  int op_for(const TiledOp& tiled, const Stage& stage) {
    for (int index = 0; index < std::ssize(program_.ops); ++index) {
      TiledOp& op = program_.ops[index];
      TiledOp alike = tiled;
      alike.quantised.span = op.quantised.span;
      if (alike != op || !keeps_spacing(index, stage)) continue;
      op.quantised.span = std::max(op.quantised.span, tiled.quantised.span);
      return index;
    }
    program_.ops.push_back(tiled);
    return static_cast<int>(program_.ops.size()) - 1;
  }

  /// A GPU finds an instance's all-reduce from its operator's first and a stride.
  [[nodiscard]] bool keeps_spacing(int op, const Stage& stage) const {
    if (stage.all_reduce == kNoAllReduce) return true;
    const std::vector<const Stage*> before = program_.instances(op);
    return before.size() < 2 || stage.all_reduce - before.back()->all_reduce ==
                                    before[1]->all_reduce - before[0]->all_reduce;
  }

  void fuse_attention(const op::Attention& attention, Stage& stage) {
    stage.kind = TaskKind::kAttend;
    stage.op = index_in(program_.attentions, attention.spec);
    stage.kv_layer = kv_layers_++;
    stage.query_norm = attention.query_norm;
    stage.key_norm = attention.key_norm;
    stage.sinks = attention.sinks;
    operand_ = Operand::kAttended;
    add(std::move(stage));
  }

  void fuse_recurrent(const op::DeltaNet& recurrent, Stage& stage) {
    const Stage& projection = program_.stages.back();
    if (projection.kind != TaskKind::kGemm ||
        program_.ops[projection.op].operand != Operand::kNormed)
      reject();
    stage.kind = TaskKind::kRecur;
    stage.op = index_in(program_.recurrences, recurrent.spec);
    stage.recurrent = recurrent;
    operand_ = Operand::kAttended;
    add(std::move(stage));
  }

  void start_gemm(const op::Linear& linear, int inputs, TiledOp& tiled, Stage& stage) {
    if (operand_ == Operand::kNone) reject();
    tiled.name = linear.name;
    tiled.inputs = inputs;
    tiled.operand = std::exchange(operand_, Operand::kNone);
    if (tiled.operand == Operand::kNormed) {
      const Norm& norm = program_.stages.back().next_norm;
      tiled.normalises = norm.present();
      tiled.epsilon = norm.epsilon;
    }
    stage.parts = linear.parts;
    absorb_exchange(tiled, stage);
  }

  void absorb_exchange(TiledOp& tiled, Stage& stage) {
    if (absorb<op::AllReduce>() != nullptr) stage.all_reduce = all_reduces_++;
    tiled.exchanged = stage.all_reduce != kNoAllReduce || absorb<op::AllGather>() != nullptr;
  }

  void end_stage(bool first, TiledOp& tiled, Stage& stage) {
    while (const auto* scale = absorb<op::Scale>()) tiled.factor *= scale->factor;
    if (first || absorb_add()) {
      residual_ = last_;
      operand_ = Operand::kNormed;
      if (const auto* norm = absorb<op::RmsNorm>()) stage.next_norm = norm->norm;
      return;
    }
    if (tiled.kind != TaskKind::kGemm) reject();
    if (const auto* gate = absorb<op::Gate>()) {
      tiled.ending = Ending::kGated;
      tiled.activation = gate->activation;
      operand_ = Operand::kGated;
    } else if (reader<op::Attention>() != nullptr || reader<op::DeltaNet>() != nullptr ||
               routes()) {
      tiled.ending = Ending::kProjected;
    } else if (reader<op::RmsNorm>() != nullptr) {
      tiled.ending = Ending::kBranch;
    } else {
      tiled.ending = Ending::kLogits;
      if (const auto* cap = absorb<op::SoftCap>()) tiled.soft_cap = cap->cap;
      if (last_ + 1 != std::ssize(graph_.nodes)) reject();
    }
  }

  /// The next node, if it is an Op of the last one's result.
  template <class Op>
  [[nodiscard]] const Op* reader() const {
    if (last_ + 1 == std::ssize(graph_.nodes)) return nullptr;
    const Node& next = graph_.nodes[last_ + 1];
    return next.input == last_ ? next.as<Op>() : nullptr;
  }

  template <class Op>
  const Op* absorb() {
    const Op* found = reader<Op>();
    if (found != nullptr) ++last_;
    return found;
  }

  /// Whether the last node's result is a router's logits.
  [[nodiscard]] bool routes() const {
    return last_ + 1 < std::ssize(graph_.nodes) &&
           graph_.nodes[last_ + 1].as<op::Experts>() != nullptr;
  }

  bool absorb_add() {
    if (last_ + 1 == std::ssize(graph_.nodes)) return false;
    const Node& next = graph_.nodes[last_ + 1];
    if (next.as<op::Add>() == nullptr || next.input != residual_ || next.branch != last_)
      return false;
    ++last_;
    return true;
  }

  void add(Stage stage) {
    std::vector<int>& counts = instances_[table_of(stage.kind)];
    counts.resize(std::max<size_t>(counts.size(), stage.op + 1));
    stage.instance = counts[stage.op]++;
    program_.stages.push_back(std::move(stage));
  }

  [[noreturn]] void reject() const {
    throw std::logic_error("no task can run node " + std::to_string(last_) +
                           " of the graph, in layer " + std::to_string(graph_.nodes[last_].layer) +
                           ", where it stands");
  }

  const Graph& graph_;
  Program program_;
  Value last_ = kNoValue;  // of those fused so far
  Value residual_ = kNoValue;
  Operand operand_ = Operand::kNone;  // what the last stage left for a GEMM
  int kv_layers_ = 0;
  int all_reduces_ = 0;
  std::map<OpTable, std::vector<int>> instances_;
};

}  // namespace

Program fuse(const Graph& graph) { return Fuser(graph).take(); }

}  // namespace longwave
