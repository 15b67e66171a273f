#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace j2k {

// Leaves the core to its other hardware thread for a moment.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// For waits that are shorter than it takes a sleeping thread to wake. False if
// the time runs out first.
template <class F>
bool spin_until(
    F&& ready, std::chrono::milliseconds time = std::chrono::milliseconds(1)) {
  if (ready()) return true;
  auto end = std::chrono::steady_clock::now() + time;
  for (unsigned turn = 1; !ready(); ++turn) {
    relax();
    if (turn % 128) continue;
    if (std::chrono::steady_clock::now() > end) return false;
#ifndef __APPLE__ // where a yield can lower the thread's priority for 10 ms
    std::this_thread::yield();
#endif
  }
  return true;
}

// A lock for a few instructions, which many threads want at the same moment.
class SpinLock {
 public:
  void lock() {
    while (held_.exchange(true, std::memory_order_acquire)) {
      auto is_free = [this] { return !held_.load(std::memory_order_relaxed); };
      // The holder has lost its core if it takes long, and may need this one.
      if (!spin_until(is_free))
        std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_{false};
};

} // namespace j2k
