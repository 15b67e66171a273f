// Working memory that is kept, so that a decode does not pay for page faults.
#pragma once

#include <cstdlib>
#include <memory>
#include <mutex>
#include <vector>

#include "portable/host.h"

namespace j2k::cpu {

// Uninitialised bytes, aligned to a cache line.
class Memory {
 public:
  Memory() = default;
  explicit Memory(size_t bytes);

  u8* data() const { return data_.get(); }
  size_t size() const { return data_ ? size_ : 0; }

 private:
  struct Free {
    void operator()(u8* data) const { std::free(data); }
  };
  std::unique_ptr<u8, Free> data_;
  size_t size_ = 0;
};

// A hint that makes the first touch of a large buffer several times cheaper.
void ask_for_huge_pages(void* data, size_t bytes);

// At least `bytes`, which are this thread's until it calls again for the same
// use, or ends.
enum class Use { Kernel, Buffers };
u8* thread_memory(size_t bytes, Use use = Use::Kernel);

// Idle Memory for coefficients. Any number of threads may use it at once.
class MemoryCache {
 public:
  Memory take(size_t bytes);
  void give(Memory memory);

  // Keeps at most `limit` bytes, and returns how many.
  size_t trim(size_t limit);

 private:
  std::mutex mutex_;
  std::vector<Memory> idle_; // the most recently used last
};

} // namespace j2k::cpu
