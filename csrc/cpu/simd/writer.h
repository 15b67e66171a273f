// The last step for rows that are in cache: colour, range, scale, type, flip
// and layout, in one loop.
#pragma once

#include "cpu/buffers.h"
#include "cpu/simd/rows.h"
#include "cpu/simd/shuffle.h"

namespace j2k::cpu::J2K_SIMD {

class Writer {
 public:
  enum Input {
    Centred,  // as for a Store
    Colour,   // the same, before to_rgb()
    Filtered, // stored values that a Resize has blended, in floats
  };

  Writer(const Target& target, u32 channels, Input input, const Buffers& to);

  // Writes the rows of each channel, which are equally many, from the target's
  // (x, y). T is i16, i32 or float. Each row must have kSpare readable samples
  // after its `width`.
  template <class T>
  using Channels = std::array<Rows<const T>, 3>;
  template <class T>
  void write(const Channels<T>& channels, u32 x, u32 y, u32 width) const;
  static constexpr u32 kSpare = kVectorBytes;

 private:
  template <class T, class E, u32 CHANNELS>
  friend struct RowWriter;

  // stored() as (clamp(x, low, high) & keep) + add, in lanes as wide as the
  // elements or, if they are scaled, of 32 bits.
  struct Bounds {
    Bytes low, high, keep, add;
  };
  struct Conversion {
    Bounds bounds;
    Floats add, unrounder; // that of the bounds, and that less `rounder_`
    Floats scale, offset, low, high;
    u8* origin; // null unless it is kept
  };

  std::array<Conversion, 3> channel_;
  u32 channels_;
  Input input_;
  // Whether scaled elements follow their samples in order, and those fit
  // floats. Then one clamp serves for both the range and the clip, and adding
  // `rounder_` rounds.
  bool monotonic_;
  Floats rounder_;
  bool saturation_limits_; // whether the elements' range is the samples'
  Format format_;
  i64 x_stride_, y_stride_; // in elements
  u8* interleaved_;         // the origin, if the channels fill whole pixels
  bool backwards_;          // in those, as for BGR
};

} // namespace j2k::cpu::J2K_SIMD
