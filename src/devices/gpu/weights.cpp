#include "devices/gpu/weights.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numbers>
#include <ranges>
#include <utility>

#include "devices/gpu/lowering.hpp"
#include "formats/quantised.hpp"

namespace longwave::gpu {
namespace {

constexpr int64_t kValueBytes = sizeof(wave::Bf16);

/// Pads with zeros to `width`.
void append(std::vector<float>& values, const std::vector<float>& more, size_t width) {
  values.insert(values.end(), more.begin(), more.end());
  values.resize(values.size() + width - more.size());
}

std::vector<float> bias_of(std::span<const Projection> parts, const TiledOp& op) {
  std::vector<float> bias(op.outputs);
  for (int row = 0; row < op.outputs; ++row) {
    const MatrixRow source = fused_row(parts, op.ending, row);
    const auto part = std::ranges::find(parts, source.tensor,
                                        [](const Projection& each) { return &each.weight; });
    if (part->bias.present()) read_f32(part->bias, source.row, std::span(&bias[row], 1));
  }
  return bias;
}

std::vector<float> scaled(std::vector<float> values, float factor) {
  for (float& value : values) value *= factor;
  return values;
}

/// Empty if it is absent.
std::vector<float> floats_of(const Tensor& vector) {
  std::vector<float> values(vector.present() ? vector.elements() : 0);
  if (vector.present()) read_f32(vector, 0, values);
  return values;
}

/// As DeviceRecurrence::convolutions. The taps that a short one lacks are the oldest.
void append_convolutions(const op::DeltaNet& layer, std::vector<float>& all) {
  using kernels::kHeadChannels, kernels::kRecurrentDim, kernels::kTaps;
  const DeltaNetSpec& spec = layer.spec;
  const size_t first = all.size();
  all.resize(first + size_t{kTaps} * kHeadChannels * spec.value_heads);
  for (size_t part = 0; part < layer.convolutions.size(); ++part) {
    const std::vector<float> stored = floats_of(layer.convolutions.at(part));
    for (size_t head = 0; std::cmp_less(head, spec.value_heads); ++head) {
      const size_t source =
          (part < 2 ? head / spec.group_heads() : head) * kRecurrentDim * spec.taps;
      for (int i = 0; i < kRecurrentDim * spec.taps; ++i) {
        const size_t tap = (head + 1) * kTaps - spec.taps + i % spec.taps;
        all[first + tap * kHeadChannels + part * kRecurrentDim + i / spec.taps] =
            stored[source + i];
      }
    }
  }
}

/// Of the LayerInputs; absent if there are none.
Tensor layer_table(const Program& program) {
  for (const Stage& stage : program.stages) {
    if (stage.kind == TaskKind::kEmbed && program.ops[stage.op].ending == Ending::kLayerInputs)
      return stage.parts[0].weight;
  }
  return {};
}

/// Of one instance.
int matrices_of(const TiledOp& op) { return std::max(1, op.routing.all_experts()); }

std::vector<uint64_t> turns_of(const Rope& rope) {
  std::vector<uint64_t> fractions;
  for (const double radians : rope.inverse_frequencies) {
    const double turns = radians / (2 * std::numbers::pi);
    fractions.push_back(static_cast<uint64_t>(std::ldexp(turns - std::floor(turns), 64)));
  }
  return fractions;
}

}  // namespace

Weights::Weights(const Program& program, int input_rows, WeightFormat format)
    : Weights(program, input_rows, format, nullptr) {}

Weights::Weights(const Program& program, int input_rows, const Weights& target)
    : Weights(program, input_rows, target.format_, &target) {}

Weights::Weights(const Program& program, int input_rows, WeightFormat format, const Weights* lender)
    : program_(program),
      format_(format),
      lender_(lender),
      view_(lower(program)),
      stacks_(program.ops.size()) {
  if (const Stage* own = program.head();
      own != nullptr && lender != nullptr && lender->program_.lender_to(*own) != nullptr)
    borrowed_head_ = own->op;
  for (int op = 0; op < std::ssize(program.ops); ++op) {
    hold_op_vectors(op);
    if (!multiplies(op) || op == borrowed_head_) continue;
    if (program.ops[op].operand == Operand::kJoined) joined_stride_ = view_.ops[op].cols;
    const auto stack_in = [&](auto layout) {
      return MatrixStack(view_.ops[op].rows * matrices_of(program.ops[op]), view_.ops[op].cols,
                         static_cast<int>(program.instances(op).size()), layout);
    };
    const QuantisedBlock layout = program.ops[op].quantised;
    stacks_[op] = is_quantised(layout.format) ? stack_in(layout) : stack_in(format);
  }
  for (int op = 0; op < std::ssize(program.attentions); ++op) hold_attention_vectors(op);
  hold_recurrent_vectors();
  if (lender == nullptr && packs() && !head().quantised() && !program.sharded()) {
    screen_arena_.reserve(screen_, head().values() / int64_t{sizeof(wave::BytePlane)});
    screen_arena_.reserve(screen_rows_, head().view().rows);
  }
  const bool embeds = program.stages.front().kind == TaskKind::kEmbed;
  arena_.reserve(table_, (embeds ? table_rows() : input_rows) * view_.hidden_stride);
  arena_.reserve(joined_, int64_t{std::max(input_rows, kernels::kMaxRows)} * joined_stride_);
  if (const Tensor table = layer_table(program); table.present())
    arena_.reserve(layer_table_, table.elements());
  arena_.reserve(expert_counters_.on_device, 1);
  for (wave::Matrix*& matrices : tiled_) arena_.reserve(matrices, kernels::kMaxOps);
}

bool Weights::embeds_with(const Tensor& table) const {
  const Stage& first = program_.stages.front();
  return first.kind == TaskKind::kEmbed && first.parts[0].weight == table;
}

bool Weights::borrows_table() const {
  const Stage& first = program_.stages.front();
  return lender_ != nullptr && first.kind == TaskKind::kEmbed &&
         lender_->embeds_with(first.parts[0].weight);
}

// A draft may embed more tokens than its head has.
int64_t Weights::table_rows() const {
  const Stage& first = program_.stages.front();
  if (first.kind != TaskKind::kEmbed || program_.tied() || borrows_table()) return 0;
  return std::max<int64_t>(program_.vocab, first.parts[0].weight.rows);
}

template <class T>
void Weights::hold(const T*& target, std::vector<T> values) {
  if (values.empty()) return;
  arena_.reserve(target, std::ssize(values));
  vector_uploads_.emplace_back([&target, values = std::move(values)](Driver& driver) {
    driver.upload(const_cast<T*>(target), values.data(), std::span(values).size_bytes());
  });
}

void Weights::hold_op_vectors(int op) {
  const TiledOp& tiled = program_.ops[op];
  kernels::DeviceOp& lowered = view_.ops[op];
  std::vector<float> biases;
  std::vector<float> next_norms;
  for (const Stage* stage : program_.instances(op)) {
    if (tiled.has_bias && !tiled.routing.present())
      append(biases, scaled(bias_of(stage->parts, tiled), tiled.factor), lowered.rows);
    if (tiled.ending != Ending::kResidual) continue;
    append(next_norms,
           stage->next_norm.present() ? stage->next_norm.factors()
                                      : std::vector<float>(tiled.outputs, 1),
           lowered.rows);
  }
  hold(lowered.bias, std::move(biases));
  hold(lowered.next_norm, std::move(next_norms));
  if (lowered.routed) hold_expert_vectors(op);
  if (tiled.kind != TaskKind::kGemm) hold_norm_vectors(op);
}

void Weights::hold_expert_vectors(int op) {
  const TiledOp& tiled = program_.ops[op];
  kernels::DeviceOp& lowered = view_.ops[op];
  std::vector<float> biases;
  std::vector<float> choice_biases;
  std::vector<float> scales;
  for (const Stage* stage : program_.instances(op)) {
    for (int expert = 0; tiled.has_bias && expert < tiled.routing.all_experts(); ++expert)
      append(biases, bias_of(stage->parts_of(expert, tiled.routing), tiled), lowered.rows);
    if (tiled.ending != Ending::kGated) continue;
    if (tiled.routing.scores == Routing::Scores::kSigmoid)
      append(choice_biases, floats_of(stage->choice_bias), tiled.routing.experts);
    if (stage->expert_scales.present())
      append(scales, floats_of(stage->expert_scales), view_.routing.logit_stride);
  }
  hold(lowered.experts.bias, std::move(biases));
  hold(lowered.experts.choice_bias, std::move(choice_biases));
  hold(lowered.experts.scales, std::move(scales));
}

void Weights::hold_norm_vectors(int op) {
  kernels::DeviceOp& lowered = view_.ops[op];
  std::vector<float> branch_norms;
  std::vector<float> more_norms;
  std::vector<float> factors;
  for (const Stage* stage : program_.instances(op)) {
    if (stage->branch_norm.present() || program_.ops[op].tap > 0)
      append(branch_norms, stage->branch_norm.factors(), lowered.rows);
    if (stage->second_norm.present())
      append(more_norms, stage->second_norm.factors(), lowered.rows);
    std::vector<Norm> views = stage->more_norms;
    views.resize(lowered.views);
    for (const Norm& view : views) append(more_norms, view.factors(), lowered.rows);
    factors.push_back(stage->residual_factor.present() ? floats_of(stage->residual_factor)[0] : 1);
  }
  lowered.norms = {};
  hold(lowered.norms.branch, std::move(branch_norms));
  hold(lowered.norms.more, std::move(more_norms));
  if (std::ranges::count(factors, 1.0F) < std::ssize(factors))
    hold(lowered.norms.residual_factors, std::move(factors));
}

void Weights::hold_attention_vectors(int op) {
  const AttentionSpec& spec = program_.attentions[op];
  kernels::DeviceAttention& lowered = view_.attentions[op];
  std::vector<float> norms;
  std::vector<float> sinks;
  for (const Stage* stage : program_.instances(op, /*of_attention=*/true)) {
    const Norm& key_norm = program_.owner_of_keys(*stage).key_norm;
    for (const Norm* norm : {spec.heads > 0 ? &stage->query_norm : &key_norm, &key_norm})
      append(norms, norm->factors(), norm->weight.elements());
    append(sinks, scaled(floats_of(stage->sinks), std::numbers::log2e_v<float>),
           stage->sinks.present() ? spec.heads : 0);
  }
  hold(spec.norm.scope == QkNorm::Scope::kHead ? lowered.head_norms : lowered.projection_norms,
       std::move(norms));
  hold(lowered.sinks, std::move(sinks));
  hold(lowered.rope_turns, turns_of(spec.rope));
}

void Weights::hold_recurrent_vectors() {
  std::vector<float> convolutions;
  std::vector<wave::Bf16> logit_weights;
  std::vector<float> decays;
  std::vector<float> norms;
  std::vector<uint16_t> row(view_.hidden_stride);
  for (const Stage& stage : program_.stages) {
    if (stage.kind != TaskKind::kRecur) continue;
    const op::DeltaNet& layer = stage.recurrent;
    append_convolutions(layer, convolutions);
    const std::vector<float> logs = floats_of(layer.decay_log);
    const std::vector<float> biases = floats_of(layer.decay_bias);
    for (int head = 0; head < layer.spec.value_heads; ++head) {
      for (const Tensor* matrix : {&layer.rate_weight, &layer.decay_weight}) {
        read_padded_row(*matrix, head, row);
        for (const uint16_t bits : row) logit_weights.push_back({bits});
      }
      decays.insert(decays.end(),
                    {biases[head], std::exp(logs[head]) * std::numbers::log2e_v<float>});
    }
    append(norms, layer.norm.factors(), kernels::kRecurrentDim);
  }
  kernels::DeviceRecurrence& lowered = view_.recurrence;
  recurrent_bytes_ = std::ssize(std::as_bytes(std::span(logit_weights))) +
                     std::ssize(std::as_bytes(std::span(convolutions)));
  // Prefill's GEMM reads whole wide tiles.
  if (!logit_weights.empty())
    logit_weights.resize(logit_weights.size() + wave::kWideRows * row.size());
  hold(lowered.convolutions, std::move(convolutions));
  hold(lowered.logit_weights, std::move(logit_weights));
  hold(lowered.decays, std::move(decays));
  hold(lowered.norms, std::move(norms));
}

int64_t Weights::bytes_per_step() const {
  const int passed_over = view_.routing.all_experts - view_.routing.choices;
  const Stage* own = program_.head();
  return stack_bytes() + recurrent_bytes_ - passed_over * expert_bytes() +
         (own != nullptr ? head_bytes() - stacks_[own->op].bytes() : 0);
}

int64_t Weights::head_bytes() const {
  const Weights& owner = borrowed_head_ != kernels::kNoOp ? *lender_ : *this;
  return owner.screen_bytes() > 0 ? owner.screen_bytes() : head().bytes();
}

int64_t Weights::expert_bytes() const {
  int64_t bytes = 0;
  for (size_t op = 0; op < stacks_.size(); ++op)
    bytes += view_.ops[op].routed ? stacks_[op].bytes() / view_.routing.all_experts : 0;
  return bytes;
}

ExpertStats Weights::expert_stats() const {
  const auto read = [](int64_t& count) { return std::atomic_ref(count).load(); };
  return {read(expert_counters_.on_host->layers), read(expert_counters_.on_host->distinct)};
}

int64_t Weights::stack_bytes() const {
  int64_t bytes = 0;
  for (const MatrixStack& stack : stacks_) bytes += stack.bytes();
  return bytes;
}

bool Weights::has_quantised() const {
  return std::ranges::any_of(std::views::iota(0, static_cast<int>(stacks_.size())),
                             [&](int op) { return stack(op).quantised(); });
}

int Weights::deepest_tile_bytes() const {
  constexpr int kTileBlocks = 8;
  int bytes = 0;
  for (int op = 0; op < std::ssize(stacks_); ++op) {
    const kernels::StackedMatrices& view = stack(op).view();
    bytes = std::max(bytes, kTileBlocks * tile_depth(view.quantised.format) * view.block_bytes);
  }
  return bytes;
}

int64_t Weights::loading_bytes() const {
  return std::ranges::max_element(stacks_, {}, &MatrixStack::loading_bytes)->loading_bytes();
}

PackingReport Weights::packing() const {
  PackingReport report;
  for (const MatrixStack& stack : stacks_) stack.add_to(report);
  return report;
}

void Weights::upload(Driver& driver, const Uploader::Progress& on_progress) {
  arena_.commit(driver);
  host_counts_ = driver.allocate_host(sizeof(kernels::ExpertCounts));
  expert_counters_.on_host = new (host_counts_.get()) kernels::ExpertCounts{};
  for (const auto& upload : std::exchange(vector_uploads_, {})) upload(driver);

  const Tensor layers = layer_table(program_);
  int64_t total_bytes = (table_rows() * view_.hidden_stride + layers.elements()) * kValueBytes;
  for (const MatrixStack& stack : stacks_) total_bytes += stack.uploaded_bytes();
  Uploader uploader(driver, total_bytes, on_progress);
  for (int op = 0; op < std::ssize(program_.ops); ++op) {
    if (!multiplies(op)) continue;
    if (op != borrowed_head_) upload_stack(driver, uploader, op);
    describe_gemm(driver, op);
  }
  if (table_rows() > 0) {
    uploader.upload(table_, table_rows(), view_.hidden_stride,
                    program_.stages.front().parts[0].weight);
  }
  if (layers.present())
    uploader.upload(layer_table_, layers.rows, view_.layer_inputs.width, layers);
  view_.layer_inputs.table = layer_table_;
  view_.table = {table_, {}};
  if (program_.tied()) view_.table = {head().plain(), head().packed_instance(0)};
  if (borrows_table()) view_.table = lender_->view_.table;
  make_screen(driver);
}

void Weights::make_screen(Driver& driver) {
  if (borrowed_head_ != kernels::kNoOp) {
    view_.screen = lender_->view_.screen;
    view_.screen_rows = lender_->view_.screen_rows;
  }
  if (screen_bytes() == 0 || head().plain() != nullptr) {
    screen_arena_ = {};
    return;
  }
  screen_arena_.commit(driver);
  head().make_screen(driver, screen_, screen_rows_);
  view_.screen = screen_;
  view_.screen_rows = screen_rows_;
}

void Weights::write_input(Driver& driver, std::span<const uint16_t> rows) {
  const int hidden = program_.hidden;
  const int64_t run = hidden == view_.hidden_stride ? std::ssize(rows) : hidden;
  for (int64_t first = 0; first < std::ssize(rows); first += run) {
    driver.upload(table_ + first / hidden * view_.hidden_stride, &rows[first], run * kValueBytes);
  }
}

void Weights::upload_stack(Driver& driver, Uploader& uploader, int op) {
  const kernels::DeviceOp& gemm = view_.ops[op];
  const std::vector<const Stage*> instances = program_.instances(op);
  MatrixStack& stack = stacks_[op];
  const auto source_of = [&](int64_t row) {
    const Stage& stage = *instances[row / stack.view().rows];
    const auto expert = static_cast<int>(row % stack.view().rows / gemm.rows);
    return fused_row(gemm.routed ? stage.parts_of(expert, program_.ops[op].routing) : stage.parts,
                     gemm.ending, row % gemm.rows);
  };
  if (stack.quantised()) {
    stack.upload_quantised(driver, uploader, [&](int64_t strip, std::span<std::byte> blocks) {
      std::array<MatrixRow, wave::kBlockRows> rows{};
      for (int i = 0; i < wave::kBlockRows; ++i) rows[i] = source_of(strip * wave::kBlockRows + i);
      write_strip(stack.view().quantised, rows, gemm.cols, blocks);
    });
  } else {
    stack.upload(driver, uploader, [&](int64_t row, std::span<uint16_t> values) {
      const MatrixRow source = source_of(row);
      read_padded_row(*source.tensor, source.row, values);
    });
  }
}

void Weights::describe_gemm(Driver& driver, int op) {
  kernels::DeviceOp& gemm = view_.ops[op];
  const MatrixStack& stack = this->stack(op);
  static_cast<kernels::StackedMatrices&>(gemm) = stack.view();
  gemm.rows /= matrices_of(program_.ops[op]);
  if (stack.plain() == nullptr) return;
  view_.tiled_ops |= 1U << op;
  driver.upload_matrix(tiled_[0] + op, stack.plain(), stack.plain_rows(), gemm.cols,
                       wave::kBlockRows);
  driver.upload_matrix(tiled_[1] + op, stack.plain(), stack.plain_rows(), gemm.cols,
                       wave::kWideRows);
}

}  // namespace longwave::gpu
