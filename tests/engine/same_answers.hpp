// What speculation must leave as it is.
#pragma once

#include <gtest/gtest.h>

#include "devices/small_model.hpp"

namespace longwave::test {

/// Equal logprobs show that the logits kept their bits, even where no token would have changed.
inline void expect_same(const Answers& answers, const Answers& expected) {
  for (const auto& [id, answer] : expected) {
    EXPECT_EQ(answers.at(id).tokens, answer.tokens) << "request " << id;
    EXPECT_EQ(answers.at(id).logprobs, answer.logprobs) << "request " << id;
    EXPECT_EQ(answers.at(id).top_logprobs, answer.top_logprobs) << "request " << id;
    EXPECT_EQ(answers.at(id).finish, answer.finish) << "request " << id;
  }
}

}  // namespace longwave::test
