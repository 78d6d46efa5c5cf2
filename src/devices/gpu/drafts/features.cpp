#include "devices/gpu/drafts/features.hpp"

namespace longwave::gpu {

Taps::Taps(Driver& driver, const Weights& target, int max_rows, Arena& arena)
    : driver_(driver), target_(target) {
  arena.reserve(kept_, int64_t{max_rows} * target.program().kept_width);
}

void Taps::take_rows(int first, int count) {
  first_row_ = first;
  rows_ = count;
}

void Taps::add_pieces(const Stage& stage, const float* residual) {
  const Program& program = target_.program();
  for (const int place : stage.kept_at) {
    pieces_.push_back({.source = {residual, target_.view().hidden_stride},
                       .kept = kept_ + int64_t{first_row_} * program.kept_width + place,
                       .target_stride = program.kept_width,
                       .size = program.hidden});
  }
}

void Taps::submit() {
  join_features(driver_, launch_, pieces_, rows_,
                [](int row) { return kernels::DraftLaunch::Source{0, row}; });
  pieces_.clear();
}

void Taps::keep_all(const float* residuals) {
  const kernels::DeviceModel& model = target_.view();
  for (const Stage& stage : target_.program().stages) {
    if (stage.kept_at.empty()) continue;
    add_pieces(stage,
               residuals + int64_t{model.ops[stage.op].first_result_row} * model.hidden_stride);
  }
  submit();
}

void Taps::keep(const Stage& stage, const float* residual) {
  add_pieces(stage, residual);
  submit();
}

}  // namespace longwave::gpu
