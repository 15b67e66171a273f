#pragma once

#include "cpu/block_job.h"

namespace j2k::cpu::J2K_SIMD {

// Decodes any number of classic blocks, of any kind, on this thread. It sorts
// them and gives each a byte of a vector, so it is fastest with several times
// kVectorBytes of them.
void decode_classic(std::span<BlockJob> jobs);

} // namespace j2k::cpu::J2K_SIMD
