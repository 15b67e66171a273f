// Which samples a resize needs, and where its outputs lie among them.
#pragma once

#include "plan/plan.h"

namespace j2k {

// One direction of a resize, from a region of a stored level.
struct ResizeSide {
  i64 start, length; // in the finest level's pixels, from its edge
  i64 finest;        // how many of those there are
  i64 low, high;     // the level's own pixels
  double downsample;
  u32 outputs;
  u32 cell; // the side of a slide's tiles, or 0
};

// The start and length, in reduced samples, of all that it needs.
std::pair<i64, i64> resize_inputs(const ResizeSide& side, u32 reduce);

// Its Axis, for a canvas of `inputs` reduced samples from `first`. A stored
// level's pixel lies in the middle of those that it stands for, but a wavelet's
// sample i lies on that level's pixel i << reduce.
Axis resize_axis(const ResizeSide& side, u32 reduce, i64 first, u32 inputs);

// What resample="nearest" asks for along one direction: `length`
// full-resolution pixels from `start`. The canvas begins with reduced sample
// `first`.
struct Stretch {
  i64 start, length, first;
};

// Makes the tables for `count` output rows from `first`, and narrows the canvas
// to suit. The pieces of an image leave no row out between them, so that damage
// is found however it is cut.
void pick_nearest(
    Resize& resize, Stretch across, Stretch down, u32 reduce, u32 first,
    u32 count);

} // namespace j2k
