// Which samples resample="nearest" picks.
#pragma once

#include "plan/plan.h"

namespace j2k {

// What is asked for along one direction: `length` full-resolution pixels from
// `start`. The canvas begins with reduced sample `first`.
struct Stretch {
  i64 start, length, first;
};

// The input nearest to the centre that the linear filter has for output i, in
// exact arithmetic. With no reduce, that is floor((i + 0.5) * length /
// outputs).
inline u32 nearest_input(const Axis& axis, Stretch s, u32 reduce, u32 i) {
  using Wide = __int128;
  Wide outputs = axis.outputs, unit = Wide(1) << reduce;
  Wide twice = (2 * Wide(i) + 1) * s.length + outputs * (unit - 1);
  i64 sample = (s.start + i64(twice / (2 * outputs))) >> reduce;
  return u32(std::clamp<i64>(sample - s.first, 0, axis.inputs - 1));
}

// Makes the tables for `count` output rows from `first`, and narrows the canvas
// to suit. The pieces of an image leave no row out between them, so that damage
// is found however it is cut.
inline void pick_nearest(
    Resize& resize, Stretch across, Stretch down, u32 reduce, u32 first,
    u32 count) {
  for (u32 x = 0; x < resize.x.outputs; ++x) {
    resize.columns.push_back(nearest_input(resize.x, across, reduce, x));
  }
  Axis& y = resize.y;
  auto row = [&](u32 i) { return nearest_input(y, down, reduce, i); };
  u32 top = first ? row(first) : 0, stop = first + count;
  u32 end = stop < y.outputs ? max(row(stop - 1) + 1, row(stop)) : y.inputs;
  for (u32 i = first; i < stop; ++i) resize.rows.push_back(row(i) - top);
  y = {end - top, count, y.origin, y.step, top, first};
}

} // namespace j2k
