// Which classic blocks share a SIMD group.
#pragma once

#include "gpu/kernels/jobs.h"
#include "plan/plan.h"

namespace j2k::gpu {

// Sorts like blocks together, and the costliest first among them.
u32 classic_key(const Block& block);

struct LikeBlocks {
  u32 first, count; // in the order
  u32 key;          // of the costliest
};

// Groups the blocks that are numbered from `first`, and writes their stretch of
// the order. Groups are thinned while that leaves each one of the device's
// `schedulers` to itself.
std::vector<LikeBlocks> group_classic(
    std::span<const u32> keys, u32 first, u32 schedulers, u32* order);

// Writes the kernel's table, costliest first. The groups' state goes after
// `scratch` Quads. Returns its end.
u64 write_classic_groups(
    std::span<const LikeBlocks> groups, u64 scratch, ClassicGroup* table);

// The most groups that group_classic() makes.
u32 most_classic_groups(u64 blocks, u32 schedulers);

} // namespace j2k::gpu
