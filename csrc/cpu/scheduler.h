#pragma once

#include "cpu/sub_batch.h"

namespace j2k::cpu {

// Runs all the sub-batches of a batch, unless `stop` is set first.
void run_schedule(
    Schedule& schedule, ThreadPool& pool, MemoryCache& cache,
    const std::atomic<bool>& stop);

} // namespace j2k::cpu
