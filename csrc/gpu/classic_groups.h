// Which classic blocks share a SIMD group.
#pragma once

#include "gpu/kernels/jobs.h"
#include "plan/plan.h"

namespace j2k::gpu {

// Sorts like blocks together, and the costliest first among them.
u32 classic_key(const Block& block);

// The scratch Vec4s that the block of this key takes in its group.
u32 classic_state_vec4s(u32 key);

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

  bool cut(float lanes_times_cost, size_t most);

  const u32 first_, count_, schedulers_;
  u32 added_ = 0;
  std::unique_ptr<u64[]> items_; // key << 32 | number, and as many spare
  std::vector<KeyedGroup> groups_, sorted_;
};

} // namespace j2k::gpu
