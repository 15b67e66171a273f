#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/thread_pool.h"
#include "cpu/memory.h"
#include "plan/plan.h"

namespace j2k::cpu {

// The implementations that this processor can run, the fastest last: from
// "reference", "baseline", "neon", "avx2" and "avx512".
std::vector<std::string> simd_levels();

// Null for the reference.
struct Kernels;
const Kernels* kernels_of(const std::string& simd_level);

// Runs a plan. `arrays` has a buffer for each Group, which is aligned to 8
// bytes and need not be initialised. Returns the images in which a block proved
// to be corrupt; they are written all the same. A `cache` keeps a bounded
// amount of working memory for the next call. Once `stop` is set, it soon
// returns with the work undone.
//
// If there is an `allocate`, it is what fills in `arrays`. That can take as
// long as a small decode, so this thread calls it while the others decode
// blocks.
std::vector<u32> decode(
    const Plan& plan, std::span<void* const> arrays, ThreadPool& pool,
    const std::string& simd_level, MemoryCache* cache = nullptr,
    const std::atomic<bool>& stop = false,
    const std::function<void()>& allocate = [] {});

} // namespace j2k::cpu
