// Which classic blocks share a SIMD group.
#pragma once

#include "gpu/kernels/jobs.h"
#include "plan/plan.h"

namespace j2k::gpu {

// A block's key sorts like blocks together, and the costliest first among them.
// It has a shape of 8 bits, then 4 bits for the bit-planes, then a cost of 10.
// A shape has log2 of the cells down and of the Vec4s of cells across, and
// whether the style has segments.
inline constexpr u32 kCostBits = 10, kCostMask = (1 << kCostBits) - 1;
inline constexpr u32 kShapeShift = kCostBits + 4;

inline u32 classic_key(const Block& block) {
  // Each is log2 of a count of cells, rounded up.
  u32 down = 31 - clz32((block.height - 1u) / 2 | 1);
  u32 across = 31 - clz32((block.width - 1u) / 8 | 1);
  u32 shape =
      down | across << 4 | (block.style & (BYPASS | TERMINATE) ? 128 : 0);
  u32 planes = 15 - min(block.passes / 3u, 15u);
  // A block's time grows with its coded bytes, and with the samples that each
  // pass has to look at. About 64 of those take as long as a byte.
  u32 cost = block.bytes + u32(block.passes) * block.width * block.height / 64;
  // About 32 * log2(cost), which is inverted so that slow blocks sort first.
  u32 log_cost = (bits_of(float(cost + 1)) >> 18) - (127 << 5);
  return shape << kShapeShift | planes << kCostBits | (kCostMask - log_cost);
}

// The scratch Vec4s that the block of this key takes in its group.
inline u32 classic_state_vec4s(u32 key) {
  u32 shape = key >> kShapeShift;
  return (4u << (shape >> 4 & 7)) * ((1u << (shape & 15)) + 2);
}

// The most groups that a ClassicGrouper makes.
u32 most_classic_groups(u64 blocks, u32 schedulers);

// Groups `count` blocks, which are numbered from `first`. Only its constructor
// allocates. A group with fewer blocks ends sooner, so groups are made as small
// as they can be while each has one of the device's warp `schedulers` to
// itself.
class ClassicGrouper {
 public:
  ClassicGrouper(u32 first, u32 count, u32 schedulers);

  // The keys of the next blocks.
  void add(std::span<const u32> keys);

  // Writes its range of `order`, and `slots` groups that lie `stride` apart
  // in `table`: the costliest first, and empty ones last. Their state starts at
  // `scratch`.
  void write(
      u32* order, ClassicGroup* table, u32 slots, u32 stride, u64 scratch);

 private:
  struct KeyedGroup {
    u32 first, count;
    u32 key; // of the costliest
  };

  bool cut(float longest, float its_lanes, size_t most);

  const u32 first_, count_, schedulers_;
  u32 added_ = 0;
  Table<u64> items_; // key << 32 | number, and as many spare
  std::vector<KeyedGroup> groups_, sorted_;
};

} // namespace j2k::gpu
