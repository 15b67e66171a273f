#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace j2k {

// The steps of a decode follow each other sooner than a sleeping thread wakes.
template <class F>
bool spin_until(F&& ready) {
  using Clock = std::chrono::steady_clock;
  auto end = Clock::now() + std::chrono::microseconds(300);
  while (!ready()) {
    if (Clock::now() > end) return false;
    std::this_thread::yield();
  }
  return true;
}

// Runs numbered tasks on `threads` threads, of which the caller is one. Any
// number of threads may use a pool at once, but a task may not.
class ThreadPool {
 public:
  using Task = std::function<void(size_t index)>;
  struct Job;

  // Whoever waits calls `poll` between tasks, every few milliseconds. It may
  // throw to abandon the job: this is how Ctrl-C arrives.
  explicit ThreadPool(unsigned threads, std::function<void()> poll = {});
  ~ThreadPool();

  unsigned size() const { return size_; }

  // Calls task(0) to task(count - 1). They start in this order, so one may
  // wait for an earlier one, provided that the earlier one cannot throw. The
  // first exception skips the tasks that have not started, and is rethrown.
  void run(size_t count, Task task) { wait(start(count, std::move(task))); }

  // The two halves of run(). Every start() needs its wait().
  std::shared_ptr<Job> start(size_t count, Task task);
  void wait(const std::shared_ptr<Job>& job, bool interruptible = true);

  // For long tasks to call often, when they run on the waiting thread.
  std::function<void()> poller() const;

 private:
  void serve();
  std::shared_ptr<Job> next_job();

  const unsigned size_;
  const std::function<void()> poll_;
  std::mutex mutex_;
  std::condition_variable wake_, finished_;
  std::vector<std::shared_ptr<Job>> jobs_;
  std::vector<std::thread> workers_;
  std::atomic<size_t> posted_{0};
  bool closing_ = false;
};

} // namespace j2k
