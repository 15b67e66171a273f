// The arithmetic of portable/sample.h in 64 bits, for a deep Piece.
#pragma once

#include "portable/sample.h"

namespace j2k {

inline i64 add(i64 a, i64 b) {
  return i64(u64(a) + u64(b));
}

inline i64 lift(int step, i64 x, i64 sum) {
  return add(x, step ? sum >> 1 : -(add(sum, i64(2)) >> 2));
}

inline void to_rgb(i64& a, i64& b, i64& c) {
  i64 green = add(a, -(add(b, c) >> 2));
  a = add(c, green), c = add(b, green), b = green;
}

inline i64 deep_nearest(float x) {
  return i64(round_even(clamp(x, -0x1p32f, 0x1p32f)));
}

// At 32 bits, a Range holds 2^31, so its fields are read as unsigned.
inline u32 element(i64 centred, Range r, Affine a, Format f) {
  i64 mid = u32(r.mid), toggle = u32(r.toggle), bias = u32(r.bias);
  i64 x = ((std::clamp(centred, -mid, mid - 1) + mid) ^ toggle) - bias;
  return f.scaled ? encode(apply(float(x), a), f.type) : u32(x);
}

} // namespace j2k
