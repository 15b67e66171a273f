// Which classic blocks share a SIMD group.
#pragma once

#include "gpu/kernels/jobs.h"
#include "plan/plan.h"

namespace j2k::gpu {

// Sorts like blocks together, and the costliest first among them.
u32 classic_key(const Block& block);

struct ClassicGroups {
  u32 count;
  u64 scratch_end; // Quads
};

// Writes the blocks' order, and at most a group for each, heaviest first. Their
// state goes after `scratch` Quads. Groups are thinned while that leaves each
// one of the device's `schedulers` to itself.
ClassicGroups group_classic(
    std::span<const u32> keys, u32 schedulers, u64 scratch, u32* order,
    ClassicGroup* groups);

// The most groups that group_classic() makes.
u32 most_classic_groups(u64 blocks, u32 schedulers);

} // namespace j2k::gpu
