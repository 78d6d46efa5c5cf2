// Persistent threads.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace longwave::cpu {

/// The caller is worker 0. The others stay awake briefly after a job, for the next step, and then
/// park, so an idle team uses no processor time.
class Team {
 public:
  using Job = std::function<void(int worker)>;

  explicit Team(int workers);
  ~Team();
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  [[nodiscard]] int workers() const { return static_cast<int>(threads_.size()) + 1; }

  /// Returns when every worker has run `job`, which must end by itself. If some throw, it
  /// throws what the first did.
  void run(const Job& job);

 private:
  void attempt(int worker);
  void serve(int worker);
  void start(const Job* job);
  void disband();

  const Job* job_ = nullptr;  ///< Null tells the threads to end.
  std::atomic<uint32_t> jobs_started_{0};
  std::atomic<int> unfinished_{0};
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  std::vector<std::thread> threads_;
};

}  // namespace longwave::cpu
