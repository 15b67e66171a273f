// The arithmetic of `size`: a triangle filter, widened when it shrinks.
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
FN u32
resized_element(float sum, float absent, Affine a, FillValue fill, u32 type) {
  if (absent == 0.f) return encode(apply(sum, a), type);
  float present = 1.f - absent;
  if (present < 1e-5f) return fill.bits;
  float x = mul(apply(sum / present, a), present);
  return encode(mad(fill.number, absent, x), type);
}

} // namespace j2k
