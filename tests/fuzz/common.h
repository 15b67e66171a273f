#pragma once

#include <cstdio>
#include <cstdlib>

#include "cpu/decode.h"
#include "plan/planner.h"

namespace j2k {

inline constexpr size_t kOptionBytes = 64;

inline void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "Expected %s.\n", what);
  std::abort();
}

// Each Group's bytes, which start as `blank`. Nothing if a block is corrupt.
inline std::optional<std::vector<std::vector<u8>>> run_plan(
    const Plan& plan, ThreadPool& pool, const std::string& level, u8 blank,
    cpu::MemoryCache* cache = nullptr) {
  std::vector<std::vector<u8>> arrays;
  std::vector<void*> pointers;
  for (const Group& g : plan.groups) {
    u64 elements = g.images.size() * g.height * g.width * g.channels;
    arrays.emplace_back(elements * size_of(plan.format.type), blank);
    pointers.push_back(arrays.back().data());
  }
  if (!cpu::decode(plan, pointers, pool, level, cache).empty()) return {};
  return arrays;
}

} // namespace j2k
