#include "engine/step_budget.hpp"

#include <algorithm>
#include <bit>

namespace longwave {
namespace {

/// GEMMs fill a card best with a multiple of this many rows, and past four with a power of two.
constexpr int kRowStep = 256;
/// Prompts move on, however slow the decoding rows are.
constexpr int kLeastPromptRows = 128;

int next_smaller(int rows) {
  if (rows > 4 * kRowStep) return static_cast<int>(std::bit_floor(static_cast<unsigned>(rows - 1)));
  return (rows - 1) / kRowStep * kRowStep;
}

}  // namespace

void StepBudget::add_decoding_row(int position, bool streamed) {
  streams_ |= streamed;
  ++decoding_rows_;
  // It reads its recurrent state, and writes it.
  decoding_ns_ += backend_.costs.row_ns +
                  backend_.costs.cache_byte_ns * static_cast<double>(2 * backend_.state_bytes);
  for (const kv::Group& group : backend_.kv_groups) {
    decoding_ns_ += backend_.costs.cache_byte_ns *
                    static_cast<double>(group.bytes_per_token * std::min(position, group.window));
  }
}

void StepBudget::add_prompt(int next_position) {
  furthest_position_ = std::max(furthest_position_, next_position);
}

double StepBudget::prompt_ns(int rows) const {
  const StepCosts& costs = backend_.costs;
  double row_ns = costs.row_ns;
  for (size_t group = 0; group < costs.key_ns.size(); ++group) {
    row_ns += costs.key_ns[group] *
              std::min(furthest_position_ + rows / 2, backend_.kv_groups[group].window);
  }
  return rows * row_ns;
}

int StepBudget::prompt_rows() const {
  if (!streams_) return backend_.max_rows - decoding_rows_;
  // Where decoding takes most of the budget by itself, prompts still get half of the time.
  const double allowed_ns = std::max(kStepBudgetNs - decoding_ns_, decoding_ns_);
  int rows = backend_.max_rows;
  while (prompt_ns(rows - decoding_rows_) > allowed_ns &&
         next_smaller(rows) >= decoding_rows_ + kLeastPromptRows) {
    rows = next_smaller(rows);
  }
  return rows - decoding_rows_;
}

}  // namespace longwave
