// Decides which classic blocks share a group of lanes.
#include "cpu/reference/classic.h"
#include "cpu/simd/classic_paths.h"
#include "cpu/simd/kernels.h"

namespace j2k::cpu::J2K_SIMD {
namespace {

#if defined(J2K_BASELINE)
constexpr bool kHasLanes = false; // they need a byte shuffle
#else
constexpr bool kHasLanes = true;
#endif

// A group of like blocks takes as long as this many of them alone.
constexpr u32 kBreakEven = 5 + kVectorBytes / 16;

// Bounds the scratch of a group, whose blocks may differ in shape.
constexpr u32 kMaxColumns = 2048;

bool is_ordinary(const BlockJob& job) {
  return job.block->planes <= classic::kMaxPlanes &&
         job.block->bytes <= classic::kMaxBytes;
}

// How many of the first jobs to decode together.
size_t group_size(std::span<const BlockJob> jobs) {
  u32 width = 0, stripes = 0, all = 0, most = 0, count = 0;
  for (; count < min<size_t>(jobs.size(), kVectorBytes); ++count) {
    const Block& block = *jobs[count].block;
    width = max<u32>(width, block.width);
    stripes = max<u32>(stripes, (block.height + 3) / 4);
    if (width * stripes > kMaxColumns) break;
    u32 cost =
        block.bytes + block.width * block.height * block.passes / 256 + 1;
    // Raw passes are quick alone, but no quicker than others in a lane.
    all += block.style & BYPASS ? cost * 2 / 3 : cost;
    most = max(most, cost);
  }
  return all >= kBreakEven * most ? count : 1;
}

} // namespace

void decode_classic(std::span<BlockJob> jobs) {
  auto rest = std::partition(jobs.begin(), jobs.end(), is_ordinary);
  std::for_each(rest, jobs.end(), reference::decode_classic);
  jobs = {jobs.begin(), rest};
  std::sort(jobs.begin(), jobs.end(), [](const auto& a, const auto& b) {
    return classic_order(*a.block) > classic_order(*b.block);
  });
  for (size_t count; !jobs.empty(); jobs = jobs.subspan(count)) {
    count = kHasLanes ? group_size(jobs) : 1;
    if (count == 1) {
      classic::decode_alone(jobs[0]);
    } else if constexpr (kHasLanes) {
      classic::decode_in_lanes(jobs.first(count));
    }
  }
}

} // namespace j2k::cpu::J2K_SIMD
