#include "cpu/simd/classic.h"

#include "cpu/reference/classic.h"

namespace j2k::cpu::J2K_SIMD {

void decode_classic(std::span<BlockJob> jobs) {
  for (const BlockJob& job : jobs) {
    if (!job.narrow) {
      reference::decode_classic(job);
      continue;
    }
    const u32 width = job.block->width;
    std::array<i32, 4096> wide;
    reference::decode_classic({job.block, job.chunks, &wide, width, false});
    for (u32 y = 0; y < job.block->height; ++y) {
      i16* row = static_cast<i16*>(job.out) + u64(y) * job.pitch;
      std::copy_n(&wide[y * width], width, row);
    }
  }
}

} // namespace j2k::cpu::J2K_SIMD
