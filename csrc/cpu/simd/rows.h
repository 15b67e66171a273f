#pragma once

#include "portable/host.h"

namespace j2k::cpu::J2K_SIMD {

// Consecutive rows of samples.
template <class T>
struct Rows {
  T* data;
  size_t pitch; // in samples
  u32 count;

  T* row(size_t y) const { return data + y * pitch; }
};

} // namespace j2k::cpu::J2K_SIMD
