// Checks of quantised weights that any back end must pass.
#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "devices/small_model.hpp"
#include "support/every_code.hpp"

namespace longwave::test {

using MakeBackend = std::function<std::unique_ptr<Backend>(const Model&)>;

/// With a row of one code for its head, a logit is that code's value times the sum of the inputs.
inline void expect_every_code_to_have_its_value(WeightFormat format, const MakeBackend& make) {
  const EveryCode every(format, 128);
  const std::vector<double>& values = every.values();
  const size_t vocab = values.size();
  Model model = load_model(kSmallModel, small_overrides(static_cast<int>(vocab)));
  head_weight(model) = every.tensor();
  // Inputs of one sign, so that nothing cancels in their sum.
  embedding_weight(model).recipe.mean = 1;
  Rig rig(make(model));
  const size_t unit = std::ranges::find(values, EveryCode::kScale) - values.begin();
  for (const int rows : {1, 2, 20}) {
    const std::vector<float> logits = rig.logits(random_tokens(rows, 200, rows), vocab);
    const std::span last = std::span(logits).last(vocab);
    ASSERT_GT(std::abs(last[unit]), 1);
    for (size_t row = 0; row < vocab; ++row) {
      const double level = values[row] / EveryCode::kScale;
      // 128 additions in fp32, perhaps of codes from which the zero point is then taken.
      const double slack = 0x1p-17 * (is_integer(format) ? 255 : std::abs(level));
      ASSERT_NEAR(last[row] / last[unit], level, slack) << "row " << row << " of " << rows;
    }
  }
}

}  // namespace longwave::test
