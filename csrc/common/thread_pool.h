#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "common/spin.h"

namespace j2k {

// Runs numbered tasks on `threads` threads, of which the caller is one. Any
// number of threads may use a pool at once, but a task may not.
class ThreadPool {
 public:
  using Task = std::function<void(size_t index)>;
  struct Loop; // the tasks of one call

  // Whoever waits calls `poll` between tasks, every few milliseconds. It may
  // throw to abandon the loop: this is how Ctrl-C arrives.
  explicit ThreadPool(unsigned threads, std::function<void()> poll = {});
  ~ThreadPool();

  unsigned size() const { return size_; }

  // Calls task(0) to task(count - 1). They start in this order, so one may
  // wait for an earlier one, provided that the earlier one cannot throw. The
  // first exception skips the tasks that have not started, and is rethrown.
  void run(size_t count, Task task) { wait(start(count, std::move(task))); }

  // The same for tasks so short that a thread had better take `chunk` at once.
  template <class F>
  void run_in_chunks(size_t count, size_t chunk, const F& task) {
    run((count + chunk - 1) / chunk, [&](size_t n) {
      for (size_t i = n * chunk; i < count && i < (n + 1) * chunk; ++i) task(i);
    });
  }

  // The two halves of run(). Every start() needs its wait().
  std::shared_ptr<Loop> start(size_t count, Task task);
  void wait(const std::shared_ptr<Loop>& loop, bool interruptible = true);

  // For long tasks to call often, when they run on the waiting thread.
  std::function<void()> poller() const;

 private:
  void serve();
  std::shared_ptr<Loop> next_loop();

  const unsigned size_;
  const std::function<void()> poll_;
  const int process_;
  std::once_flag hired_;
  std::vector<std::thread> workers_;
  SpinLock lock_; // of loops_
  std::vector<std::shared_ptr<Loop>> loops_;
  std::atomic<unsigned> posted_{0};
  std::atomic<bool> closing_{false};
  std::mutex mutex_; // only for sleeping until a loop is finished
  std::condition_variable finished_;
};

} // namespace j2k
