// The host's prelude. The other headers of this folder are compiled three
// times: as C++ after this file, and as kernel text after gpu/kernels/metal.h
// or cuda.h. So they keep to what Metal allows: C++14, no standard library, no
// double or 64-bit literal, `%` on unsigned only, and an address space (DEVICE,
// THREAD) on every pointer, reference and method.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#define FN inline
#define TABLE inline constexpr
#define DEVICE
#define THREAD

namespace j2k {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i8 = std::int8_t;
using i16 = std::int16_t;
using i32 = std::int32_t;
using i64 = std::int64_t;

using std::max;
using std::min;

inline u32 clz32(u32 x) {
  return u32(std::countl_zero(x));
}
inline u32 popcount32(u32 x) {
  return u32(std::popcount(x));
}
inline u32 bits_of(float x) {
  return std::bit_cast<u32>(x);
}
inline float float_of(u32 x) {
  return std::bit_cast<float>(x);
}

// A product that is never fused with a sum, and one that always is.
inline float mul(float a, float b) {
  return a * b;
}
inline float mad(float a, float b, float c) {
  return std::fma(a, b, c);
}

// NaN becomes `low`.
inline float clamp(float x, float low, float high) {
  return x > low ? (x < high ? x : high) : low;
}
inline float round_even(float x) {
  return std::nearbyint(x);
}

// The nearest float16, ties to even.
inline u32 half_bits(float x) {
  u32 sign = bits_of(x) >> 16 & 0x8000, a = bits_of(x) & 0x7FFFFFFF;
  if (a >= 0x47800000) return sign | (a > 0x7F800000 ? 0x7E00 : 0x7C00);
  // Adding 0.5 leaves a subnormal's units in the low bits, rounded.
  if (a < 0x38800000) return sign | (bits_of(float_of(a) + 0.5f) & 0x7FF);
  return sign | (a - 0x38000000 + 0xFFF + (a >> 13 & 1)) >> 13;
}

} // namespace j2k
