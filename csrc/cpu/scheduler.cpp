// A thread stays with its wave, whose coefficients are in its cache. When that
// has nothing for it, it opens the next wave or, if there is none or no memory
// for it, helps with another. So small images run one to a thread, large ones
// on all threads, and nobody waits at the end of a stage while there is work.
#include "cpu/scheduler.h"

#include <list>

namespace j2k::cpu {
namespace {

// Working memory for each thread: in use, unless a lone wave needs more, and
// kept after a call.
constexpr size_t kBudget = 12 << 20, kKept = 24 << 20, kKeptBesides = 64 << 20;

class Scheduler {
 public:
  Scheduler(Batch& batch, MemoryCache& cache) : batch_(batch), cache_(cache) {}

  // Until nothing is left, or `go_on` says no or throws.
  template <class F>
  void work(F&& go_on) {
    try {
      size_t current = SIZE_MAX;
      while (go_on() && step(current)) {
      }
    } catch (...) {
      Lock lock(mutex_);
      failed_ = true;
      announce(std::move(lock));
      throw;
    }
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Open {
    size_t index, bytes;
    std::unique_ptr<Wave> wave; // null while it is being laid out
    size_t started = 0, finished = 0;

    bool exhausted() const { return wave && started == wave->tasks.size(); }
    bool ready() const {
      return wave && !exhausted() && finished >= wave->tasks[started].after;
    }
  };
  using Place = std::list<Open>::iterator;

  // Does one thing, or waits for one. False when none is left to start.
  bool step(size_t& current) {
    Lock lock = acquire();
    if (failed_) return false;
    Place ready = open_.end();
    for (Place it = open_.begin(); it != open_.end(); ++it) {
      if (it->ready() && (ready == open_.end() || it->index == current)) {
        ready = it;
      }
    }
    bool more = opened_ < batch_.waves.size();
    if (more && (ready == open_.end() || ready->index != current)) {
      size_t bytes = bytes_of(batch_.waves[opened_]);
      if (open_.empty() || bytes_ + bytes <= kBudget * batch_.threads) {
        current = opened_++;
        open(std::move(lock), current, bytes);
        return true;
      }
    }
    if (ready != open_.end()) {
      current = ready->index;
      run(std::move(lock), ready);
      return true;
    }
    if (!more && std::ranges::all_of(open_, &Open::exhausted)) return false;
    wait(std::move(lock));
    return true;
  }

  void open(Lock lock, size_t index, size_t bytes) {
    bytes_ += bytes;
    Place place = open_.insert(open_.end(), {index, bytes, nullptr});
    lock.unlock();
    auto wave = std::make_unique<Wave>(batch_, batch_.waves[index], cache_);
    lock = acquire();
    place->wave = std::move(wave);
    progress(std::move(lock), place);
  }

  void run(Lock lock, Place place) {
    Wave::Task& task = place->wave->tasks[place->started++];
    lock.unlock();
    task.run();
    lock = acquire();
    ++place->finished;
    progress(std::move(lock), place);
  }

  // Closes the wave if it is finished, and tells those who wait.
  void progress(Lock lock, Place place) {
    std::list<Open> closed;
    if (place->finished == place->wave->tasks.size()) {
      cache_.give(std::move(place->wave->memory));
      bytes_ -= place->bytes;
      closed.splice(closed.end(), open_, place);
    }
    announce(std::move(lock));
  }

  void announce(Lock lock) {
    ++news_;
    lock.unlock();
    changed_.notify_all();
  }

  void wait(Lock lock) {
    auto changed = [this, seen = news_.load()] { return news_ != seen; };
    lock.unlock();
    if (spin_until(changed)) return;
    lock.lock();
    changed_.wait(lock, changed);
  }

  // The lock is held for far less time than it takes to sleep and wake.
  Lock acquire() {
    Lock lock(mutex_, std::try_to_lock);
    if (!lock && !spin_until([&] { return lock.try_lock(); })) lock.lock();
    return lock;
  }

  Batch& batch_;
  MemoryCache& cache_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<size_t> news_{0};
  std::list<Open> open_; // the oldest first
  size_t opened_ = 0, bytes_ = 0;
  bool failed_ = false;
};

} // namespace

void run_waves(
    Batch& batch, ThreadPool& pool, MemoryCache& cache,
    const std::atomic<bool>& stop) {
  Scheduler scheduler(batch, cache);
  auto poll = pool.poller();
  auto caller = std::this_thread::get_id();
  pool.run(batch.threads, [&](size_t) {
    scheduler.work([&] {
      if (std::this_thread::get_id() == caller) poll();
      return !stop;
    });
  });
  cache.trim(kKeptBesides + kKept * pool.size());
}

} // namespace j2k::cpu
