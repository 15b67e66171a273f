#pragma once

#include "../native/harness.h"
#include "gpu/part.h"

namespace j2k {

inline constexpr size_t kOptionBytes = 64;

// The host's share of a GPU decode, in small parts.
inline void stage_for_gpu(const Plan& plan, ThreadPool& pool) {
  if (plan.needs_cores) return;
  const gpu::Device device{1 << 17, 1 << 12, 1 << 11, 8, 8, true};
  for (auto& part : gpu::Part::split(plan, device, pool)) {
    u64 bytes = part->status_offset() + part->status_bytes();
    std::vector<Quad> buffer(ceil_div(bytes, sizeof(Quad)));
    require(!part->runs().empty(), "each part to have an output");
    part->start(buffer.data(), pool, true);
    part->finish(pool);
    require(
        buffer[part->quads()].a == part->quads(),
        "the GPU to be told that all is ready");
  }
}

} // namespace j2k
