#pragma once

#include <span>

#include "portable/host.h"

namespace j2k::gpu {

// What the HT kernels look up: HT_TABLE_WORDS, then kCodewords.
std::span<const u32> ht_tables();

} // namespace j2k::gpu
