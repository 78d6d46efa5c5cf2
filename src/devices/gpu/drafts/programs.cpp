#include "devices/gpu/drafts/programs.hpp"

#include <stdexcept>
#include <string>
#include <utility>

#include "abi/device_model.hpp"
#include "abi/variants.hpp"
#include "devices/gpu/lowering.hpp"
#include "graph/heads.hpp"

namespace longwave::gpu {
namespace {

using Piece = op::Features::Piece;

/// A workgroup moves a piece, so one with no norm to hold it together is cut.
std::vector<Piece> by_taps(const std::vector<Piece>& pieces, int hidden) {
  std::vector<Piece> cut;
  for (Piece piece : pieces) {
    for (; !piece.norm.present() && piece.size > hidden; piece.size -= hidden)
      cut.push_back({hidden});
    cut.push_back(std::move(piece));
  }
  return cut;
}

}  // namespace

// A tap is a branch norm whose weights are zeros, and whose sum goes to rows of its own.
Program with_tap_stages(Program target) {
  int taps = 0;
  for (auto stage = target.stages.begin(); stage != target.stages.end(); ++stage) {
    if (stage->kept_at.empty() || &*stage + 1 == target.head()) continue;
    Stage tap{.kind = TaskKind::kAddNorm,
              .op = static_cast<int>(target.ops.size()),
              .layer = stage->layer,
              .kept_at = std::exchange(stage->kept_at, {})};
    target.ops.push_back(
        {.kind = tap.kind, .name = "tap", .outputs = target.hidden, .epsilon = 1, .tap = ++taps});
    stage = target.stages.insert(stage + 1, std::move(tap));
  }
  if (const int room = kernels::kMaxOps - static_cast<int>(target.ops.size()) + taps;
      taps > room && room >= 0) {
    throw std::invalid_argument(
        "the draft reads " + std::to_string(taps) +
        " of its target's layers, and beside this target the GPU kernels have room for " +
        std::to_string(room) + "; choose ngram or a small model, or device cpu");
  }
  return target;
}

TrainedDraft with_kernel_heads(TrainedDraft draft) {
  const int head_dim =
      with_kernel_heads(draft.passes.at(DraftPass::kBody)).attention_layers()[0].head_dim;
  if (head_dim > kernels::kExtendedHeadDim) {
    throw std::invalid_argument("the GPU kernels take a draft's head sizes up to " +
                                std::to_string(kernels::kExtendedHeadDim));
  }
  for (auto& [pass, graph] : draft.passes) graph = pad_heads(std::move(graph), head_dim);
  return draft;
}

PassProgram lower_pass(const Graph& pass) {
  Program step = fuse(pass);
  const auto is_joined = [&](const Stage& stage) {
    return stage.kind == TaskKind::kInput && step.ops[stage.op].ending == Ending::kProjected;
  };
  PassProgram lowered;
  for (Stage& stage : step.stages) {
    if (stage.kind != TaskKind::kInput) continue;
    const Tensor table = stage.parts.empty() ? Tensor{} : stage.parts[0].weight;
    if (!table.present()) stage.pieces = by_taps(stage.pieces, step.hidden);
    lowered.features.push_back({{table, std::exchange(stage.pieces, {})}, is_joined(stage)});
    stage.parts.clear();
  }
  const Stage& last = step.stages.back();
  lowered.tokens = last.tokens;
  if (last.kind == TaskKind::kGemm && step.ops[last.op].adds_features)
    lowered.bias = last.parts[0].weight;
  if (step.stages.size() == 1 || lowered.bias.present()) return lowered;

  // A GEMM that starts the residual adds to an input of zeros.
  if (const Stage& first = step.stages.front(); is_joined(first))
    step.ops[first.op] = {.kind = TaskKind::kInput, .name = "zeros", .outputs = step.hidden};
  std::erase_if(step.stages, is_joined);

  if (const Stage& head = step.stages.back(); head.kind == TaskKind::kGemm) {
    TiledOp& op = step.ops[head.op];
    lowered.keeps_logits = op.ending == Ending::kProjected;
    if (lowered.keeps_logits) op.ending = Ending::kLogits;
    if (op.ending == Ending::kLogits) step.vocab = op.outputs;
  }
  lowered.step = std::move(step);
  return lowered;
}

}  // namespace longwave::gpu
