#include "plan/resizing.h"

namespace j2k {
namespace {

// The whole pixels of a coarser level that hold the region and its outputs'
// centres. They pass the level's edge only where the region passes the image's.
std::pair<i64, i64> coarse_pixels(const ResizeSide& s) {
  constexpr double kSlack = 1e-6; // against rounding
  i64 end = s.start + s.length;
  double step = double(s.length) / s.outputs / s.downsample;
  double reach = max(0.5 - step / 2, 0.) - kSlack;
  i64 start = i64(std::floor(double(s.start) / s.downsample - reach));
  i64 stop = i64(std::ceil(double(end) / s.downsample + reach));
  if (s.start >= 0) start = max<i64>(start, 0);
  start = s.start < s.finest ? min(start, s.high - 1) : max(start, s.high);
  if (end <= s.finest) stop = min(stop, end > 0 ? s.high : 0);
  return {start, max(stop, start + 1)};
}

// The input nearest to the centre that the linear filter has for output i, in
// exact arithmetic. With no reduce, that is floor((i + 0.5) * length /
// outputs).
u32 nearest_input(const Axis& axis, Stretch s, u32 reduce, u32 i) {
  using Wide = __int128;
  Wide outputs = axis.outputs, unit = Wide(1) << reduce;
  Wide twice = (2 * Wide(i) + 1) * s.length + outputs * (unit - 1);
  i64 sample = (s.start + i64(twice / (2 * outputs))) >> reduce;
  return u32(std::clamp<i64>(sample - s.first, 0, axis.inputs - 1));
}

} // namespace

std::pair<i64, i64> resize_inputs(const ResizeSide& s, u32 reduce) {
  const i64 unit = i64(1) << reduce, low = s.low, high = s.high;
  auto [start, stop] = s.downsample == 1
                           ? std::pair(low + s.start, low + s.start + s.length)
                           : coarse_pixels(s);
  auto sample_from = [&](i64 pixel) { return (pixel + unit - 1) >> reduce; };
  i64 first = start >> reduce, end = sample_from(stop);
  // The last output may lie between two samples. But a region that ends on
  // the grid stops there, since the next sample may cost another tile.
  double last_output =
      double(low) - 0.5 +
      (double(s.start + s.length) - double(s.length) / s.outputs / 2) /
          s.downsample;
  end += stop % (s.cell ? s.cell : unit) && stop > low &&
         last_output > double((end - 1) * unit) + 1e-6;
  // Rounding must not bring the fill into the image, nor the reverse.
  if (start >= low) first = max(first, sample_from(low));
  if (start >= high) first = max(first, sample_from(high));
  end = max(end, first + 1);
  if (start < high && stop <= high + unit / 2) {
    end = min(end, sample_from(high));
  }
  return {first - sample_from(low), end - first};
}

Axis resize_axis(const ResizeSide& s, u32 reduce, i64 first, u32 inputs) {
  double scale = std::ldexp(1., -i32(reduce));
  double step = double(s.length) / s.outputs / s.downsample;
  double start = double(s.low) + double(s.start) / s.downsample;
  double origin = (start + step / 2 - 0.5) * scale - double(first);
  return {inputs, s.outputs, float(origin), float(step * scale)};
}

void pick_nearest(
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
