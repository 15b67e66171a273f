#pragma once

#include "cpu/wave.h"

namespace j2k::cpu {

// Runs all the waves of a batch.
void run_waves(Batch& batch, ThreadPool& pool, MemoryCache& cache);

} // namespace j2k::cpu
