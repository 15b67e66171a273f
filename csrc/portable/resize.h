// The arithmetic of `size`, a triangle filter that is widened when it shrinks,
// and of enlarging a stack's coarser bands.
#pragma once

#include "portable/sample.h"

namespace j2k {

// The bits of a canvas element that no image covers: a NaN.
enum : u32 { ABSENT = 0xFFFFFFFF };

// Output sample i is centred on input position origin + i * step. Where an
// image is cut into pieces, i and the position count from the whole image's
// edge, so that every piece rounds alike.
struct Axis {
  u32 inputs, outputs;
  float origin, step;
  u32 inputs_before = 0, outputs_before = 0;
};

// The inputs [first, end) of one output. There is at least one.
struct Taps {
  u32 first, end;
  float centre, slope;
};

FN Taps taps_of(Axis axis, u32 i) {
  float last = float(axis.inputs - 1), radius = max(axis.step, 1.f);
  float centre = mad(float(i + axis.outputs_before), axis.step, axis.origin);
  centre = clamp(centre - float(axis.inputs_before), 0.f, last);
  u32 first = u32(clamp(centre - radius + 1.f, 0.f, last));
  u32 end = u32(clamp(centre + radius, 0.f, last)) + 1;
  return Taps{
      min(first, axis.inputs - 1), min(end, axis.inputs), centre, 1.f / radius};
}

FN float weight(Taps taps, u32 input) {
  float distance = float(input) - taps.centre;
  return max(1.f - mul(max(distance, -distance), taps.slope), 0.f);
}

// An output is the sum of its inputs, each times its weight over this total.
FN float total_weight(Taps taps) {
  float total = 0.f;
  for (u32 i = taps.first; i < taps.end; ++i) total += weight(taps, i);
  return total;
}

// `sum` is the filtered canvas, with 0 for ABSENT, and `absent` the filtered
// mask of those elements. The image is scaled, then blended with the fill.
// With no-data there is no such blend: whichever has the larger share wins.
FN u32 resized_element(
    float sum, float absent, Affine a, FillValue fill, u32 type,
    bool has_nodata) {
  if (absent == 0.f) return encode(apply(sum, a), type);
  float present = 1.f - absent;
  // An even split is common, so the limit keeps clear of its rounding.
  if (present < (has_nodata ? 0.4999f : 1e-5f)) return fill.bits;
  float x = apply(sum / present, a);
  return encode(
      has_nodata ? x : mad(fill.number, absent, mul(x, present)), type);
}

// Pixel i of a grid that is `factor` times finer lies in the sample `own`, and
// leans towards `other` by `weight`. Both are within [low, high).
struct Lean {
  u32 own, other;
  float weight;
};

// `unit` is 0.5 / factor, which only the host rounds dependably.
FN Lean lean_of(u32 i, u32 factor, float unit, u32 low, u32 high) {
  u32 own = i / factor;
  i32 offset = i32(2 * (i - own * factor) + 1) - i32(factor);
  u32 other = offset < 0 ? max(own, 1u) - 1 : own + 1;
  return Lean{
      min(max(own, low), high - 1), min(max(other, low), high - 1),
      mul(float(max(offset, -offset)), unit)};
}

// Bilinear, and rounded. A neighbour with no data counts as `own`, and only a
// sample with no data gives `nodata`. Samples have at most 30 bits.
FN i32 interpolated(
    i32 own, i32 beside, i32 under, i32 diagonal, float x, float y,
    i32 nodata) {
  float b = float(beside == nodata ? 0 : i32(u32(beside) - u32(own)));
  float u = float(under == nodata ? 0 : i32(u32(under) - u32(own)));
  float d = float(diagonal == nodata ? 0 : i32(u32(diagonal) - u32(own)));
  float top = mul(b, x), bottom = u + mul(d - u, x);
  i32 change = nearest(top + mul(bottom - top, y)), v = add(own, change);
  return own == nodata ? own : v == nodata ? add(v, change < 0 ? 1 : -1) : v;
}

} // namespace j2k
