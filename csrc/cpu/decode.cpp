#include "cpu/decode.h"

#include <stdexcept>

#include "cpu/reference/reference.h"
#include "cpu/scheduler.h"

namespace j2k::cpu {
namespace {

struct SimdLevel {
  std::string name;
  const Kernels* kernels; // null for the reference
};

#ifdef J2K_ONLY_LEVEL // a quick check's build: see CMakeLists.txt
std::vector<SimdLevel> supported_levels() {
  return {
      {"reference", nullptr}, {J2K_ONLY_LEVEL_NAME, &J2K_ONLY_LEVEL::kKernels}};
}
#else
std::vector<SimdLevel> supported_levels() {
  std::vector<SimdLevel> levels{
      {"reference", nullptr}, {"baseline", &baseline::kKernels}};
#if defined(__x86_64__)
  // Every processor that has these has the rest of x86-64-v3, and then of v4.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2")) {
    return levels;
  }
  levels.push_back({"avx2", &avx2::kKernels});
  if (__builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    levels.push_back({"avx512", &avx512::kKernels});
  }
#elif defined(__aarch64__)
  levels.push_back({"neon", &neon::kKernels});
#endif
  return levels;
}
#endif

// The arrays of a ragged batch are small, but lie side by side in one buffer.
void use_huge_pages(const Plan& plan, std::span<void* const> arrays) {
  constexpr uintptr_t kPadding = 1024;
  for (size_t first = 0, next = 0; first < arrays.size(); first = next) {
    uintptr_t start = uintptr_t(arrays[first]), end = start;
    for (; next < arrays.size() && uintptr_t(arrays[next]) - end < kPadding;
         ++next) {
      end = uintptr_t(arrays[next]) + plan.bytes_of(plan.groups[next]);
    }
    ask_for_huge_pages(arrays[first], end - start);
  }
}

} // namespace

std::vector<std::string> simd_levels() {
  std::vector<std::string> names;
  for (const SimdLevel& level : supported_levels()) names.push_back(level.name);
  return names;
}

const Kernels* kernels_of(const std::string& name) {
  for (const SimdLevel& level : supported_levels()) {
    if (level.name == name) return level.kernels;
  }
  throw std::invalid_argument(
      text("[decode] This processor has no SIMD level '", name, "'."));
}

std::vector<u32> decode(
    const Plan& plan, std::span<void* const> arrays, ThreadPool& pool,
    const std::string& simd_level, MemoryCache* cache,
    const std::atomic<bool>& stop, const std::function<void()>& allocate) {
  std::vector<u32> corrupt;
  const Kernels* kernels = kernels_of(simd_level);
  if (kernels) {
    MemoryCache own;
    Schedule schedule(plan, arrays, *kernels, pool);
    run_schedule(schedule, pool, cache ? *cache : own, stop, [&] {
      allocate();
      use_huge_pages(plan, arrays);
    });
    corrupt = std::move(schedule.corrupt);
  } else {
    allocate();
  }
  if (!kernels || plan.needs_cores) {
    std::mutex mutex;
    pool.run(plan.pieces.size(), [&](size_t i) {
      const Piece& piece = plan.pieces[i];
      if (stop || (kernels && !piece.deep)) return;
      if (reference::decode_piece(plan, piece, arrays)) return;
      std::lock_guard lock(mutex);
      corrupt.push_back(piece.image);
    });
  }
  std::ranges::sort(corrupt);
  corrupt.erase(std::unique(corrupt.begin(), corrupt.end()), corrupt.end());
  return corrupt;
}

} // namespace j2k::cpu
