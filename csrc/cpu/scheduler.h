#pragma once

#include "cpu/wave.h"

namespace j2k::cpu {

// Runs all the waves of a batch, unless `stop` is set first.
void run_waves(
    Batch& batch, ThreadPool& pool, MemoryCache& cache,
    const std::atomic<bool>& stop);

} // namespace j2k::cpu
