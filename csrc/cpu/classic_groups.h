// Decides which classic blocks share a vector's lanes, and which go alone.
#pragma once

#include "cpu/block_job.h"

namespace j2k::cpu {

// Neither lanes nor the fast decoder of single blocks take any other.
inline constexpr u32 kMaxPlanes = 31, kMaxBytes = 1 << 16;
inline bool is_ordinary(const Block& block) {
  return block.planes <= kMaxPlanes && block.bytes <= kMaxBytes;
}

// Costs are in nanoseconds of one core, though only their ratios matter. This
// is that of a block that is decoded alone.
inline float classic_cost(const Block& block) {
  if (!block.passes) return 0;
  u32 planes = min(coded_planes(block.passes), 4u);
  u32 samples = block.width * block.height;
  return 100 + 66 * float(block.bytes) + 0.7f * float(samples * planes);
}

// How many blocks a SIMD level can decode at once, and a factor for the cost of
// doing so.
struct ClassicLanes {
  u32 count;
  float slowness;
};

struct ClassicGroup {
  std::span<const BlockJob> jobs;
  float cost;
};

// Reorders the jobs, and cuts them into groups that so many threads will finish
// soonest. Lanes take less time in all, but one group of large blocks can keep
// a thread busy long after the others could have shared them out.
std::vector<ClassicGroup> group_classic(
    std::vector<BlockJob>& jobs, ClassicLanes lanes, float threads);

} // namespace j2k::cpu
