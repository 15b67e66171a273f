#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace j2k {

// For waits that are shorter than it takes a sleeping thread to wake. False if
// the time runs out first.
template <class F>
bool spin_until(
    F&& ready, std::chrono::milliseconds time = std::chrono::milliseconds(1)) {
  if (ready()) return true;
  auto end = std::chrono::steady_clock::now() + time;
  while (!ready()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::yield();
  }
  return true;
}

// A lock for a few instructions, which many threads want at the same moment.
class SpinLock {
 public:
  void lock() {
    while (held_.exchange(true, std::memory_order_acquire)) {
      std::this_thread::yield();
    }
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_{false};
};

} // namespace j2k
