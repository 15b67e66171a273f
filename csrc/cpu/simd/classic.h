#pragma once

#include "cpu/block_job.h"

namespace j2k::cpu::J2K_SIMD {

// Decodes any number of classic blocks, of any kind, on this thread. It sorts
// them, so that like blocks share a vector: the more it gets, the faster each.
void decode_classic(std::span<BlockJob> jobs);

} // namespace j2k::cpu::J2K_SIMD
