// A constraint whose every mask follows from the last token.
#pragma once

#include <algorithm>
#include <memory>

#include "longwave/engine.hpp"

namespace longwave::test {

/// Its runs of 16 tokens are allowed whole, in part and not at all, and move with each token.
class Stripes final : public Constraint {
 public:
  static bool allows(TokenId token, TokenId last) {
    const int run = (token / 16 + last) % 4;
    return token == 4 || run == 0 || (run != 1 && (token + last) % 3 == 0);
  }
  [[nodiscard]] std::unique_ptr<Matcher> start() const override {
    return std::make_unique<Follower>();
  }

 private:
  struct Follower final : Matcher {
    void fill_mask(std::span<uint32_t> mask) override {
      std::ranges::fill(mask, 0);
      for (TokenId token = 0; token < 32 * std::ssize(mask); ++token)
        mask[token / 32] |= static_cast<uint32_t>(allows(token, last)) << token % 32;
    }
    void advance(TokenId token) override { last = token; }
    TokenId last = 0;
  };
};

}  // namespace longwave::test
