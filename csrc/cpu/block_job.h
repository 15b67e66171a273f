#pragma once

#include "plan/plan.h"

namespace j2k::cpu {

// A block that has passes, and the place for its coefficients. A decoder writes
// all of the block's width by height, and nothing else.
struct BlockJob {
  const Block* block;
  std::span<const Chunk> chunks;
  void* out;
  u32 pitch;   // in coefficients
  bool narrow; // i16, only where Plane::bits <= 15; else i32

  void put(u32 x, u32 y, i32 coefficient) const {
    size_t at = size_t(y) * pitch + x;
    if (narrow) {
      static_cast<i16*>(out)[at] = i16(coefficient);
    } else {
      static_cast<i32*>(out)[at] = coefficient;
    }
  }
};

} // namespace j2k::cpu
