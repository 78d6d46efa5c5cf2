// How often a sequence's recent draft tokens were right, for drafters that must try to find out.
#pragma once

namespace longwave {

class HitRate {
 public:
  /// How often a draft is taken to be right, until it has shown otherwise.
  static constexpr float kHoped = 0.75F;
  /// It takes about this many draft tokens to find out again.
  static constexpr float kRetryTokens = 8;

  [[nodiscard]] float value() const { return hits_ / tries_; }

  void count(bool hit) {
    hits_ = hits_ * kMemory + (hit ? 1.0F : 0.0F);
    tries_ = tries_ * kMemory + 1;
  }

  /// A sequence that backed off is given a hope, which a few misses will dash, once the tokens
  /// since then have paid for those. `retry` is their cost, as in DraftCosts.
  void hope_after(float plain_tokens, float retry) {
    if (value() >= kHoped || plain_tokens * kRetryAllowance <= retry) return;
    hits_ = kHoped;
    tries_ = 1;
  }

 private:
  /// What a draft token's weight is multiplied by at each later one.
  static constexpr float kMemory = 0.97F;
  /// The share of its time that a sequence may spend on finding out whether to draft again.
  static constexpr float kRetryAllowance = 0.02F;

  float hits_ = 4 * kHoped;
  float tries_ = 4;
};

}  // namespace longwave
