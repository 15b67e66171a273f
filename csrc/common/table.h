// Vectors with an entry for each code-block.
//
// A batch can have millions of blocks. The system's allocator hands such
// vectors back to the kernel when they are freed, and the next batch would
// spend a third of its planning on page faults. So their memory is kept.
#pragma once

#include <vector>

#include "portable/host.h"

namespace j2k {

void* take_table(size_t bytes);
void give_table(void* data, size_t bytes);
// Sets the most bytes that the process keeps, and frees all if it has more.
void limit_idle_tables(size_t bytes);

template <class T>
struct TableAllocator {
  using value_type = T;

  T* allocate(size_t count) {
    return static_cast<T*>(take_table(count * sizeof(T)));
  }
  void deallocate(T* data, size_t count) {
    give_table(data, count * sizeof(T));
  }
  // So resize() leaves a field unwritten, unless the field has a default.
  void construct(T* entry) { new (entry) T; }

  bool operator==(const TableAllocator&) const = default;
};

template <class T>
using Table = std::vector<T, TableAllocator<T>>;

} // namespace j2k
