#include "common/thread_pool.h"

#include <chrono>

namespace j2k {

struct ThreadPool::Job {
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

  // Runs tasks until none is left to start. True if that finished the job.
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
    : size_(threads), poll_(std::move(poll)) {}

ThreadPool::~ThreadPool() {
  {
    std::lock_guard lock(mutex_);
    closing_ = true;
    ++posted_;
  }
  wake_.notify_all();
  for (auto& worker : workers_) worker.join();
}

std::shared_ptr<ThreadPool::Job> ThreadPool::start(size_t count, Task task) {
  auto job = std::make_shared<Job>();
  job->count = count;
  job->task = std::move(task);
  if (count > 1 && size_ > 1) {
    {
      std::lock_guard lock(mutex_);
      while (workers_.size() + 1 < size_) {
        workers_.emplace_back([this] { serve(); });
      }
      jobs_.push_back(job);
    }
    ++posted_;
    wake_.notify_all();
  }
  return job;
}

std::function<void()> ThreadPool::poller() const {
  return [this, due = Clock::now() + kPollInterval]() mutable {
    if (!poll_ || Clock::now() < due) return;
    poll_();
    due = Clock::now() + kPollInterval;
  };
}

void ThreadPool::wait(const std::shared_ptr<Job>& job, bool interruptible) {
  auto poll = interruptible ? poller() : [] {};
  auto done = [&] { return job->done == job->count; };
  job->work(poll);
  while (!spin_until(done)) {
    job->attempt(poll);
    std::unique_lock lock(mutex_);
    finished_.wait_for(lock, kPollInterval, done);
  }
  {
    std::lock_guard lock(mutex_);
    std::erase(jobs_, job);
  }
  job->task = nullptr;
  if (job->error) std::rethrow_exception(std::move(job->error));
}

// The oldest job that has a task to start, or null when the pool closes.
std::shared_ptr<ThreadPool::Job> ThreadPool::next_job() {
  for (;;) {
    size_t seen;
    {
      std::lock_guard lock(mutex_);
      if (closing_) return nullptr;
      seen = posted_;
      for (auto& job : jobs_) {
        if (job->next < job->count) return job;
      }
    }
    auto news = [&] { return posted_ != seen; };
    if (spin_until(news)) continue;
    std::unique_lock lock(mutex_);
    wake_.wait(lock, news);
  }
}

void ThreadPool::serve() {
  while (auto job = next_job()) {
    if (job->work([] {})) {
      std::lock_guard lock(mutex_);
      finished_.notify_all();
    }
  }
}

} // namespace j2k
