// CUDA only: copies an array for another library, and says where the copy is,
// since MLX reveals no array's address.
#pragma once

#include "gpu/kernels/jobs.h"

namespace j2k {

FN void lend(const u8* from, u8* to, u64 bytes, u64* address) {
  u64 first = blockIdx.x * blockDim.x + threadIdx.x;
  u64 step = gridDim.x * blockDim.x;
  if (first == 0) *address = u64(to);
  u64 vec4s = u64(from) % 16 ? 0 : bytes / 16; // a view may start anywhere
  for (u64 i = first; i < vec4s; i += step) {
    ((Vec4*)to)[i] = ((const Vec4*)from)[i];
  }
  for (u64 i = 16 * vec4s + first; i < bytes; i += step) to[i] = from[i];
}

} // namespace j2k
