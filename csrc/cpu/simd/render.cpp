#include "cpu/memory.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/writer.h"

namespace j2k::cpu::J2K_SIMD {
namespace {

// Row y of an input, for the columns of `part`.
void sample_row(
    const Render::Input& input, const i32* components, Rect part, u64 y,
    i32* out) {
  const Rect& area = input.area;
  y = std::clamp<u64>(y * input.y_num / input.y_den, area.y0, area.y1 - 1);
  const i32* row = components + input.offset + (y - area.y0) * area.width();
  auto plainly = [&](u64 from, u64 end) {
    const u32 num = input.x_num, den = input.x_den; // num <= den
    const u64 low = area.x0, high = area.x1 - 1;
    u64 column = from * num / den;
    for (u32 rest = u32(from * num % den); from < end; ++from) {
      out[from - part.x0] = row[std::clamp(column, low, high) - low];
      if ((rest += num) >= den) rest -= den, ++column;
    }
  };
  // Vectors take the columns that need no clamp, if each comes once or twice.
  u64 first = part.x1, end = part.x1;
  if (const u64 times = input.x_den; input.x_num == 1 && times <= 2) {
    first = min(max(times * area.x0, round_up<u64>(part.x0, times)), end);
    end = std::clamp<u64>(times * area.x1, first, part.x1);
    const i32* from = row + (first < end ? first / times - area.x0 : 0);
    constexpr u32 n = kLanes<i32>;
    for (u64 x = first; x < end; x += times * n, from += n) {
      Ints v = load<Ints>(from);
      i32* to = out + (x - part.x0);
      store(to, times == 1 ? v : zip<0>(v, v));
      if (times == 2) store(to + n, zip<1>(v, v));
    }
  }
  plainly(part.x0, first), plainly(end, part.x1);
}

// The same for a linear Render, given the Lean of each column.
void interpolate_row(
    const Render::Input& input, const i32* components,
    std::span<const Lean> columns, u32 y, i32* __restrict out) {
  const Rect& area = input.area;
  const Lean down =
      lean_of(y, input.x_den, 0.5f / input.x_den, area.y0, area.y1);
  const i32* plane = components + input.offset;
  const i32* own = plane + u64(down.own - area.y0) * area.width();
  const i32* other = plane + u64(down.other - area.y0) * area.width();
  const u32 low = area.x0;
  const i32 nodata = *input.nodata;
  for (const Lean& x : columns) {
    u32 a = x.own - low, b = x.other - low;
    *out++ = interpolated(
        own[a], own[b], other[a], other[b], x.weight, down.weight, nodata);
  }
}

// The same from Pixels of type T. A fixed STEP lets the compiler use vectors.
template <class T, u32 STEP = 0>
void load_row(
    const Pixels& pixels, const Render::Input& input, Rect part, u64 y,
    i32* __restrict out) {
  if (!STEP && pixels.step == 1)
    return load_row<T, 1>(pixels, input, part, y, out);
  if (!STEP && pixels.step == 3)
    return load_row<T, 3>(pixels, input, part, y, out);
  const u64 step = STEP ? STEP : pixels.step, width = part.width();
  const u64 first = input.offset + (y - input.area.y0) * pixels.pitch +
                    (part.x0 - input.area.x0) * step;
  const u8* from = pixels.data + first * sizeof(T);
  const u32 centre = u32(input.centre);
  for (u64 x = 0; x < width; ++x) {
    T element;
    std::memcpy(&element, from + x * step * sizeof(T), sizeof(T));
    out[x] = i32(u32(element) - centre);
  }
}

void look_up(
    const Piece& piece, const Render::Input& input, u32 width, i32* out) {
  const i32* palette = &piece.palettes[input.palette];
  const i64 bias = input.index_bias, last = input.entries - 1;
  for (u32 x = 0; x < width; ++x) {
    out[x] = palette[std::clamp<i64>(out[x] + bias, 0, last)];
  }
}

// Writes the fill over the elements of a row whose samples have no data.
void fill_nodata(
    const Render& render, u32 c, const Buffers& buffers, const i32* row,
    Rect part, u32 y) {
  const Target& target = render.target;
  const i32 nodata = *render.inputs[c].nodata;
  u32 count = 0, width = part.width();
  for (u32 x = 0; x < width; ++x) count += row[x] == nodata;
  if (!count) return;
  u32 bits = buffers.plan->fill_bits(target.buffer, render.inputs[c].channel);
  i64 at = target.element(part.x0 - render.window.x0, y - render.window.y0, c);
  for (u32 x = 0; x < width; ++x, at += target.x_stride) {
    if (row[x] == nodata) buffers.put(target.buffer, at, bits);
  }
}

} // namespace

void run_render(
    const Piece& piece, const Render& render, const Buffers& buffers,
    Rect part) {
  const u32 width = part.width(), pitch = round_up(width + Writer::kSpare, 16);
  i32* ints =
      reinterpret_cast<i32*>(thread_memory(2 * 3 * pitch * sizeof(i32)));
  float* floats = reinterpret_cast<float*>(ints + 3 * pitch);
  Writer writer(
      render.target, render.channels,
      render.ycbcr ? Writer::Colour : Writer::Centred, buffers);
  std::vector<Lean> columns;
  for (u32 x = part.x0; render.linear && x < part.x1; ++x) {
    const Render::Input& in = render.inputs[0];
    columns.push_back(
        lean_of(x, in.x_den, 0.5f / in.x_den, in.area.x0, in.area.x1));
  }
  for (u32 y = part.y0; y < part.y1; ++y) {
    for (u32 c = 0; c < render.channels; ++c) {
      const Render::Input& input = render.inputs[c];
      i32* row = ints + c * pitch;
      if (const auto& pixels = render.pixels) {
        constexpr std::array by_type{
            load_row<u8>, load_row<i8>, load_row<u16>, load_row<i16>,
            load_row<i32>};
        by_type[min(pixels->type, 4u)](*pixels, input, part, y, row);
      } else if (render.linear) {
        interpolate_row(input, buffers.components, columns, y, row);
      } else {
        sample_row(input, buffers.components, part, y, row);
      }
      if (input.entries) look_up(piece, input, width, row);
      for (u32 x = 0; x < width && render.ycbcr; x += kLanes<float>) {
        store(floats + c * pitch + x, to_floats(load<Ints>(row + x)));
      }
    }
    auto write = [&]<class T>(const T* rows) {
      auto channel = [&](u32 c) {
        return Rows<const T>{rows + c * pitch, 0, 1};
      };
      writer.write<T>(
          {channel(0), channel(1), channel(2)}, part.x0 - render.window.x0,
          y - render.window.y0, width);
    };
    render.ycbcr ? write(floats) : write(ints);
    for (u32 c = 0; c < render.channels; ++c) {
      if (!render.inputs[c].nodata) continue;
      fill_nodata(render, c, buffers, ints + c * pitch, part, y);
    }
  }
}

} // namespace j2k::cpu::J2K_SIMD
