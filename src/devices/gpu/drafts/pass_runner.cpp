#include "devices/gpu/drafts/pass_runner.hpp"

#include <algorithm>

#include "devices/gpu/drafts/features.hpp"
#include "devices/gpu/logits_processing.hpp"
#include "devices/gpu/step_descriptor.hpp"

namespace longwave::gpu {
namespace {

using kernels::DraftLaunch;
using kernels::KeptRows;

static_assert(kMostDraftRows <= kernels::kMaxRows && kMostDraftRows <= DraftLaunch::kMostRows);

bool needs_prefill(const AttentionSpec& spec) { return spec.sees_ahead || spec.heads == 0; }

int stride_of(const Tensor& table) {
  return round_up(static_cast<int>(table.cols), wave::kBlockCols);
}

}  // namespace

PassRunner::PassRunner(Driver& driver, const Graph& pass, bool reads_prompts, const Weights& target,
                       const BackendOptions& options, Arena& arena)
    : driver_(driver),
      target_(target),
      program_(lower_pass(pass)),
      in_one_launch_(std::ranges::none_of(program_.step.attentions, needs_prefill)) {
  const int max_rows = reads_prompts ? options.max_rows : kMostDraftRows;
  reserve_vectors();
  const Program& step = program_.step;
  if (step.stages.empty()) {
    arena.reserve(kept_features_, int64_t{max_rows} * pass.hidden);
    return;
  }
  weights_ = std::make_unique<Weights>(step, max_rows, target);
  const int max_outputs = step.head() != nullptr ? kMostDraftRows : 0;
  if (in_one_launch_ || max_outputs > 0)
    megakernel_ =
        std::make_unique<Megakernel>(driver, step, *weights_, options, max_outputs, arena);
  if (!in_one_launch_ || reads_prompts)
    prefill_ =
        std::make_unique<Prefill>(driver, step, *weights_, options, max_rows, options.slots, arena);
  arena.reserve(unused_tokens_, max_outputs);
  if (!program_.finishes_logits()) return;
  kernels::LogitBuffers& finished = launch_.logits.finished;
  finished.vocab = pass.vocab;
  finished.stride = round_up(pass.vocab, wave::kWideRows);
  arena.reserve(finished.logits, int64_t{max_outputs} * finished.stride);
  arena.reserve(finished.tile_maxima, int64_t{max_outputs} * finished.stride / kTileRows);
  arena.reserve(finished.last_tokens, options.slots);
}

void PassRunner::reserve_vectors() {
  for (const PassProgram::Features& features : program_.features) {
    if (features.table.present() && !target_.embeds_with(features.table))
      own_table_ = features.table;
    for (const op::Features::Piece& piece : features.pieces)
      std::ranges::copy(piece.norm.factors(), std::back_inserter(norm_factors_));
  }
  vectors_.reserve(table_, own_table_.rows * stride_of(own_table_));
  vectors_.reserve(norms_, std::ssize(norm_factors_));
  if (!program_.tokens.empty()) vectors_.reserve(places_, target_.program().vocab);
}

void PassRunner::upload(const Uploader::Progress& on_progress) {
  if (weights_) weights_->upload(driver_, on_progress);
  if (vectors_.bytes() == 0) return;
  vectors_.commit(driver_);
  if (!norm_factors_.empty())
    driver_.upload(norms_, norm_factors_.data(), std::span(norm_factors_).size_bytes());
  if (places_ != nullptr) {
    std::vector<int32_t> places(target_.program().vocab, -1);
    for (int32_t place = 0; const int32_t token : program_.tokens) places[token] = place++;
    driver_.upload(places_, places.data(), std::span(places).size_bytes());
  }
  if (!own_table_.present()) return;
  const int stride = stride_of(own_table_);
  Uploader(driver_, own_table_.rows * stride * int64_t{sizeof(wave::Bf16)}, on_progress)
      .upload(table_, own_table_.rows, stride, own_table_);
}

void PassRunner::bind(const KvCache& cache) {
  pools_ = cache.view_of_draft(program_.step);
  if (megakernel_) megakernel_->bind(pools_, nullptr);
  describe_pieces();
  launch_.join.table = own_table_.present() ? kernels::RowTable{table_, {}} : target_.view().table;
  launch_.join.table_stride =
      own_table_.present() ? stride_of(own_table_) : target_.view().hidden_stride;
  launch_.logits.places = places_;
  draws_.buffers = launch_.logits.finished;
  draws_.draws_all = true;
}

void PassRunner::describe_pieces() {
  const int hidden = target_.program().hidden;
  const float* norm = norms_;
  for (const PassProgram::Features& features : program_.features) {
    const int embedded = features.table.present() ? features.pieces[0].size : 0;
    for (int first = 0; const op::Features::Piece& piece : features.pieces) {
      kernels::FeaturePiece& described = pieces_.emplace_back();
      described.size = piece.size;
      described.epsilon = piece.norm.epsilon;
      if (piece.norm.present()) described.norm = std::exchange(norm, norm + piece.size);
      if (weights_) {
        const Weights::Rows input = features.joined ? weights_->joined() : weights_->input();
        described.input = input.values + first;
        described.target_stride = input.stride;
      } else {
        described.kept = kept_features_ + first;
        described.target_stride = hidden;
      }
      firsts_.push_back(first < embedded ? kEmbedded : first - embedded);
      first += piece.size;
    }
  }
  kept_ = {kept_features_, hidden};
}

void PassRunner::submit(const DraftStep& step, KeptRows from, QueuedTokens queued,
                        int32_t* tokens) {
  for (size_t i = 0; i < pieces_.size(); ++i) {
    if (firsts_[i] != kEmbedded) pieces_[i].source = {from.values + firsts_[i], from.stride};
  }
  launch_.queued = queued;
  join_features(driver_, launch_, pieces_, static_cast<int>(step.rows.size()), [&](int row) {
    return DraftLaunch::Source{step.rows[row].token, step.sources[row]};
  });
  if (!weights_) return;
  run_step(step, tokens);
  if (program_.finishes_logits() && !step.outputs.empty()) finish_logits(step, from, tokens);
}

// Where the step kernel's tokens are not the draft's, it takes the cheapest draw.
void PassRunner::run_step(const DraftStep& step, int32_t* tokens) {
  std::span<const Row> rows = step.rows;
  if (program_.step.stages.front().kind == TaskKind::kInput) rows = numbered(rows, rows_);
  outputs_.clear();
  for (const Output& output : step.outputs)
    outputs_.push_back(program_.finishes_logits() ? Output{.sampling = {}, .row = output.row}
                                                  : output);
  for (int32_t row = 0; program_.keeps_logits && row < std::ssize(rows); ++row)
    outputs_.push_back({.sampling = {}, .row = row});
  const Megakernel::Target target{program_.keeps_logits ? unused_tokens_ : tokens, 0};

  kept_.stride = weights_->view().hidden_stride;
  if (in_one_launch_ && Megakernel::takes(rows)) {
    megakernel_->submit(rows, outputs_, target);
    kept_.values = megakernel_->residuals();
  } else {
    const int pages = pages_per_split(program_.step, kernels::Batch::kNarrow, /*quantised=*/false);
    const int split_rows = leading_rows(rows, kernels::kNarrowRows);
    kept_.values = prefill_->submit({rows, outputs_, split_rows, pages}, pools_, nullptr, nullptr);
    if (!outputs_.empty()) megakernel_->submit_head(kept_.values, rows, outputs_, target);
  }
  if (program_.keeps_logits)
    kept_ = {megakernel_->logit_buffers().logits, megakernel_->logit_buffers().stride};
}

void PassRunner::finish_logits(const DraftStep& step, KeptRows from, int32_t* tokens) {
  const kernels::LogitBuffers& own = megakernel_->logit_buffers();
  launch_.job = DraftLaunch::Job::kLogits;
  launch_.logits.own = {own.logits, own.stride};
  launch_.logits.added = program_.adds_features ? from : KeptRows{};
  launch_.row_count = draws_.job_count = static_cast<int>(step.outputs.size());
  for (int i = 0; i < launch_.row_count; ++i) {
    launch_.sources[i].row = step.sources[step.outputs[i].row];
    draws_.jobs[i] = logits_job(step.rows, step.outputs, i);
  }
  driver_.serve_draft(launch_);
  draws_.tokens = tokens;
  driver_.process_logits(draws_);
}

void PassRunner::read_logits(std::span<float> logits) {
  download_logits(
      driver_, program_.finishes_logits() ? draws_.buffers : megakernel_->logit_buffers(), logits);
}

void PassRunner::throw_if_stalled() const {
  if (megakernel_) megakernel_->throw_if_stalled();
}

int64_t PassRunner::weight_bytes() const {
  return vectors_.bytes() + (weights_ ? weights_->bytes() : 0);
}

int64_t PassRunner::bytes_per_step() const {
  return (weights_ ? weights_->bytes_per_step() : 0) +
         static_cast<int64_t>(std::span(norm_factors_).size_bytes());
}

}  // namespace longwave::gpu
