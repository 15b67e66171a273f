// A thread stays with its sub-batch, whose coefficients are in its cache. When
// that has nothing for it, it opens the next sub-batch or, if there is none or
// no memory for it, helps with another. So small images run one to a thread,
// large ones on all threads, and nobody waits at the end of a stage while there
// is work.
//
// Cores differ: an efficiency core can be three times slower. Most tasks are
// too short for that to matter. A long one is done in steps, and a thread that
// falls behind hands the rest to a faster one that has nothing to do.
#include "cpu/scheduler.h"

#include <list>
#include <utility>

namespace j2k::cpu {
namespace {

// Each thread may have this much working memory in use, unless a lone sub-batch
// needs more.
constexpr size_t kBudget = 11 << 20;
// So much is kept after a call: for each thread, and besides that.
constexpr size_t kKept = 24 << 20, kKeptBesides = 64 << 20;

// A task of a lower cost is not worth moving to another core's cache. A thread
// is behind once it has taken this many times as long as another would have.
constexpr float kWorthMoving = 50e3, kBehind = 1.5;

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<float>;

class Scheduler {
 public:
  Scheduler(Schedule& schedule, MemoryCache& cache)
      : schedule_(schedule), cache_(cache) {}

  // Until nothing is left, or `go_on` says no or throws.
  template <class F>
  void work(F&& go_on) {
    try {
      Worker self(*this);
      while (go_on() && advance(self)) {
      }
    } catch (...) {
      set(failed_);
      throw;
    }
  }

  // Until this has called `allocate`, the threads only decode blocks.
  void get_arrays(const std::function<void()>& allocate) {
    try {
      allocate();
    } catch (...) {
      set(failed_);
      throw;
    }
    set(has_arrays_);
  }

 private:
  using Lock = std::unique_lock<SpinLock>;

  struct Worker : Runner {
    explicit Worker(Scheduler& scheduler) : scheduler(scheduler) {}

    void run(float cost, u32 steps, const Step& step) override {
      if (cost < kWorthMoving) return Runner::run(cost, steps, step);
      const auto start = Clock::now();
      for (u32 i = 0; i < steps; ++i) {
        // Later steps cost more, so this overestimates how much is done.
        float done = cost * float(i) / float(steps);
        auto rest = [&] {
          while (i < steps) step(i++);
        };
        if (i && scheduler.hand_over((Clock::now() - start) / done, rest)) {
          return;
        }
        step(i);
      }
      spent += Clock::now() - start, finished += cost;
    }

    Seconds pace() const {
      return finished ? spent / finished : Seconds(INFINITY);
    }

    Scheduler& scheduler;
    size_t sub_batch = SIZE_MAX;
    Seconds spent{};
    float finished = 0;
    std::function<void()>* handed = nullptr; // to be run, and then emptied
  };

  struct Open {
    size_t index, bytes;
    std::unique_ptr<SubBatch> sub_batch; // null while it is being laid out
    size_t started = 0, finished = 0;

    bool exhausted() const {
      return sub_batch && started == sub_batch->tasks.size();
    }
    bool ready(bool has_arrays) const {
      return sub_batch && !exhausted() &&
             (has_arrays || started < sub_batch->block_tasks) &&
             finished >= sub_batch->tasks[started].after;
    }
    float cost() const { return sub_batch->tasks[started].cost; }
  };
  using OpenEntry = std::list<Open>::iterator;

  // Does one thing, or waits for one. False when none is left to start.
  bool advance(Worker& self) {
    Lock lock(lock_);
    if (failed_) return false;
    // Towards the end, long tasks must start first, whichever sub-batch has
    // them.
    bool ending = opened_ >= schedule_.classic_sub_batches;
    auto claim = [&](OpenEntry it) {
      return std::pair(ending ? it->cost() : 0, it->index == self.sub_batch);
    };
    OpenEntry ready = open_.end();
    for (OpenEntry it = open_.begin(); it != open_.end(); ++it) {
      if (it->ready(has_arrays_) &&
          (ready == open_.end() || claim(it) > claim(ready))) {
        ready = it;
      }
    }
    bool more = opened_ < schedule_.sub_batches.size();
    if (more &&
        (ready == open_.end() || claim(ready) == std::pair(0.f, false))) {
      size_t bytes = bytes_of(schedule_.sub_batches[opened_]);
      if (open_.empty() || bytes_ + bytes <= kBudget * schedule_.threads) {
        self.sub_batch = opened_++;
        open(std::move(lock), self.sub_batch, bytes);
        return true;
      }
    }
    if (ready != open_.end()) {
      self.sub_batch = ready->index;
      run(std::move(lock), ready, self);
      return true;
    }
    if (!more && std::ranges::all_of(open_, &Open::exhausted)) return false;
    if (!has_arrays_) {
      // Allocating may wait for a GPU, and that for the pool. So give up soon.
      const u32 seen = news_;
      lock.unlock();
      return spin_until([&] { return news_ != seen; });
    }
    stand_by(std::move(lock), self);
    return true;
  }

  // Waits for news, and does any steps that it is handed meanwhile.
  void stand_by(Lock lock, Worker& self) {
    idle_.push_back(&self);
    ++waiting_, wait(lock), --waiting_;
    std::erase(idle_, &self);
    auto* rest = std::exchange(self.handed, nullptr);
    if (!rest) return;
    lock.unlock();
    (*rest)();
    lock.lock();
    *rest = nullptr;
    announce(std::move(lock));
  }

  // Whether a thread that is far faster than `pace` has run `steps`. They use
  // the caller's memory, so the caller waits.
  template <class F>
  bool hand_over(Seconds pace, const F& steps) {
    if (!waiting_) return false;
    Lock lock(lock_);
    auto fastest = std::ranges::min_element(idle_, {}, &Worker::pace);
    if (fastest == idle_.end() || (*fastest)->pace() * kBehind >= pace) {
      return false;
    }
    std::function<void()> rest = std::cref(steps);
    (*fastest)->handed = &rest;
    idle_.erase(fastest);
    announce(std::move(lock));
    for (lock = Lock(lock_); rest;) wait(lock);
    return true;
  }

  void open(Lock lock, size_t index, size_t bytes) {
    bytes_ += bytes;
    OpenEntry place = open_.insert(open_.end(), {index, bytes, nullptr});
    lock.unlock();
    auto sub_batch = std::make_unique<SubBatch>(
        schedule_, schedule_.sub_batches[index], cache_);
    lock.lock();
    place->sub_batch = std::move(sub_batch);
    progress(std::move(lock), place);
  }

  void run(Lock lock, OpenEntry place, Worker& self) {
    SubBatch::Task& task = place->sub_batch->tasks[place->started++];
    lock.unlock();
    task.run(self);
    lock.lock();
    // Waiting threads all take the lock when they wake. So wake them only if
    // the next task can now start, or the sub-batch is finished.
    const auto& tasks = place->sub_batch->tasks;
    const size_t awaited =
        place->exhausted() ? tasks.size() : tasks[place->started].after;
    if (++place->finished == awaited) progress(std::move(lock), place);
  }

  // Closes the sub-batch if it is finished, and tells those who wait.
  void progress(Lock lock, OpenEntry place) {
    std::list<Open> closed;
    if (place->finished == place->sub_batch->tasks.size()) {
      cache_.give(std::move(place->sub_batch->memory));
      bytes_ -= place->bytes;
      closed.splice(closed.end(), open_, place);
    }
    announce(std::move(lock));
  }

  void set(bool& flag) {
    Lock lock(lock_);
    flag = true;
    announce(std::move(lock));
  }

  void announce(Lock lock) {
    ++news_;
    lock.unlock();
    news_.notify_all();
  }

  void wait(Lock& lock) {
    const u32 seen = news_;
    lock.unlock();
    if (!spin_until([&] { return news_ != seen; })) news_.wait(seen);
    lock.lock();
  }

  Schedule& schedule_;
  MemoryCache& cache_;
  // Each has its own cache line, so that spinning on one does not slow the
  // rest.
  alignas(128) std::atomic<u32> news_{0};
  alignas(128) std::atomic<u32> waiting_{0};
  alignas(128) SpinLock lock_;
  std::list<Open> open_; // the oldest first
  std::vector<Worker*> idle_;
  size_t opened_ = 0, bytes_ = 0;
  bool has_arrays_ = false, failed_ = false;
};

} // namespace

void run_schedule(
    Schedule& schedule, ThreadPool& pool, MemoryCache& cache,
    const std::atomic<bool>& stop, const std::function<void()>& allocate) {
  Scheduler scheduler(schedule, cache);
  auto poll = pool.poller();
  auto caller = std::this_thread::get_id();
  auto work = [&](size_t) {
    scheduler.work([&] {
      if (std::this_thread::get_id() == caller) poll();
      return !stop;
    });
  };
  // In a large batch an early start gains little, and would open sub-batches
  // that cannot be closed yet. The second loop brings in the caller, and any
  // threads that have given up.
  bool is_small = schedule.sub_batches.size() <= schedule.threads;
  auto early = pool.start(is_small ? schedule.threads : 0, work);
  std::exception_ptr error;
  try {
    scheduler.get_arrays(allocate);
    pool.run(schedule.threads, work);
  } catch (...) {
    error = std::current_exception();
  }
  pool.wait(early, false);
  if (error) std::rethrow_exception(error);
  cache.trim(kKeptBesides + kKept * pool.size());
}

} // namespace j2k::cpu
