// Sizes a step that reads prompts while answers stream, so that they keep flowing.
#pragma once

#include "devices/backend.hpp"

namespace longwave {

/// What such a step should take: about a frame of video.
inline constexpr double kStepBudgetNs = 30e6;

class StepBudget {
 public:
  explicit StepBudget(const BackendInfo& backend) : backend_(backend) {}

  void add_decoding_row(int position, bool streamed = true);
  void add_prompt(int next_position);

  /// How many rows the prompts may have together.
  [[nodiscard]] int prompt_rows() const;

 private:
  [[nodiscard]] double prompt_ns(int rows) const;

  const BackendInfo& backend_;
  int decoding_rows_ = 0;
  double decoding_ns_ = 0;
  bool streams_ = false;
  int furthest_position_ = 0;
};

}  // namespace longwave
