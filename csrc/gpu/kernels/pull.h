// CUDA only: copies the staging buffer from pinned host memory to the device,
// while the host is still filling it. An array made on the host would instead
// migrate page by page, ten times slower.
#pragma once

#include "gpu/kernels/jobs.h"

namespace j2k {

// `ready` counts the Vec4s that the host has written. It reaches `count`
// whatever else happens, since the threads that write them wait for nothing.
template <int GROUP>
FN void pull(const u8* host, u32* out, u32 count) {
  const Vec4* from = (const Vec4*)host;
  const u32* ready = &from[count].x;
  Vec4* to = (Vec4*)out;
  const u32 STEP = 8 * GROUP;
  __shared__ u32 seen;
  u32 known = 0;
  for (u32 start = blockIdx.x * STEP; start < count;
       start += gridDim.x * STEP) {
    u32 end = min(start + STEP, count);
    if (known < end) {
      __syncthreads();
      while (threadIdx.x == 0) {
        asm volatile("ld.acquire.sys.u32 %0, [%1];"
                     : "=r"(known)
                     : "l"(ready)
                     : "memory");
        seen = known;
        if (known >= end) break;
        __nanosleep(2000);
      }
      __syncthreads();
      known = seen;
    }
    Vec4 vec4s[8];
    UNROLL for (u32 i = 0; i < 8; ++i) {
      vec4s[i] = from[min(start + i * GROUP + threadIdx.x, end - 1)];
    }
    UNROLL for (u32 i = 0; i < 8; ++i) {
      u32 at = start + i * GROUP + threadIdx.x;
      if (at < end) to[at] = vec4s[i];
    }
  }
}

} // namespace j2k
