// The arithmetic of one sample, from the wavelet to the output's bits.
#pragma once

#include "portable/host.h"

namespace j2k {

// Corrupt data may overflow, so integer sums wrap.
FN i32 add(i32 a, i32 b) {
  return i32(u32(a) + u32(b));
}
FN float add(float a, float b) {
  return a + b;
}

// One lifting step of synthesis (T.800 F.3.8), given the sum of both
// neighbours. Steps alternate between even and odd samples, even first. The
// type chooses the wavelet: i32 is 5/3, in two steps, and float is 9/7, in
// four.
FN i32 lift(int step, i32 x, i32 sum) {
  return add(x, step ? sum >> 1 : -(add(sum, 2) >> 2));
}
FN float lifting_weight(int step) {
  if (step < 2) return step == 0 ? -0.443506852f : -0.882911076f;
  return step == 2 ? 0.0529801186f : 1.586134342f;
}
FN float lift(int step, float x, float sum) {
  return mad(lifting_weight(step), sum, x);
}

// The inverse of the reversible colour transform (T.800 G.2.2).
FN void to_rgb(THREAD i32& a, THREAD i32& b, THREAD i32& c) {
  i32 green = add(a, -(add(b, c) >> 2));
  a = add(c, green), c = add(b, green), b = green;
}

// The inverse of the irreversible one (G.3.2), which is also full-range YCbCr.
FN void to_rgb(THREAD float& a, THREAD float& b, THREAD float& c) {
  float y = a, cb = b, cr = c;
  a = mad(1.402f, cr, y);
  b = mad(-0.714136f, cr, mad(-0.344136f, cb, y));
  c = mad(1.772f, cb, y);
}

FN i32 nearest(i32 x) {
  return x;
}
FN i32 nearest(float x) {
  return i32(round_even(clamp(x, -1073741824.f, 1073741824.f)));
}

// A channel's precision p, and its sign.
struct Range {
  i32 mid;    // 2^(p-1)
  i32 toggle; // `mid` to reinterpret the sign bit, else 0
  i32 bias;   // `mid` if the result is signed, else 0
};

// The stored integer of a sample that is centred on 0: it is clamped, and its
// level is shifted (T.800 G.1.2).
FN i32 stored(i32 x, Range r) {
  return ((min(max(x, -r.mid), r.mid - 1) + r.mid) ^ r.toggle) - r.bias;
}

// The options scale, offset and clip. None of these is -0, which a clamp treats
// differently on each back end.
struct Affine {
  float scale, offset, low, high;
};

FN float apply(float x, Affine a) {
  return clamp(mul(x, a.scale) + a.offset, a.low, a.high);
}

// No back end writes the last three: they are cast afterwards from 32 bits.
enum Type : u32 { U8, I8, U16, I16, F16, BF16, U32, I32, F32, U64, I64, F64 };

FN u32 size_of(u32 type) {
  return type < U16 ? 1 : type < U32 ? 2 : 4;
}

// The elements of a buffer. If `scaled`, samples pass through their channel's
// Affine, and encode(); else the stored integer is known to fit `type`.
struct Format {
  u32 type, scaled;
};

// What a channel holds where there is no image: as a number, and as an element.
struct FillValue {
  float number;
  u32 bits;
};

// An element's bits, in the low size_of(type) bytes. The planner has narrowed
// an integer type's Affine to its range, as far as a float can say it.
FN u32 encode(float x, u32 type) {
  u32 bits = bits_of(x);
  if (type == F32) return bits;
  if (type == BF16) return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  if (type == F16) return half_bits(x);
  x = round_even(x);
  if (type == U32) return x < 4294967296.f ? u32(x) : 0xFFFFFFFF;
  return x < 2147483648.f ? u32(i32(x)) : 0x7FFFFFFF;
}

FN u32 element(i32 centred, Range r, Affine a, Format f) {
  i32 x = stored(centred, r);
  return f.scaled ? encode(apply(float(x), a), f.type) : u32(x);
}

} // namespace j2k
