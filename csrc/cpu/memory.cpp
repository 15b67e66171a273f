#include "cpu/memory.h"

#include <sys/mman.h>

#include "common/rect.h"

namespace j2k::cpu {

// Slack and reuse would hide an overrun from the fuzzer's sanitizer.
#ifdef J2K_EXACT_MEMORY
constexpr bool kSpare = false;
#else
constexpr bool kSpare = true;
#endif

constexpr u32 kHugePage = 2 << 20;

void ask_for_huge_pages(
    [[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  if (!std::align(kHugePage, kHugePage, data, bytes)) return;
  madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

Memory::Memory(size_t bytes) {
  u32 alignment = bytes < kHugePage ? 64 : kHugePage;
  size_ = round_up(bytes + 1, alignment);
  data_.reset(static_cast<u8*>(std::aligned_alloc(alignment, size_)));
  if (!data_) throw std::bad_alloc();
  ask_for_huge_pages(data(), size_);
}

u8* thread_memory(size_t bytes, Use use) {
  thread_local Memory memories[2];
  Memory& memory = memories[size_t(use)];
  if (!kSpare || memory.size() < bytes) {
    memory = {};
    memory = Memory(bytes + kSpare * bytes / 4);
  }
  return memory.data();
}

Memory MemoryCache::take(size_t bytes) {
  std::vector<Memory> misfits;
  {
    std::lock_guard lock(mutex_);
    for (size_t i = idle_.size(); i--;) {
      if (idle_[i].size() < bytes) continue;
      Memory memory = std::move(idle_[i]);
      idle_.erase(idle_.begin() + i);
      return memory;
    }
    misfits.swap(idle_);
  }
  misfits.clear();
  // Some slack, for the next image, which is never quite the same.
  return Memory(bytes + min<size_t>(kSpare * bytes / 4, 2 << 20));
}

void MemoryCache::give(Memory memory) {
  std::lock_guard lock(mutex_);
  idle_.push_back(std::move(memory));
}

size_t MemoryCache::trim(size_t limit) {
  std::lock_guard lock(mutex_);
  size_t kept = 0;
  for (size_t i = idle_.size(); i--;) {
    if (kept + idle_[i].size() <= limit) {
      kept += idle_[i].size();
    } else {
      idle_.erase(idle_.begin() + i);
    }
  }
  return kept;
}

} // namespace j2k::cpu
