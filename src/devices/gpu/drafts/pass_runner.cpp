#include "devices/gpu/drafts/pass_runner.hpp"

#include <algorithm>
#include <cassert>

#include "devices/gpu/drafts/features.hpp"
#include "devices/gpu/logits_processing.hpp"
#include "devices/gpu/step_descriptor.hpp"

namespace longwave::gpu {
namespace {

using kernels::DraftLaunch;
using kernels::KeptRows;

static_assert(kMostDraftRows <= kernels::kMaxRows && kMostDraftRows <= DraftLaunch::kMostRows);

constexpr int kBiasTileRows = DraftLaunch::Bias::kTileRows;

bool only_fills_cache(const Program& step) {
  return std::ranges::any_of(step.attentions, [](const AttentionSpec& a) { return a.heads == 0; });
}

bool has_blocks(const Program& step) {
  return std::ranges::any_of(step.attentions, &AttentionSpec::sees_ahead);
}

int stride_of(const Tensor& table) {
  return round_up(static_cast<int>(table.cols), wave::kBlockCols);
}

/// As the device holds a table or a bias.
int64_t values_of(const Tensor& table, int row_multiple = 1) {
  return int64_t{round_up(static_cast<int>(table.rows), row_multiple)} * stride_of(table);
}

}  // namespace

PassRunner::PassRunner(Driver& driver, const Graph& pass, bool reads_prompts, const Weights& target,
                       const BackendOptions& options, Arena& arena)
    : driver_(driver), target_(target), program_(lower_pass(pass)) {
  const int max_rows = reads_prompts ? options.max_rows : kMostDraftRows;
  reserve_vectors();
  if (program_.step.stages.empty()) {
    kept_stride_ = program_.bias.present() ? stride_of(program_.bias) : pass.hidden;
    arena.reserve(kept_features_, int64_t{max_rows} * kept_stride_);
  } else {
    reserve_step(options, max_rows, reads_prompts, arena);
  }
  if (!program_.finishes_logits()) return;
  kernels::LogitBuffers& finished = launch_.logits.finished;
  finished.vocab = pass.vocab;
  finished.stride = round_up(pass.vocab, wave::kWideRows);
  arena.reserve(finished.logits, int64_t{kMostDraftRows} * finished.stride);
  arena.reserve(finished.tile_maxima, int64_t{kMostDraftRows} * finished.stride / kTileRows);
  arena.reserve(finished.last_tokens, options.slots);
}

void PassRunner::reserve_step(const BackendOptions& options, int max_rows, bool reads_prompts,
                              Arena& arena) {
  const Program& step = program_.step;
  weights_ = std::make_unique<Weights>(step, max_rows, target_);
  pages_per_split_ = pages_per_split(step, kernels::Batch::kNarrow, /*quantised=*/false);
  const int max_outputs = step.head() != nullptr ? kMostDraftRows : 0;
  if (!only_fills_cache(step))
    megakernel_ =
        std::make_unique<Megakernel>(driver_, step, *weights_, options, max_outputs, arena);
  if (only_fills_cache(step) || has_blocks(step) || reads_prompts)
    prefill_ = std::make_unique<Prefill>(driver_, step, *weights_, options, max_rows, options.slots,
                                         arena);
  arena.reserve(unused_tokens_, max_outputs);
}

void PassRunner::reserve_vectors() {
  for (const PassProgram::Features& features : program_.features) {
    if (features.table.present() && !target_.embeds_with(features.table))
      own_table_ = features.table;
    for (const op::Features::Piece& piece : features.pieces)
      std::ranges::copy(piece.norm.factors(), std::back_inserter(norm_factors_));
  }
  vectors_.reserve(table_, values_of(own_table_));
  if (program_.bias.present()) vectors_.reserve(bias_, values_of(program_.bias, kBiasTileRows));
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
  const int64_t values = values_of(own_table_) + values_of(program_.bias, kBiasTileRows);
  if (values == 0) return;
  Uploader uploader(driver_, values * int64_t{sizeof(wave::Bf16)}, on_progress);
  if (own_table_.present())
    uploader.upload(table_, own_table_.rows, stride_of(own_table_), own_table_);
  if (program_.bias.present()) upload_bias(uploader);
}

void PassRunner::upload_bias(Uploader& uploader) {
  constexpr int kChunk = wave::kChunkValues;
  const auto fill_tile = [&](int64_t tile, std::span<uint16_t> values) {
    std::vector<uint16_t> plain(kept_stride_);
    for (int64_t row = 0; row < kBiasTileRows; ++row) {
      read_padded_row(program_.bias, tile * kBiasTileRows + row, plain);
      for (int64_t col = 0; col < kept_stride_; col += kChunk)
        std::copy_n(&plain[col], kChunk, &values[col * kBiasTileRows + row * kChunk]);
    }
  };
  uploader.upload(bias_, ceil_div(static_cast<int>(program_.bias.rows), kBiasTileRows),
                  kBiasTileRows * kept_stride_, fill_tile);
}

void PassRunner::bind(const KvCache& cache) {
  pools_ = cache.view_of_draft(program_.step);
  if (megakernel_) megakernel_->bind(pools_, nullptr);
  describe_pieces();
  launch_.join.table = own_table_.present() ? kernels::RowTable{table_, {}} : target_.view().table;
  launch_.join.table_stride =
      own_table_.present() ? stride_of(own_table_) : target_.view().hidden_stride;
  launch_.logits.places = places_;
  launch_.logits.bias = {bias_, kept_, false};
  draws_.buffers = launch_.logits.finished;
  draws_.draws_all = true;
}

void PassRunner::describe_pieces() {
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
        described.target_stride = kept_stride_;
      }
      firsts_.push_back(first < embedded ? kEmbedded : first - embedded);
      first += piece.size;
    }
  }
  kept_ = {kept_features_, kept_stride_};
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
  if (weights_) run_step(step, tokens);
  if (program_.finishes_logits() && !step.outputs.empty()) finish_logits(step, from, tokens);
}

bool PassRunner::in_one_launch(std::span<const Row> rows) const {
  if (!megakernel_) return false;
  return has_blocks(program_.step) ? megakernel_->takes_blocks(rows) : Megakernel::takes(rows);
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
  if (in_one_launch(rows)) {
    megakernel_->submit(rows, outputs_, target);
    kept_.values = megakernel_->residuals();
  } else {
    const int split_rows = leading_rows(rows, kernels::kNarrowRows);
    kept_.values =
        prefill_->submit({rows, outputs_, split_rows, pages_per_split_}, pools_, nullptr, nullptr);
    if (!outputs_.empty()) megakernel_->submit_head(kept_.values, rows, outputs_, target);
  }
  if (program_.keeps_logits) kept_ = own_logits();
}

KeptRows PassRunner::own_logits() const {
  return {megakernel_->logit_buffers().logits, megakernel_->logit_buffers().stride};
}

void PassRunner::finish_logits(const DraftStep& step, KeptRows from, int32_t* tokens) {
  const bool biased = program_.bias.present();
  launch_.job = DraftLaunch::Job::kLogits;
  launch_.logits.own = biased ? from : own_logits();
  launch_.logits.bias.backwards = step.rows[0].position % 2 != 0;
  launch_.row_count = draws_.job_count = static_cast<int>(step.outputs.size());
  for (int i = 0; i < launch_.row_count; ++i) {
    assert(!biased || step.outputs[i].row == i);
    launch_.sources[i].row = biased ? step.sources[i] : i;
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
         values_of(program_.bias, kBiasTileRows) * int64_t{sizeof(wave::Bf16)} +
         static_cast<int64_t>(std::span(norm_factors_).size_bytes());
}

}  // namespace longwave::gpu
