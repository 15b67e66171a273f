#pragma once

#include "cpu/block_job.h"

namespace j2k::cpu::J2K_SIMD {

// Blocks that are near in this order make good groups; the costly come highest.
inline u64 classic_order(const Block& block) {
  u32 x = 32 - clz32(block.width - 1), y = 32 - clz32(block.height - 1);
  return u64(16 * (x + y) + x) << 32 | block.bytes;
}

// Decodes any number of classic blocks, of any kind, on this thread. It sorts
// them and gives each a byte of a vector, so it is fastest with several times
// kVectorBytes of them.
void decode_classic(std::span<BlockJob> jobs);

} // namespace j2k::cpu::J2K_SIMD
