#include "devices/cpu/team.hpp"

#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

#include "distributed/collective/wait.hpp"

namespace longwave::cpu {

Team::Team(int workers) {
  threads_.reserve(workers - 1);
  try {
    for (int worker = 1; worker < workers; ++worker) {
      threads_.emplace_back([this, worker] { serve(worker); });
    }
  } catch (const std::system_error& error) {
    disband();
    throw std::runtime_error("cannot start " + std::to_string(workers) + " threads (" +
                             error.what() + "); ask for fewer");
  }
}

Team::~Team() { disband(); }

void Team::run(const Job& job) {
  unfinished_.store(workers() - 1, std::memory_order_relaxed);
  start(&job);
  attempt(0);
  // Pairs with the release in serve(). The job's own waits carry the deadline: to leave here early
  // would free memory that a worker still uses.
  wait_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; },
             std::chrono::nanoseconds::max());
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Team::attempt(int worker) {
  try {
    (*job_)(worker);
  } catch (...) {
    const std::scoped_lock lock(failure_mutex_);
    if (!failure_) failure_ = std::current_exception();
  }
}

void Team::start(const Job* job) {
  job_ = job;
  // Pairs with the acquires in serve(). Sequentially consistent, so that notify_all cannot look for
  // parked threads before the new value is visible to one that is about to park.
  jobs_started_.fetch_add(1, std::memory_order_seq_cst);
  jobs_started_.notify_all();
}

void Team::serve(int worker) {
  for (uint32_t done = 0;; ++done) {
    const auto started = [&] { return jobs_started_.load(std::memory_order_acquire) != done; };
    if (!wait_until(started, kWakefulTime)) jobs_started_.wait(done, std::memory_order_acquire);
    if (job_ == nullptr) return;
    attempt(worker);
    unfinished_.fetch_sub(1, std::memory_order_release);  // Pairs with the acquire in run().
  }
}

void Team::disband() {
  start(nullptr);
  for (std::thread& thread : threads_) thread.join();
}

}  // namespace longwave::cpu
