// The files of this folder are compiled once for each SIMD level, into the
// namespace J2K_SIMD. Vectors are the compiler's own, with its operators.
#pragma once

#include <cstring>

#if defined(__x86_64__)
// GCC 12.2 takes its own AVX-512 placeholders for mistakes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "portable/host.h"

#define J2K_INLINE [[gnu::always_inline]] inline

namespace j2k::cpu::J2K_SIMD {

#if defined(J2K_AVX512)
inline constexpr u32 kVectorBytes = 64;
#elif defined(J2K_AVX2)
inline constexpr u32 kVectorBytes = 32;
#else // J2K_NEON, or J2K_BASELINE, which uses no intrinsics
inline constexpr u32 kVectorBytes = 16;
#endif

template <class T>
inline constexpr u32 kLanes = kVectorBytes / sizeof(T);

template <class T, u32 N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, u32 N = kLanes<T>>
using Vector = typename VectorOf<T, N>::type;

template <class V>
J2K_INLINE V load(const void* from) {
  V v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
J2K_INLINE void store(void* to, V v) {
  std::memcpy(to, &v, sizeof v);
}

} // namespace j2k::cpu::J2K_SIMD
