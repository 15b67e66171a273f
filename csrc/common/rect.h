#pragma once

#include "portable/host.h"

namespace j2k {

inline u32 ceil_div(u64 a, u64 b) {
  return u32((a + b - 1) / b);
}
inline u32 ceil_shift(u64 a, u32 shift) {
  return u32((a + (u64(1) << shift) - 1) >> shift);
}
template <class T>
T round_up(T a, u32 multiple) {
  return (a + multiple - 1) / multiple * multiple;
}

// Half-open, with x0 <= x1 and y0 <= y1.
struct Rect {
  u32 x0 = 0, y0 = 0, x1 = 0, y1 = 0;

  u32 width() const { return x1 - x0; }
  u32 height() const { return y1 - y0; }
  u64 area() const { return u64(width()) * height(); }
  bool empty() const { return x0 == x1 || y0 == y1; }
  bool operator==(const Rect&) const = default;

  Rect operator&(const Rect& b) const {
    u32 x = max(x0, b.x0), y = max(y0, b.y0);
    return {x, y, max(x, min(x1, b.x1)), max(y, min(y1, b.y1))};
  }

  // The smallest that holds both.
  Rect operator|(const Rect& b) const {
    if (empty() || b.empty()) return empty() ? b : *this;
    return {min(x0, b.x0), min(y0, b.y0), max(x1, b.x1), max(y1, b.y1)};
  }

  // The samples that remain if only every dx-th column and dy-th row does.
  Rect sampled(u64 dx, u64 dy) const {
    if (dx == 1 && dy == 1) return *this;
    return {
        ceil_div(x0, dx), ceil_div(y0, dy), ceil_div(x1, dx), ceil_div(y1, dy)};
  }
  Rect reduced(u32 levels) const {
    return {
        ceil_shift(x0, levels), ceil_shift(y0, levels), ceil_shift(x1, levels),
        ceil_shift(y1, levels)};
  }

  // The share of band LL, HL, LH or HH (0 to 3) in this area of a resolution:
  // low-pass samples are at its even positions, high-pass at its odd ones.
  Rect band(u32 orientation) const {
    u64 x = ~orientation & 1, y = ~orientation >> 1 & 1;
    return {
        u32((x0 + x) / 2), u32((y0 + y) / 2), u32((x1 + x) / 2),
        u32((y1 + y) / 2)};
  }

  // The cells of 2^x by 2^y, anchored at 0, that this area touches.
  Rect cells(u32 x, u32 y) const {
    if (empty()) return {};
    return {x0 >> x, y0 >> y, ceil_shift(x1, x), ceil_shift(y1, y)};
  }
  // The reverse: the part of `bounds` that these cells cover.
  Rect covered(u32 x, u32 y, const Rect& bounds) const {
    auto at = [](u64 cell, u32 shift) {
      return u32(min<u64>(cell << shift, 0xFFFFFFFF));
    };
    return Rect{at(x0, x), at(y0, y), at(x1, x), at(y1, y)} & bounds;
  }
};

} // namespace j2k
