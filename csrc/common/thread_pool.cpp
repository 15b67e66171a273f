#include "common/thread_pool.h"

#include <unistd.h>

#include <chrono>

namespace j2k {

struct ThreadPool::Loop {
  size_t count;
  Task task;
  alignas(64) std::atomic<size_t> next{0};
  alignas(64) std::atomic<size_t> done{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error;

  template <class F>
  void attempt(F&& f) {
    try {
      if (!failed) f();
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }

  // Runs tasks until none is left to start. True if that finished the loop.
  template <class F>
  bool work(F&& between) {
    size_t ran = 0;
    for (size_t i; (i = next++) < count; ++ran) {
      attempt([&] { task(i), between(); });
    }
    return ran && (done += ran) == count;
  }
};

namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kPollInterval{50};

} // namespace

ThreadPool::ThreadPool(unsigned threads, std::function<void()> poll)
    : size_(threads), poll_(std::move(poll)), process_(getpid()) {}

ThreadPool::~ThreadPool() {
  // A forked child has none of the workers, and may neither join nor drop them.
  if (getpid() != process_) {
    new auto(std::move(workers_));
    return;
  }
  closing_ = true;
  ++posted_;
  posted_.notify_all();
  for (auto& worker : workers_) worker.join();
}

std::shared_ptr<ThreadPool::Loop> ThreadPool::start(size_t count, Task task) {
  auto loop = std::make_shared<Loop>();
  loop->count = count;
  loop->task = std::move(task);
  if (count > 1 && size_ > 1) {
    std::call_once(hired_, [this] {
      while (workers_.size() + 1 < size_) {
        workers_.emplace_back([this] { serve(); });
      }
    });
    {
      std::lock_guard lock(lock_);
      loops_.push_back(loop);
    }
    ++posted_;
    posted_.notify_all();
  }
  return loop;
}

std::function<void()> ThreadPool::poller() const {
  return [this, due = Clock::now() + kPollInterval]() mutable {
    if (!poll_ || Clock::now() < due) return;
    poll_();
    due = Clock::now() + kPollInterval;
  };
}

void ThreadPool::wait(const std::shared_ptr<Loop>& loop, bool interruptible) {
  auto poll = interruptible ? poller() : [] {};
  auto done = [&] { return loop->done == loop->count; };
  loop->work(poll);
  while (!spin_until(done)) {
    loop->attempt(poll);
    std::unique_lock lock(mutex_);
    finished_.wait_for(lock, kPollInterval, done);
  }
  {
    std::lock_guard lock(lock_);
    std::erase(loops_, loop);
  }
  loop->task = nullptr;
  if (loop->error) std::rethrow_exception(std::move(loop->error));
}

// The oldest loop that has a task to start, or null when the pool closes.
std::shared_ptr<ThreadPool::Loop> ThreadPool::next_loop() {
  for (;;) {
    unsigned seen = posted_;
    if (closing_) return nullptr;
    {
      std::lock_guard lock(lock_);
      for (auto& loop : loops_) {
        if (loop->next < loop->count) return loop;
      }
    }
    if (!spin_until([&] { return posted_ != seen; })) posted_.wait(seen);
  }
}

void ThreadPool::serve() {
  while (auto loop = next_loop()) {
    if (loop->work([] {})) {
      std::lock_guard lock(mutex_);
      finished_.notify_all();
    }
  }
}

} // namespace j2k
