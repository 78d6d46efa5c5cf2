// Makes constrained sequences' token masks on threads of their own, while a step runs.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "longwave/engine.hpp"

namespace longwave {

/// How long a step's draw waits for its masks. The wait is free while the device is busy.
class MaskPatience {
 public:
  static constexpr std::chrono::milliseconds kLeast{2};

  explicit MaskPatience(std::chrono::nanoseconds least = kLeast) : least_(least), limit_(least) {}

  /// `idle` is how long the host had to wait for a step, with any wait for its masks.
  void note_step(std::chrono::nanoseconds idle) {
    // The shorter of two, since a prefill is no guide to the decode step that follows it. The last
    // eighth is for queueing the draw and the next step.
    limit_ = std::max(least_, std::min(idle, last_idle_) * 7 / 8);
    last_idle_ = idle;
  }

  [[nodiscard]] std::chrono::nanoseconds limit() const { return limit_; }

 private:
  std::chrono::nanoseconds least_;
  std::chrono::nanoseconds limit_;
  std::chrono::nanoseconds last_idle_{};
};

/// One sequence's. Until it is made, the rest belongs to the thread that makes it.
struct Mask {
  /// Pairs with the release in MaskMakers::make().
  [[nodiscard]] bool made() const { return is_made.load(std::memory_order_acquire); }
  [[nodiscard]] bool usable() const { return made() && !error; }

  std::shared_ptr<const Constraint> constraint;
  std::unique_ptr<Constraint::Matcher> matcher;
  TokenId last_token = 0;
  std::vector<uint32_t> words;
  std::optional<std::string> error;
  std::chrono::nanoseconds making_time{};
  std::atomic<bool> is_made{false};
};

/// For one thread to call.
class MaskMakers {
 public:
  /// Orders the mask of an answer's first token.
  std::shared_ptr<Mask> start(std::shared_ptr<const Constraint> constraint, int words);
  /// Orders the next, once the last is made.
  void advance(std::shared_ptr<Mask> mask, TokenId token);

  /// `done` is asked again whenever a mask has been made.
  template <class Done>
  void wait_until(std::chrono::nanoseconds limit, Done done) {
    std::unique_lock lock(mutex_);
    made_.wait_for(lock, limit, done);
  }

 private:
  void order(std::shared_ptr<Mask> mask);
  void work(const std::stop_token& stop);
  void make(Mask& mask);

  std::mutex mutex_;
  std::condition_variable_any ordered_;
  std::condition_variable made_;
  std::deque<std::shared_ptr<Mask>> orders_;
  std::vector<std::jthread> threads_;  // last, since they use the rest
};

}  // namespace longwave
