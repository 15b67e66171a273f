// What the test programs and the fuzzer share.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "cpu/decode.h"
#include "plan/description.h"
#include "plan/planner.h"

namespace j2k {

inline void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "Expected %s.\n", what);
  std::abort();
}

// With this, a small file is read in as many pieces as a huge one.
inline constexpr Appetite kNibble{24, 2, 4, 8, 64, 256};

inline Source nibbled(Medium medium, std::string name) {
  return {
      {},
      std::make_shared<Blob>(
          Blob{medium, std::move(name), nullptr, {}, &kNibble})};
}

using Images = std::vector<std::shared_ptr<Image>>;

inline PlannedBatch plan_of(
    const Images& images, const Options& options, ThreadPool& pool,
    RemoteReads remote = {}, const DecodeForeign& decode = {}) {
  auto image = [&](size_t i) { return images[i]; };
  Fetcher fetcher(pool, std::move(remote));
  return make_plan(images.size(), image, options, pool, fetcher, decode);
}

inline Description description_of(const Image& image, RemoteReads remote = {}) {
  std::optional<Description> found;
  ThreadPool pool(1);
  Fetcher(pool, std::move(remote)).run(1, [&](size_t, Attempt& attempt) {
    found = describe(image, attempt);
  });
  return *found;
}

// Each Group's bytes, which start as `blank`. Nothing if a block is corrupt.
inline std::optional<std::vector<std::vector<u8>>> run_plan(
    const Plan& plan, ThreadPool& pool, const std::string& level, u8 blank,
    cpu::MemoryCache* cache = nullptr) {
  std::vector<std::vector<u8>> arrays;
  std::vector<void*> pointers;
  for (const Group& group : plan.groups) {
    pointers.push_back(arrays.emplace_back(plan.bytes_of(group), blank).data());
  }
  if (!cpu::decode(plan, pointers, pool, level, cache).empty()) return {};
  return arrays;
}

} // namespace j2k
