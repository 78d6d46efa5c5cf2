#include "devices/cpu/weights.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "formats/bf16.hpp"

namespace longwave::cpu {
namespace {

/// Progress is reported, and the load can be abandoned, after each piece of this size.
constexpr int64_t kPieceBytes = int64_t{64} << 20;

/// A rearranged tensor can be read only as bf16 or as f32.
DType held_type(const Tensor& tensor) {
  return tensor.selection && tensor.dtype == DType::kF16 ? DType::kF32 : tensor.dtype;
}

int64_t held_bytes(const Tensor& tensor) {
  return tensor.elements() * static_cast<int64_t>(dtype_bytes(held_type(tensor)));
}

/// The parts of one fused matrix: a stage's, or one of its experts'.
struct Fused {
  std::span<const Projection> parts;
  WeightFormat format = WeightFormat::kBf16;
  const Routing* chosen_by = nullptr;  // unless every step reads it

  /// With the biases.
  [[nodiscard]] int64_t bytes() const {
    int64_t sum = is_quantised(format) ? StripMatrix::bytes(parts, format) : 0;
    for (const Projection& part : parts)
      sum += (is_quantised(format) ? 0 : held_bytes(part.weight)) + held_bytes(part.bias);
    return sum;
  }

  /// What a step of one row reads, in the mean, of `size` bytes of it.
  [[nodiscard]] int64_t per_step(int64_t size) const {
    return chosen_by != nullptr ? size / chosen_by->experts * chosen_by->top_k : size;
  }

  void count(int64_t size, WeightBytes& counts) const {
    counts.total += size;
    counts.per_step += per_step(size);
    if (chosen_by != nullptr) counts.expert += size / chosen_by->experts;
  }
};

std::vector<Fused> matrices_of(const Program& program, const Stage& stage) {
  if (stage.kind != TaskKind::kGemm) return {{stage.parts}};
  const TiledOp& op = program.ops[stage.op];
  if (!op.routing.present()) return {{stage.parts, op.quantised.format}};
  std::vector<Fused> experts;
  for (int expert = 0; expert < op.routing.all_experts(); ++expert) {
    const std::span<const Projection> parts = stage.parts_of(expert, op.routing);
    // Makers often leave the shared experts unquantised.
    experts.push_back(expert < op.routing.experts
                          ? Fused{parts, op.quantised.format, &op.routing}
                          : Fused{parts, quantised_layout(parts, op.ending).format});
  }
  return experts;
}

/// Elements [first, end), to their places in a matrix with no gaps.
void copy(const Tensor& tensor, int64_t first, int64_t end, std::byte* matrix) {
  if (held_type(tensor) == DType::kBf16) {
    return read_bf16(
        tensor, first,
        {reinterpret_cast<uint16_t*>(matrix) + first, static_cast<size_t>(end - first)});
  }
  if (held_type(tensor) == DType::kF32) {
    return read_f32(tensor, first,
                    {reinterpret_cast<float*>(matrix) + first, static_cast<size_t>(end - first)});
  }
  while (first < end) {
    const int64_t count = std::min(end - first, tensor.cols - first % tensor.cols);
    const Tensor run = tensor.part(first / tensor.cols, 1, first % tensor.cols, count);
    std::copy_n(run.data, run.bytes(), matrix + first * dtype_bytes(tensor.dtype));
    first += count;
  }
}

class Loader {
 public:
  Loader(const Program& program, Team& team, int packing_lanes,
         const std::function<void(int64_t, int64_t)>& on_progress)
      : program_(program),
        team_(team),
        packing_lanes_(packing_lanes),
        total_bytes_(weight_bytes(program).total),
        on_progress_(on_progress) {}

  void borrow_from(const Program& target, const Weights& lent) {
    target_ = &target;
    lent_ = &lent;
  }

  Weights load() {
    weights_.tiled.resize(program_.ops.size());
    weights_.attentions.resize(program_.attentions.size());
    weights_.recurrences.resize(program_.recurrences.size());
    for (const Stage& stage : program_.stages) {
      if (stage.kind == TaskKind::kRecur) {
        weights_.recurrences[stage.op].push_back(recurrent(stage));
        continue;
      }
      StageWeights loaded{.stage = &stage,
                          .branch_norm = factors(stage.branch_norm),
                          .next_norm = factors(stage.next_norm),
                          .query_norm = factors(stage.query_norm),
                          .key_norm = factors(stage.key_norm),
                          .sinks = values_of(stage.sinks),
                          .choice_bias = values_of(stage.choice_bias),
                          .expert_scales = values_of(stage.expert_scales),
                          .second_norm = factors(stage.second_norm),
                          .residual_factor = values_of(stage.residual_factor)};
      for (const Norm& norm : stage.more_norms) loaded.more_norms.push_back(factors(norm));
      if (!stage.next_norm.present()) loaded.next_norm.assign(program_.hidden, 1);
      const bool routed = stage.kind == TaskKind::kGemm && program_.ops[stage.op].routing.present();
      for (const op::Features::Piece& piece : stage.pieces)
        loaded.piece_norms.push_back(factors(piece.norm));
      std::vector<Matrix>& parts = weights_.parts.emplace_back();
      const Stage* lender = target_ != nullptr ? target_->lender_to(stage) : nullptr;
      if (lender == nullptr) {
        for (const Fused& fused : matrices_of(program_, stage))
          (routed ? loaded.experts.emplace_back() : parts) = matrices(stage, fused);
      }
      loaded.parts = lender != nullptr ? borrow(*lender) : parts;
      if (stage.all_reduce != kNoAllReduce) {
        loaded.late_bias.resize(program_.hidden);
        if (!routed) std::swap(loaded.late_bias, parts[0].bias);
      }
      (stage.kind == TaskKind::kAttend ? weights_.attentions : weights_.tiled)[stage.op].push_back(
          std::move(loaded));
    }
    advance(0);
    return std::move(weights_);
  }

 private:
  void advance(int64_t bytes) {
    done_bytes_ += bytes;
    if (on_progress_) on_progress_(done_bytes_, total_bytes_);
  }

  std::span<const Matrix> borrow(const Stage& lender) {
    const std::span<const Matrix> parts = lent_->tiled[lender.op][lender.instance].parts;
    if (lender.kind != TaskKind::kGemm) return parts;
    const Tensor& weight = lender.parts[0].weight;
    weights_.all_bf16 = weights_.all_bf16 && weight.dtype == DType::kBf16 &&
                        !std::holds_alternative<StripMatrix>(parts[0].values);
    if (const auto* packed = std::get_if<PackedMatrix>(&parts[0].values))
      weights_.packed_away.per_step += held_bytes(weight) - packed->bytes;
    return parts;
  }

  std::vector<float> factors(const Norm& norm) {
    done_bytes_ += held_bytes(norm.weight);
    return norm.factors();
  }

  std::vector<float> values_of(const Tensor& vector) {
    done_bytes_ += held_bytes(vector);
    std::vector<float> values(vector.elements());
    if (vector.present()) read_f32(vector, 0, values);
    return values;
  }

  StageWeights recurrent(const Stage& stage) {
    const op::DeltaNet& layer = stage.recurrent;
    StageWeights loaded{.stage = &stage, .recurrent = {layer, state_floats_}};
    state_floats_ += layer.spec.value_heads * HeadState(layer.spec).size;
    for (const Tensor& tensor : layer.tensors()) {
      if (tensor != layer.rate_weight && tensor != layer.decay_weight)
        done_bytes_ += held_bytes(tensor);
    }
    std::vector<Matrix>& parts = weights_.parts.emplace_back();
    for (const Tensor& matrix : {layer.rate_weight, layer.decay_weight}) {
      parts.push_back({layer.spec.value_heads, static_cast<int>(matrix.cols), copy_of(matrix),
                       std::vector<float>(matrix.rows)});
      weights_.all_bf16 = weights_.all_bf16 && matrix.dtype == DType::kBf16;
    }
    loaded.parts = parts;
    return loaded;
  }

  std::vector<Matrix> matrices(const Stage& stage, const Fused& fused) {
    std::vector<Matrix> held;
    if (is_quantised(fused.format)) {
      held.push_back(quantised_matrix(stage, fused));
      return held;
    }
    for (const Projection& part : fused.parts) {
      held.push_back(matrix(stage, part));
      if (const auto* packed = std::get_if<PackedMatrix>(&held.back().values))
        fused.count(held_bytes(part.weight) - packed->bytes, weights_.packed_away);
    }
    return held;
  }

  Tensor copy_of(const Tensor& tensor) {
    auto* values = static_cast<std::byte*>(weights_.memory.emplace_back(held_bytes(tensor)).data());
    const auto value_bytes = static_cast<int64_t>(dtype_bytes(held_type(tensor)));
    for (int64_t piece = 0; piece < tensor.elements(); piece += kPieceBytes / value_bytes) {
      const int64_t size = std::min(kPieceBytes / value_bytes, tensor.elements() - piece);
      team_.run([&](int worker) {
        copy(tensor, piece + size * worker / team_.workers(),
             piece + size * (worker + 1) / team_.workers(), values);
      });
      advance(size * value_bytes);
    }
    return {.dtype = held_type(tensor),
            .rows = tensor.rows,
            .cols = tensor.cols,
            .data = values,
            .recipe = {}};
  }

  Matrix quantised_matrix(const Stage& stage, const Fused& fused) {
    const TiledOp& op = program_.ops[stage.op];
    const int rows = fused_rows(fused.parts);
    Matrix result{rows, op.inputs, StripMatrix(fused.parts, op.ending, fused.format, team_),
                  std::vector<float>(rows)};
    for (int row = 0; row < rows; ++row) {
      const MatrixRow from = fused_row(fused.parts, op.ending, row, &Projection::bias);
      if (from.tensor->present()) read_f32(*from.tensor, from.row, {&result.bias[row], 1});
      result.bias[row] *= op.factor;
    }
    weights_.all_bf16 = false;
    advance(fused.bytes());
    return result;
  }

  Matrix matrix(const Stage& stage, const Projection& part) {
    const Tensor& weight = part.weight;
    Matrix result{static_cast<int>(weight.rows), static_cast<int>(weight.cols), {}, {}};
    if (stage.kind != TaskKind::kGemm) {
      const Tensor table = copy_of(weight);
      if (&stage == &program_.stages.front()) embedding_ = table;
      result.values = table;
      return result;
    }
    result.bias.resize(weight.rows);
    if (part.bias.present()) read_f32(part.bias, 0, result.bias);
    for (float& value : result.bias) value *= program_.ops[stage.op].factor;
    done_bytes_ += held_bytes(part.bias);

    const bool tied = &stage == program_.head() && program_.tied();
    weights_.all_bf16 = weights_.all_bf16 && weight.dtype == DType::kBf16;
    PackingReport& packing = weights_.packing;
    ++packing.matrices;
    std::optional<PackedMatrix> packed;
    if (packing_lanes_ > 0) packed = pack(weight, packing_lanes_, team_);
    if (!packed) {
      result.values = tied ? embedding_ : copy_of(weight);
      return result;
    }
    ++packing.packed_matrices;
    packing.values += weight.elements();
    packing.outliers += packed->outliers;
    packing.bytes += packed->bytes;
    result.values = *std::move(packed);
    advance(tied ? 0 : held_bytes(weight));
    return result;
  }

  const Program& program_;
  Team& team_;
  int packing_lanes_;
  int64_t done_bytes_ = 0;
  int64_t total_bytes_;
  const std::function<void(int64_t, int64_t)>& on_progress_;
  const Program* target_ = nullptr;
  const Weights* lent_ = nullptr;
  Weights weights_;
  Tensor embedding_;
  size_t state_floats_ = 0;  // of the layers so far
};

}  // namespace

WeightBytes weight_bytes(const Program& program, const Program* target) {
  WeightBytes bytes;
  for (const Stage& stage : program.stages) {
    int64_t vectors = held_bytes(stage.sinks) + held_bytes(stage.choice_bias) +
                      held_bytes(stage.expert_scales) + held_bytes(stage.residual_factor);
    for (const Norm& norm : stage.more_norms) vectors += held_bytes(norm.weight);
    for (const op::Features::Piece& piece : stage.pieces) vectors += held_bytes(piece.norm.weight);
    for (const Norm* norm : {&stage.branch_norm, &stage.second_norm, &stage.next_norm,
                             &stage.query_norm, &stage.key_norm}) {
      vectors += held_bytes(norm->weight);
    }
    for (const Tensor& tensor : stage.recurrent.tensors()) vectors += held_bytes(tensor);
    bytes.per_step += vectors;
    bytes.total += vectors;
    for (const Fused& fused : matrices_of(program, stage)) {
      const int64_t size = fused.bytes();
      if (target != nullptr && target->lender_to(stage) != nullptr) {
        bytes.per_step += stage.kind == TaskKind::kGemm ? size : 0;
        continue;
      }
      if (stage.kind != TaskKind::kGemm) {
        bytes.total += program.tied() && &stage == &program.stages.front() ? 0 : size;
        continue;
      }
      fused.count(size, bytes);
      if (!is_quantised(fused.format)) continue;
      const int64_t plain =
          Bf16Format::bytes(fused_rows(fused.parts), program.ops[stage.op].inputs);
      bytes.saved += fused.per_step(plain - size);
    }
  }
  return bytes;
}

int packing_lanes(FormatChoice format, const Kernels& kernels, int64_t bytes_per_step,
                  const Host& host) {
  constexpr int64_t kLeastCacheBytes = int64_t{32} << 20;
  const bool wanted = !format ? bytes_per_step > std::max(host.cache_bytes, kLeastCacheBytes)
                              : format == WeightFormat::kPacked;
  return wanted && kernels.packed_gemm != nullptr ? kernels.lanes : 0;
}

Weights load_weights(const Program& program, Team& team, int packing_lanes,
                     const std::function<void(int64_t, int64_t)>& on_progress) {
  return Loader(program, team, packing_lanes, on_progress).load();
}

Weights load_draft_weights(const Program& program, Team& team, int packing_lanes,
                           const Program& target, const Weights& lent) {
  const std::function<void(int64_t, int64_t)> no_progress;
  Loader loader(program, team, packing_lanes, no_progress);
  loader.borrow_from(target, lent);
  return loader.load();
}

}  // namespace longwave::cpu
