#include "cpu/memory.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/writer.h"

namespace j2k::cpu::J2K_SIMD {
namespace {

// Row y of an input, for the columns of `part`.
void sample_row(
    const Piece& piece, const Render::Input& input, const i32* components,
    Rect part, u64 y, i32* out) {
  const Rect& area = input.area;
  y = std::clamp<u64>(y * input.y_num / input.y_den, area.y0, area.y1 - 1);
  const i32* row = components + input.offset + (y - area.y0) * area.width();
  auto plainly = [&](u64 from, u64 end) {
    for (u64 x = from; x < end; ++x) {
      u64 column = x * input.x_num / input.x_den;
      out[x - part.x0] =
          row[std::clamp<u64>(column, area.x0, area.x1 - 1) - area.x0];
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
  if (!input.entries) return;
  const i32* palette = &piece.palettes[input.palette];
  const i64 bias = input.index_bias, last = input.entries - 1;
  for (u32 x = 0, width = part.width(); x < width; ++x) {
    out[x] = palette[std::clamp<i64>(out[x] + bias, 0, last)];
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
  for (u32 y = part.y0; y < part.y1; ++y) {
    for (u32 c = 0; c < render.channels; ++c) {
      i32* row = ints + c * pitch;
      sample_row(piece, render.inputs[c], buffers.components(), part, y, row);
      for (u32 x = 0; x < width && render.ycbcr; x += kLanes<float>) {
        store(floats + c * pitch + x, to_floats(load<Ints>(row + x)));
      }
    }
    auto write = [&]<class T>(const T* rows) {
      writer.write<T>(
          {rows, rows + pitch, rows + 2 * pitch}, part.x0 - render.window.x0,
          y - render.window.y0, width);
    };
    render.ycbcr ? write(floats) : write(ints);
  }
}

} // namespace j2k::cpu::J2K_SIMD
