// Which rows of a step go to each expert. Every worker works this out for itself from the
// router's logits, which costs less than one more sync point.
#pragma once

#include <span>
#include <vector>

#include "devices/cpu/buffer.hpp"
#include "graph/operators.hpp"

namespace longwave::cpu {

struct Choice {
  int row;
  int place;  ///< Among all the step's choices: less than rows * Routing::experts_per_row().
  float weight;
};

class Routes {
 public:
  Routes(int max_rows, int max_experts);

  /// `bias` and `scales` are as in op::Experts, or empty. A row's choices depend on its own logits
  /// alone, and are distinct experts even if those are NaN.
  void choose(const Routing& routing, std::span<const float> bias, const Buffer<float>& logits,
              int rows, std::span<const float> scales = {});

  /// In the order of the rows.
  [[nodiscard]] std::span<const Choice> of(int expert) const {
    return {choices_[expert], counts_[expert]};
  }

 private:
  void score(const Routing& routing, std::span<const float> bias, std::span<const float> logits);
  void keep_best_groups(const Routing& routing);
  void add_row(const Routing& routing, int row, float shared_weight, std::span<const float> scales);

  Buffer<Choice> choices_;  // [expert][choice]
  std::vector<size_t> counts_;
  // Of one row. By expert: what weighs it, and what ranks it; and then what ranks each group.
  std::vector<float> scores_, keys_, group_keys_;
  std::vector<int> candidates_, groups_;
};

}  // namespace longwave::cpu
