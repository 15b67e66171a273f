#pragma once

#include "plan/plan.h"

namespace j2k::cpu {

// A block that has passes, and the place for its coefficients. A decoder writes
// all of the block's width by height, and nothing else.
struct BlockJob {
  const Block* block;
  std::span<const Chunk> chunks;
  u8* out;
  size_t pitch; // in bytes
  u32 size;     // of a coefficient: 2 if it is narrow, 8 if deep, and else 4

  template <class T = u8>
  T* row(size_t y) const {
    return reinterpret_cast<T*>(out + y * pitch);
  }

  void put(u32 x, u32 y, i64 coefficient) const {
    if (size == 2) row<i16>(y)[x] = i16(coefficient);
    if (size == 4) row<i32>(y)[x] = i32(coefficient);
    if (size == 8) row<i64>(y)[x] = coefficient;
  }
};

} // namespace j2k::cpu
