// Steps an engine on a thread of its own, so that no step waits for whoever reads the tokens.
#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/checks.hpp"
#include "engine/doorbell.hpp"
#include "longwave/engine.hpp"

namespace longwave {

/// Any thread may call, and need not wait for a step. Nothing else may use the engine meanwhile.
/// `Stepped` is Engine, but for tests.
template <class Stepped = Engine>
class EngineThread {
 public:
  explicit EngineThread(Stepped& engine) : engine_(engine), thread_([this] { run(); }) {}

  ~EngineThread() { close(); }

  /// Waits for the step under way, and makes no more. For the owner's thread alone.
  void close() {
    with_lock([&] { closing_ = true; });
    ordered_.notify_one();
    if (thread_.joinable()) thread_.join();
  }

  using Submission = std::pair<std::vector<TokenId>, SamplingParams>;

  /// Queues all of them between the same two steps, or throws and queues none. They are numbered
  /// from the result on. After a failure they are dropped, and failure() says why.
  RequestId submit(std::vector<Submission> requests) {
    for (const auto& [prompt, params] : requests) {
      check_prompt(prompt, 1, engine_.info());
      check_sampling(params, engine_.info().vocab_size);
    }
    const std::lock_guard lock(mutex_);
    const RequestId first = std::exchange(next_ticket_, next_ticket_ + std::ssize(requests));
    for (RequestId ticket = first; ticket < next_ticket_ && !failure_; ++ticket) {
      auto& [prompt, params] = requests[ticket - first];
      orders_.push_back({ticket, std::move(prompt), std::move(params)});
    }
    ordered_.notify_one();
    return first;
  }

  /// Events that were on their way may still come.
  void cancel(RequestId ticket) {
    with_lock([&] {
      if (!failure_) orders_.push_back({ticket, {}, {}});
    });
    ordered_.notify_one();
  }

  /// Readable from when there are events, or a failure, until take_events().
  [[nodiscard]] int file_descriptor() const { return doorbell_.file_descriptor(); }

  std::vector<TokenEvent> take_events() {
    doorbell_.reset();
    return with_lock([&] { return std::exchange(events_, {}); });
  }

  /// Why the engine has stopped for good. No events follow.
  [[nodiscard]] std::optional<std::string> failure() const {
    return with_lock([&] { return failure_; });
  }

  /// As of the last step.
  [[nodiscard]] EngineStats stats() const {
    return with_lock([&] { return stats_; });
  }

 private:
  /// With no prompt, it cancels.
  struct Order {
    RequestId ticket;
    std::vector<TokenId> prompt;
    SamplingParams params;
  };

  template <class Action>
  auto with_lock(Action action) const {
    const std::lock_guard lock(mutex_);
    return action();
  }

  void run() {
    try {
      for (std::vector<Order> orders; wait_for_work(orders); orders.clear()) {
        for (const Order& order : orders) obey(order);
        deliver(engine_.step());
      }
    } catch (const std::exception& error) {
      with_lock([&] { failure_ = error.what(); });
      doorbell_.ring();
    }
  }

  bool wait_for_work(std::vector<Order>& orders) {
    std::unique_lock lock(mutex_);
    ordered_.wait(lock, [&] { return closing_ || !orders_.empty() || !engine_.idle(); });
    orders.swap(orders_);
    return !closing_;
  }

  void obey(const Order& order) {
    if (!order.prompt.empty()) {
      const RequestId request = engine_.submit(order.prompt, order.params);
      requests_[order.ticket] = request;
      tickets_[request] = order.ticket;
    } else if (const auto entry = requests_.extract(order.ticket)) {
      engine_.cancel(entry.mapped());
      tickets_.erase(entry.mapped());
    }
  }

  void deliver(std::span<const TokenEvent> events) {
    with_lock([&] {
      stats_ = engine_.stats();
      for (const TokenEvent& event : events) {
        const RequestId ticket = events_.emplace_back(event).request = tickets_.at(event.request);
        if (event.finish == FinishReason::kNone) continue;
        requests_.erase(ticket);
        tickets_.erase(event.request);
      }
    });
    if (!events.empty()) doorbell_.ring();
  }

  // Only the thread has these. Callers get tickets, since the engine numbers a request later.
  Stepped& engine_;
  std::unordered_map<RequestId, RequestId> requests_;  // by ticket
  std::unordered_map<RequestId, RequestId> tickets_;   // by request

  mutable std::mutex mutex_;
  std::condition_variable ordered_;
  std::vector<Order> orders_;
  std::vector<TokenEvent> events_;
  EngineStats stats_;
  std::optional<std::string> failure_;
  RequestId next_ticket_ = 0;
  bool closing_ = false;

  Doorbell doorbell_;
  std::thread thread_;  // last, since it uses the rest
};

}  // namespace longwave
