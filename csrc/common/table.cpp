#include "common/table.h"

#include <mutex>
#include <utility>

namespace j2k {
namespace {

#ifdef J2K_EXACT_MEMORY // Reuse would hide an overrun from a sanitizer.
constexpr size_t kLargestKept = 0;
#else
constexpr size_t kLargestKept = 64 << 20;
#endif

struct Idle {
  Idle* next;
};

// A forked child may still free tables, so that must never wait for this lock.
std::mutex mutex;
Idle* idle[64]; // a list for each power of two
size_t idle_bytes = 0, most_idle_bytes = 512 << 20;

// The system's allocator does keep small tables, and huge ones are rare.
bool is_kept(size_t bytes) {
  return bytes > 32 << 10 && bytes <= kLargestKept;
}

u32 exponent_for(size_t bytes) {
  return u32(std::bit_width(bytes - 1));
}

} // namespace

void* take_table(size_t bytes) {
  if (!is_kept(bytes)) return operator new(bytes);
  u32 exponent = exponent_for(bytes);
  if (std::unique_lock lock(mutex, std::try_to_lock); lock && idle[exponent]) {
    idle_bytes -= size_t(1) << exponent;
    return std::exchange(idle[exponent], idle[exponent]->next);
  }
  return operator new(size_t(1) << exponent);
}

void give_table(void* data, size_t bytes) {
  if (is_kept(bytes)) {
    u32 exponent = exponent_for(bytes);
    std::unique_lock lock(mutex, std::try_to_lock);
    if (lock && idle_bytes + (size_t(1) << exponent) <= most_idle_bytes) {
      idle_bytes += size_t(1) << exponent;
      idle[exponent] = new (data) Idle{idle[exponent]};
      return;
    }
  }
  operator delete(data);
}

void limit_idle_tables(size_t bytes) {
  std::lock_guard lock(mutex);
  most_idle_bytes = bytes;
  if (idle_bytes <= bytes) return;
  for (Idle*& first : idle) {
    while (first) operator delete(std::exchange(first, first->next));
  }
  idle_bytes = 0;
}

} // namespace j2k
