// CUDA only: copies an array for another library, and says where the copy is,
// since MLX reveals no array's address.
#pragma once

#include "gpu/kernels/jobs.h"

namespace j2k {

FN void lend(const u8* from, u8* to, u64 bytes, u64* address) {
  u64 first = blockIdx.x * blockDim.x + threadIdx.x;
  u64 step = gridDim.x * blockDim.x;
  if (first == 0) *address = u64(to);
  u64 quads = u64(from) % 16 ? 0 : bytes / 16; // a view may start anywhere
  for (u64 i = first; i < quads; i += step) {
    ((Quad*)to)[i] = ((const Quad*)from)[i];
  }
  for (u64 i = 16 * quads + first; i < bytes; i += step) to[i] = from[i];
}

} // namespace j2k
