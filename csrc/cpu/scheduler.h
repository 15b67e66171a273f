#pragma once

#include "cpu/sub_batch.h"

namespace j2k::cpu {

// Runs all the sub-batches of a batch, unless `stop` is set first. It calls
// `allocate` on this thread, before any pixel is written.
void run_schedule(
    Schedule& schedule, ThreadPool& pool, MemoryCache& cache,
    const std::atomic<bool>& stop,
    const std::function<void()>& allocate = [] {});

} // namespace j2k::cpu
