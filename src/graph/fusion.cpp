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
  for (int expert = 1; expert < op.routing.all_experts(); ++expert) {
    const QuantisedBlock own = quantised_layout(stage.parts_of(expert, op.routing), op.ending);
    if (own.format == common.format) {
      common.span = std::max(common.span, own.span);
    } else if (expert < op.routing.experts) {
      return {};
    }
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
                 .ranks = graph.ranks},
        kv_layers_(graph.first_kv_layer) {
    for (const Value kept : graph.kept) program_.kept_width += graph.nodes[kept].width;
    for (const Node& node : graph.nodes) {
      const auto* attention = node.as<op::Attention>();
      if (attention != nullptr && attention->spec.borrows) index_in(borrowers_, attention->spec);
    }
    while (last_ + 1 < std::ssize(graph.nodes)) fuse_stage();
  }

  Program take() { return std::move(program_); }

 private:
  void fuse_stage() {
    const Node& node = graph_.nodes[++last_];
    const bool first = last_ == 0;
    if (const auto* experts = node.as<op::Experts>()) return fuse_experts(*experts, node);
    if (const auto* norm = node.as<op::RmsNorm>(); norm != nullptr && node.input == residual_)
      return add_view(norm->norm);
    if (const auto* features = node.as<op::Features>()) return fuse_features(*features, node);
    if (node.input != (first ? kNoValue : last_ - 1)) reject();
    if (const auto* inputs = node.as<op::LayerInputs>()) return fuse_layer_inputs(*inputs, node);
    if (const auto* sum = node.as<op::NormedSum>()) return fuse_normed_sum(*sum, node);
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
    end_stage(first || tiled.starts, tiled, stage);
    add_tiled(tiled, std::move(stage));
  }

  void fuse_features(const op::Features& features, const Node& node) {
    Stage stage{.layer = node.layer};
    stage.pieces = features.pieces;
    if (features.table.present()) stage.parts = {{.weight = features.table}};
    TiledOp tiled{.kind = TaskKind::kInput, .name = "features", .outputs = node.width};
    if (reader<op::Linear>() != nullptr) {
      tiled.ending = Ending::kProjected;
      operand_ = Operand::kJoined;
    } else {
      end_stage(true, tiled, stage);
    }
    add_tiled(tiled, std::move(stage));
  }

  /// The last node's places among the kept values.
  [[nodiscard]] std::vector<int> kept_places() const {
    std::vector<int> places;
    int place = 0;
    for (const Value kept : graph_.kept) {
      if (kept == last_) places.push_back(place);
      place += graph_.nodes[kept].width;
    }
    return places;
  }

  /// A further norm of the residual costs no stage, since whoever writes that applies each weight.
  void add_view(const Norm& norm) {
    Stage& writer = program_.stages[residual_stage_];
    view_ = norm == writer.next_norm ? 0 : 1 + index_in(writer.more_norms, norm);
    operand_ = Operand::kNormed;
  }

  void read_view(TiledOp& tiled) const {
    const Stage& writer = program_.stages[residual_stage_];
    const Norm& norm = view_ == 0 ? writer.next_norm : writer.more_norms[view_ - 1];
    tiled.view = view_;
    tiled.normalises = norm.present();
    tiled.epsilon = norm.epsilon;
  }

  void fuse_layer_inputs(const op::LayerInputs& inputs, const Node& node) {
    add_tiled(
        {.kind = TaskKind::kEmbed,
         .name = "layer inputs",
         .outputs = node.width,
         .ending = Ending::kLayerInputs,
         .epsilon = inputs.norm.epsilon,
         .factor = inputs.factor,
         .table_factor = inputs.table_factor},
        {.layer = node.layer, .parts = {{.weight = inputs.table}}, .branch_norm = inputs.norm});
  }

  void fuse_normed_sum(const op::NormedSum& sum, const Node& node) {
    if (reader<op::RmsNorm>() == nullptr || sum.input_norm.epsilon != sum.branch_norm.epsilon)
      reject();
    add_tiled({.kind = TaskKind::kAddNorm,
               .name = "branches' sum",
               .outputs = node.width,
               .ending = Ending::kBranch,
               .normalises = true,
               .epsilon = sum.input_norm.epsilon},
              {.layer = node.layer, .branch_norm = sum.branch_norm, .second_norm = sum.input_norm});
  }

  /// Two stages, after the router's, which both read its logits. The first reads the latest view of
  /// the residual: the router's, or one of its own.
  void fuse_experts(const op::Experts& experts, const Node& node) {
    const bool own_view = std::exchange(operand_, Operand::kNone) == Operand::kNormed;
    if (node.branch != last_ - (own_view ? 2 : 1) ||
        node.input != (own_view ? last_ - 1 : graph_.nodes[node.branch].input))
      reject();
    const TiledOp router = program_.ops[program_.stages.back().op];
    if (router.operand != Operand::kNormed || router.outputs != experts.routing.logits()) reject();
    TiledOp gate_up{.name = "experts' gate/up",
                    .outputs = 2 * experts.channels(),
                    .inputs = router.inputs,
                    .operand = Operand::kNormed,
                    .ending = Ending::kGated,
                    .activation = experts.activation,
                    .routing = experts.routing,
                    .clamp = experts.clamp,
                    .on_host = experts.on_host};
    read_view(gate_up);
    Stage stage{.layer = node.layer,
                .parts = experts.gate_up,
                .choice_bias = experts.choice_bias,
                .expert_scales = experts.scales};
    add_tiled(gate_up, stage);

    TiledOp down{.name = "experts' down",
                 .outputs = node.width,
                 .inputs = experts.channels(),
                 .operand = Operand::kGated,
                 .routing = experts.routing,
                 .on_host = experts.on_host};
    stage.parts = experts.down;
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

  /// A GPU finds an instance's all-reduce by formula.
  [[nodiscard]] bool keeps_spacing(int op, const Stage& stage) const {
    return stage.all_reduce == kNoAllReduce ||
           program_.all_reduces_of(op).extend(static_cast<int>(program_.instances(op).size()),
                                              stage.all_reduce);
  }

  /// As TiledOp::lending.
  [[nodiscard]] int lending_of(AttentionSpec spec) const {
    spec.borrows = true;
    const auto found = std::ranges::find(borrowers_, spec);
    return found != borrowers_.end() ? static_cast<int>(found - borrowers_.begin()) + 1 : 0;
  }

  void fuse_attention(const op::Attention& attention, Stage& stage) {
    stage.kind = TaskKind::kAttend;
    stage.op = index_in(program_.attentions, attention.spec);
    stage.kv_layer = attention.spec.borrows ? attention.lender : kv_layers_++;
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
    if (tiled.operand == Operand::kNormed) read_view(tiled);
    tiled.starts = residual_ == kNoValue && linear.sharding != op::Linear::Sharding::kVocabulary;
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
      if (const auto* rescale = first ? nullptr : absorb<op::Rescale>())
        stage.residual_factor = rescale->factor;
      residual_ = last_;
      stage.kept_at = kept_places();
      residual_stage_ = program_.stages.size();
      view_ = 0;
      operand_ = Operand::kNormed;
      if (const auto* norm = absorb<op::RmsNorm>()) stage.next_norm = norm->norm;
      return;
    }
    if (tiled.kind != TaskKind::kGemm) reject();
    stage.kept_at = kept_places();
    if (!stage.kept_at.empty() || reader<op::Attention>() != nullptr ||
        reader<op::DeltaNet>() != nullptr || reader<op::LayerInputs>() != nullptr ||
        is_branch_of<op::Experts>()) {
      tiled.ending = Ending::kProjected;
      if (const auto* attention = reader<op::Attention>())
        tiled.lending = lending_of(attention->spec);
    } else if (const auto* gate = absorb<op::Gate>()) {
      tiled.ending = Ending::kGated;
      tiled.activation = gate->activation;
      operand_ = Operand::kGated;
    } else if (const auto* layer_gate = absorb<op::LayerGate>()) {
      tiled.ending = Ending::kLayerGated;
      tiled.activation = layer_gate->activation;
      operand_ = Operand::kGated;
    } else if (is_branch_of<op::NormedSum>() || reader<op::NormedSum>() != nullptr) {
      tiled.ending = Ending::kBranch;
      tiled.branch = reader<op::NormedSum>() != nullptr ? 2 : 1;
    } else if (reader<op::RmsNorm>() != nullptr) {
      tiled.ending = Ending::kBranch;
    } else {
      tiled.ending = Ending::kLogits;
      if (const auto* cap = absorb<op::SoftCap>()) tiled.soft_cap = cap->cap;
      tiled.adds_features = absorb<op::AddFeatures>() != nullptr;
      if (const auto* spread = absorb<op::Spread>()) stage.tokens = spread->tokens;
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

  /// Whether a later Op has the last node's result as its branch.
  template <class Op>
  [[nodiscard]] bool is_branch_of() const {
    for (const Node& node : std::span(graph_.nodes).subspan(last_ + 1)) {
      if (node.layer != graph_.nodes[last_].layer) break;
      if (node.branch == last_) return node.as<Op>() != nullptr;
    }
    return false;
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
  size_t residual_stage_ = 0;         // that wrote it
  int view_ = 0;                      // its latest, as in TiledOp
  Operand operand_ = Operand::kNone;  // what the last stage left for a GEMM
  std::vector<AttentionSpec> borrowers_;
  int kv_layers_;
  int all_reduces_ = 0;
  std::map<OpTable, std::vector<int>> instances_;
};

}  // namespace

Program fuse(const Graph& graph) { return Fuser(graph).take(); }

}  // namespace longwave
