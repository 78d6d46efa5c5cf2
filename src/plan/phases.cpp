#include "plan/phases.hpp"

#include "formats/matrix_bytes.hpp"

namespace longwave {
namespace {

// Plans do not know lengths, so an attention item is taken to read this many positions.
constexpr int64_t kTypicalSplitPositions = 256;

/// Splits until about 128 workers would each have two wide tiles, unless the splits get too short
/// to repay the sync point that sums them.
int choose_split_k(int outputs, int inputs) {
  constexpr int kWantedWideTiles = 256;
  constexpr int kLeastSplitCols = 1024;
  int splits = 1;
  while (splits < kMaxSplitK &&
         splits * ceil_div(outputs, kWideTiles * kTileRows) < kWantedWideTiles &&
         inputs >= 2 * splits * kLeastSplitCols) {
    splits *= 2;
  }
  return splits;
}

void add_attention(const AttentionSpec& spec, const Stage& stage, const StepShape& shape,
                   std::vector<Phase>& phases) {
  phases.back().heads = &spec;
  const auto add = [&](TaskKind kind, int units) -> Phase& {
    return phases.emplace_back(
        Phase{.kind = kind, .stage = &stage, .units = units, .heads = &spec});
  };
  const int pairs = shape.rows * spec.kv_heads;
  if (spec.norm.scope == QkNorm::Scope::kProjection) add(TaskKind::kProjectionNorm, shape.rows);
  if (shape.append_apart && !spec.borrows) add(TaskKind::kAppend, pairs);
  if (spec.heads == 0) return;
  Phase& attend = add(TaskKind::kAttend, pairs * shape.splits_of(spec));
  attend.bytes_per_unit = 2 * kValueBytes * kTypicalSplitPositions * spec.head_dim;
  if (shape.quantised && !spec.borrows) attend.spare_shares = ceil_div(pairs, kAppendedPairs);
  if (shape.splits_of(spec) > 1) add(TaskKind::kMerge, pairs);
}

}  // namespace

std::vector<int> choose_k_splits(const Program& program, const StepShape& shape) {
  std::vector<int> splits;
  for (const TiledOp& op : program.ops) {
    // A worker that takes more weight rows and fewer columns reads less of the input, which at 64
    // rows outweighs the weights.
    const bool narrows = op.ending == Ending::kResidual || op.ending == Ending::kBranch;
    splits.push_back(shape.wide && narrows && !op.exchanged && !op.routing.present()
                         ? choose_split_k(op.outputs, op.inputs)
                         : 1);
  }
  return splits;
}

std::vector<Phase> phases_of(const Program& program, const StepShape& shape,
                             const std::vector<int>& k_splits) {
  std::vector<Phase> phases;
  for (const Stage& stage : program.stages) {
    if (stage.kind == TaskKind::kAttend) {
      add_attention(program.attentions[stage.op], stage, shape, phases);
      continue;
    }
    if (stage.kind == TaskKind::kRecur) {
      const DeltaNetSpec& spec = program.recurrences[stage.op];
      phases.push_back({.kind = stage.kind,
                        .stage = &stage,
                        .units = shape.rows * spec.value_heads,
                        .bytes_per_unit = 2 * spec.head_state_bytes()});
      continue;
    }
    const TiledOp& op = program.ops[stage.op];
    const bool head = op.ending == Ending::kLogits;
    if (head && shape.outputs == 0) break;
    const auto add_tiles = [&](TaskKind kind, int outputs) -> Phase& {
      return phases.emplace_back(Phase{.kind = kind,
                                       .stage = &stage,
                                       .units = ceil_div(outputs, kTileRows),
                                       .granule = shape.wide ? kWideTiles : 1});
    };
    Phase& tiles = add_tiles(stage.kind, op.outputs);
    if (stage.kind != TaskKind::kGemm) continue;
    tiles.k_splits = k_splits[stage.op];
    tiles.bytes_per_unit = matrix_bytes(op.quantised, kTileRows, op.inputs) / tiles.k_splits;
    tiles.routed = op.routing.present();
    if (tiles.routed) tiles.bytes_per_unit *= op.routing.experts_per_row();
    // With few rows, a task adds the experts' results up itself, which spares a sync point.
    if (tiles.routed && (op.ending == Ending::kGated || shape.wide)) {
      tiles.kind = TaskKind::kExperts;
      if (op.ending == Ending::kGated) continue;
      add_tiles(TaskKind::kMix, op.outputs);
    }
    if (op.exchanged || k_splits[stage.op] > 1) {
      add_tiles(head ? TaskKind::kGather : TaskKind::kSum, head ? program.vocab : op.outputs)
          .follows_exchange = op.exchanged;
    }
    if (head)
      phases.push_back({.kind = TaskKind::kSample, .stage = &stage, .units = shape.outputs});
  }
  return phases;
}

}  // namespace longwave
