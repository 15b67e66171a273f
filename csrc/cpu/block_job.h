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
};

} // namespace j2k::cpu
