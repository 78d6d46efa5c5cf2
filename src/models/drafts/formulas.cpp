#include "models/drafts/formulas.hpp"

#include <string>
#include <utility>

namespace longwave {
namespace {

using enum DraftPass;
using Piece = op::Features::Piece;

/// The norm before the head.
Value last_norm(const Graph& graph) { return last_of<op::RmsNorm>(graph); }

const Norm& norm_at(const Graph& graph, Value value) {
  return std::get<op::RmsNorm>(graph.nodes[value].op).norm;
}

/// One like the body's own.
Norm take_norm(const Graph& body, const DraftTensors& tensors, const std::string& name, int size) {
  Norm norm = norm_at(body, last_norm(body));
  norm.weight = tensors.take(name + ".weight", {size});
  norm.weight.recipe.mean = 1 - norm.offset;
  return norm;
}

Node features(std::vector<Piece> pieces, const Tensor& table = {}) {
  int width = 0;
  for (const Piece& piece : pieces) width += piece.size;
  return {.op = op::Features{table, std::move(pieces)}, .width = width};
}

Value append(Graph& graph, Operator op, int width) {
  const Node& last = graph.nodes.back();
  return graph.add({.op = std::move(op),
                    .input = static_cast<Value>(graph.nodes.size()) - 1,
                    .width = width,
                    .layer = last.layer});
}

/// Another pass of the body's draft.
Graph pass_from(const Graph& body, Node start) {
  Graph pass = body;
  pass.nodes = {std::move(start)};
  pass.kept.clear();
  return pass;
}

/// The features, reduced to one hidden state.
Graph reduced(const Graph& body, Node start, const DraftTensors& tensors) {
  const Tensor weight = tensors.take("fc.weight", {body.hidden, start.width});
  Graph pass = pass_from(body, std::move(start));
  append(pass, op::Linear{"features' sum", {{.weight = weight}}}, body.hidden);
  return pass;
}

/// It keeps a hidden state, normalised.
Graph normalising(const Graph& body, const Norm& norm) {
  Graph pass = pass_from(body, features({{body.hidden, norm}}));
  pass.kept = {0};
  return pass;
}

void spread_logits(Graph& graph, const DraftTensors& tensors) {
  if (!tensors.tokens().empty()) append(graph, op::Spread{tensors.tokens()}, graph.vocab);
}

}  // namespace

TrainedDraft eagle3_draft(Graph body, const DraftLayout& layout, const DraftTensors& tensors) {
  const int hidden = body.hidden;
  const int taps = static_cast<int>(layout.taps.size());
  std::vector<Piece> tapped(taps, {hidden});
  if (layout.norm_before_fc)
    tapped = {{taps * hidden, take_norm(body, tensors, "input_norm", taps * hidden)}};
  for (int tap = 0; layout.fc_norm && tap < taps; ++tap)
    tapped[tap].norm = take_norm(body, tensors, "fc_norm." + std::to_string(tap), hidden);
  TrainedDraft draft{layout.taps, {{kRead, reduced(body, features(tapped), tensors)}}};
  draft.passes[kRead].kept = {1};
  if (layout.norm_output)
    draft.passes[kFeedBack] = normalising(body, norm_at(body, last_norm(body)));

  // The first layer reads the embedding beside the hidden state, which alone starts the residual.
  const Piece embedded{hidden, norm_at(body, 1)};
  const Piece state{hidden, take_norm(body, tensors, "layers.0.hidden_norm", hidden)};
  body.nodes[1] = features({embedded, state}, std::get<op::Embedding>(body.nodes[0].op).table);
  body.nodes[0] = features({layout.norm_before_residual ? state : Piece{hidden}});
  body.kept = {last_norm(body) - 1};
  spread_logits(body, tensors);
  draft.passes[kBody] = std::move(body);
  return draft;
}

TrainedDraft block_draft(Graph body, const DraftLayout& layout, const DraftTensors& tensors) {
  // Every layer's keys and values of the context come from one view of the target's states.
  const int hidden = body.hidden;
  Graph read = reduced(body, features({{static_cast<int>(layout.taps.size()) * hidden}}), tensors);
  const op::RmsNorm view{take_norm(body, tensors, "hidden_norm", hidden)};
  for (Node& node : body.nodes) {
    auto* attention = node.as<op::Attention>();
    if (attention == nullptr) continue;
    const std::vector<Projection>& qkv = std::get<op::Linear>(body.nodes[node.input].op).parts;
    op::Attention caching{.spec = attention->spec, .key_norm = attention->key_norm};
    caching.spec.heads = 0;
    read.add({.op = view, .input = 1, .width = hidden, .layer = node.layer});
    append(read, op::Linear{"context's KV", {qkv[1], qkv[2]}}, caching.spec.qkv_width());
    append(read, std::move(caching), 0);
    attention->spec.sees_ahead = true;
  }
  TrainedDraft draft{layout.taps, {{kRead, std::move(read)}}, layout.block};

  if (const int rank = layout.markov_rank; rank > 0) {
    const Tensor table = tensors.take("markov_head.markov_w1.weight", {body.vocab, rank});
    const Tensor weight = tensors.take("markov_head.markov_w2.weight", {layout.draft_vocab, rank});
    Graph& bias = draft.passes[kBias] = pass_from(body, features({{rank}}, table));
    append(bias, op::Linear{"bias", {{.weight = weight}}, op::Linear::Sharding::kVocabulary},
           layout.draft_vocab);
    append(bias, op::AddFeatures{}, layout.draft_vocab);
    spread_logits(bias, tensors);
    body.kept = {last_norm(body) + 1};
  } else {
    spread_logits(body, tensors);
  }
  draft.passes[kBody] = std::move(body);
  return draft;
}

TrainedDraft mtp_draft(Graph body, const Graph& target, const DraftTensors& tensors) {
  const int hidden = body.hidden;
  const Node start = features({{hidden, take_norm(body, tensors, "pre_fc_norm_embedding", hidden)},
                               {hidden, take_norm(body, tensors, "pre_fc_norm_hidden", hidden)}},
                              std::get<op::Embedding>(body.nodes[0].op).table);
  // Those two nodes take the embedding's place.
  Graph joined = reduced(body, start, tensors);
  for (Node node : std::span(body.nodes).subspan(1)) {
    ++node.input;
    if (node.branch != kNoValue) ++node.branch;
    joined.add(std::move(node));
  }
  joined.kept = {last_norm(joined) - 1};
  return {{target.layers},
          {{kRead, normalising(body, norm_at(target, last_norm(target)))},
           {kBody, std::move(joined)},
           {kFeedBack, normalising(body, norm_at(body, last_norm(body)))}}};
}

}  // namespace longwave
