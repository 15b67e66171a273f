#include "cpu/buffers.h"
#include "cpu/reference/deep.h"
#include "cpu/reference/reference.h"
#include "cpu/resize_filter.h"
#include "plan/lookup.h"

namespace j2k::cpu::reference {
namespace {

template <class T>
struct Grid {
  Rect area;
  std::vector<T> samples = std::vector<T>(area.area());

  T& at(u32 x, u32 y) {
    return samples[size_t(y - area.y0) * area.width() + (x - area.x0)];
  }
};

// Only 9/7 has scales.
template <class T, class From>
T scaled(From x, float scale) {
  if constexpr (std::is_integral_v<T>) {
    return x;
  } else {
    return mul(float(x), scale);
  }
}

// One direction of synthesis, on `count` samples from position `first`.
template <class T>
void synthesise(T* line, size_t stride, u32 first, u32 count) {
  constexpr bool reversible = std::is_integral_v<T>;
  if (count == 1) {
    if (reversible && first % 2) line[0] /= 2;
    return;
  }
  for (int step = 0; step < (reversible ? 2 : 4); ++step) {
    for (size_t i = (first ^ step) & 1; i < count; i += 2) {
      T before = line[(i ? i - 1 : 1) * stride];
      T after = line[(i + 1 < count ? i + 1 : i - 1) * stride];
      line[i * stride] = lift(step, line[i * stride], add(before, after));
    }
  }
}

// Int is the type of coefficients and samples: i32, or i64 for a deep Piece.
template <class Int>
struct PieceDecoder {
  static constexpr bool kDeep = sizeof(Int) == 8;

  const Plan& plan;
  const Piece& piece;
  Buffers buffers;
  bool valid = true;

  static Int whole(Int x) { return x; }
  static Int whole(float x) { return kDeep ? deep_nearest(x) : nearest(x); }

  template <class T>
  Grid<T> band(const Band& band) {
    Grid<Int> coefficients{band.area};
    // Being plain, it decodes a lender's blocks again.
    const Piece& owner = band.lender ? plan.pieces[band.lender->piece] : piece;
    const Band& coded = band.lender ? owner.bands[band.lender->band] : band;
    for (const Block& block : blocks_of(owner, coded)) {
      if (!block.passes) continue;
      BlockJob job{
          &block, owner.chunks_of(block),
          reinterpret_cast<u8*>(&coefficients.at(block.x, block.y)),
          band.area.width() * sizeof(Int), sizeof(Int)};
      if (block.style & HT) {
        valid &= decode_ht(job);
      } else {
        decode_classic(job);
      }
    }
    Grid<T> result{band.area};
    for (size_t i = 0; i < result.samples.size(); ++i) {
      result.samples[i] = scaled<T>(coefficients.samples[i], band.scale);
    }
    return result;
  }

  template <class T>
  Grid<T> plane(const Plane& plane) {
    Grid<T> low = band<T>(piece.bands[plane.first_band]);
    for (u32 i = 0; i < plane.levels; ++i) {
      const Level& level = piece.levels[plane.first_level + i];
      const Rect& area = level.area;
      if (i) {
        for (T& x : low.samples) x = scaled<T>(x, level.low_scale);
      }
      Grid<T> result{area};
      for (u32 o = 0; o < 4; ++o) {
        Grid<T> part = o ? band<T>(piece.bands[plane.first_band + 3 * i + o])
                         : std::move(low);
        Rect share = area.band(o), known = share & part.area;
        for (u32 y = known.y0; y < known.y1; ++y) {
          for (u32 x = known.x0; x < known.x1; ++x) {
            result.at(2 * x + o % 2, 2 * y + o / 2) = part.at(x, y);
          }
        }
      }
      for (u32 y = area.y0; y < area.y1 && !area.empty(); ++y) {
        synthesise(&result.at(area.x0, y), 1, area.x0, area.width());
      }
      for (u32 x = area.x0; x < area.x1 && !area.empty(); ++x) {
        synthesise(
            &result.at(x, area.y0), area.width(), area.y0, area.height());
      }
      low = std::move(result);
    }
    return low;
  }

  void write(const Target& target, i64 x, i64 y, u32 c, Int sample) {
    const TargetChannel& channel = target.channels[c];
    if (!channel.kept) return;
    Format format = plan.format_of(target.buffer);
    buffers.put(
        target.buffer, target.element(x, y, c),
        element(sample, channel.range, channel.affine, format));
  }

  template <class T>
  void run(const Store& store) {
    std::vector<Grid<T>> planes;
    bool wraps = true;
    for (u32 c = 0; c < store.planes; ++c) {
      planes.push_back(plane<T>(piece.planes[store.first_plane + c]));
      wraps &= piece.planes[store.first_plane + c].wraps;
    }
    const Rect& window = store.window;
    for (u32 y = window.y0; y < window.y1; ++y) {
      for (u32 x = window.x0; x < window.x1; ++x) {
        T v[3]{};
        for (u32 c = 0; c < store.planes; ++c) v[c] = planes[c].at(x, y);
        if (store.mct) to_rgb(v[0], v[1], v[2]);
        for (u32 c = 0; c < store.planes; ++c) {
          Int sample = wraps ? i32(whole(v[c])) : whole(v[c]);
          write(store.target, x - window.x0, y - window.y0, c, sample);
        }
      }
    }
  }

  i32 sample(const Render& render, const Render::Input& input, u64 x, u64 y) {
    const Rect& area = input.area;
    auto at = [&](u64 column, u64 row) {
      column -= area.x0, row -= area.y0;
      if (const auto& p = render.pixels) {
        i32 element = p->at(input.offset + row * p->pitch + column * p->step);
        return i32(u32(element) - u32(input.centre));
      }
      return buffers.components[input.offset + row * area.width() + column];
    };
    if (render.linear) {
      float unit = 0.5f / input.x_den;
      Lean h = lean_of(u32(x), input.x_den, unit, area.x0, area.x1);
      Lean v = lean_of(u32(y), input.x_den, unit, area.y0, area.y1);
      return interpolated(
          at(h.own, v.own), at(h.other, v.own), at(h.own, v.other),
          at(h.other, v.other), h.weight, v.weight, *input.nodata);
    }
    x = std::clamp<u64>(x * input.x_num / input.x_den, area.x0, area.x1 - 1);
    y = std::clamp<u64>(y * input.y_num / input.y_den, area.y0, area.y1 - 1);
    i32 v = at(x, y);
    if (!input.entries) return v;
    i64 index =
        std::clamp<i64>(i64(v) + u32(input.index_bias), 0, input.entries - 1);
    return piece.palettes[input.palette + index];
  }

  void run(const Render& render) {
    const Rect& window = render.window;
    for (u32 y = window.y0; y < window.y1; ++y) {
      for (u32 x = window.x0; x < window.x1; ++x) {
        Int v[3]{};
        for (u32 c = 0; c < render.channels; ++c) {
          v[c] = sample(render, render.inputs[c], x, y);
        }
        if (render.ycbcr) {
          float f[3] = {float(v[0]), float(v[1]), float(v[2])};
          to_rgb(f[0], f[1], f[2]);
          for (u32 c = 0; c < 3; ++c) v[c] = whole(f[c]);
        }
        for (u32 c = 0; c < render.channels; ++c) {
          const Render::Input& input = render.inputs[c];
          const Target& target = render.target;
          write(target, x - window.x0, y - window.y0, c, v[c]);
          if (input.nodata != v[c]) continue;
          buffers.put(
              target.buffer, target.element(x - window.x0, y - window.y0, c),
              plan.fill_bits(target.buffer, input.channel));
        }
      }
    }
  }

  void run(const Fill& fill) {
    u32 bits = plan.fill_bits(fill);
    for (i64 y = 0; y < fill.rows; ++y) {
      for (i64 x = 0; x < fill.length; ++x) {
        i64 at = fill.offset + y * fill.pitch + x * fill.step;
        buffers.put(fill.buffer, at, bits);
      }
    }
  }

  // Down the columns, then along the row.
  u32 resized(
      const Resize& resize, const Filter& columns, const Filter& rows, u32 x,
      u32 y, u32 c) {
    Filter::Output along = columns.outputs[x], down = rows.outputs[y];
    float sum = 0, absent = 0;
    for (u64 i = along.first; i < along.end; ++i) {
      float column_sum = 0, column_absent = 0;
      for (u64 j = down.first; j < down.end; ++j) {
        float w = rows.weights[down.weights + j - down.first];
        u32 bits =
            buffers.canvas[(j * resize.x.inputs + i) * resize.channels + c];
        if (bits == ABSENT) {
          column_absent += w;
        } else {
          column_sum = mad(float_of(bits), w, column_sum);
        }
      }
      float w = columns.weights[along.weights + i - along.first];
      sum = mad(column_sum, w, sum);
      absent = mad(column_absent, w, absent);
    }
    return resized_element(
        sum, absent, resize.affines[c], plan.fill_of(c), plan.format.type,
        resize.has_nodata);
  }

  u32 picked(const Resize& resize, u32 x, u32 y, u32 c) {
    i64 pixel = i64(resize.rows[y]) * resize.x.inputs + resize.columns[x];
    u32 bits = 0;
    std::memcpy(
        &bits, buffers.at(Buffer::Canvas, pixel * resize.channels + c),
        size_of(plan.format.type));
    return bits;
  }

  void run(const Resize& resize) {
    Filter columns(resize.x, 0, resize.x.outputs),
        rows(resize.y, 0, resize.y.outputs);
    for (u32 y = 0; y < resize.y.outputs; ++y) {
      for (u32 x = 0; x < resize.x.outputs; ++x) {
        for (u32 c = 0; c < resize.channels; ++c) {
          i64 at = resize.offset + x * resize.x_stride + y * resize.y_stride +
                   c * resize.channel_stride;
          buffers.put(
              Buffer::Output, at,
              plan.nearest ? picked(resize, x, y, c)
                           : resized(resize, columns, rows, x, y, c));
        }
      }
    }
  }

  bool decode() {
    for (const Store& store : piece.stores) {
      if (piece.planes[store.first_plane].reversible) {
        run<Int>(store);
      } else {
        run<float>(store);
      }
    }
    for (const Fill& fill : piece.fills) run(fill);
    for (bool of_pixels : {true, false}) {
      for (const Render& render : piece.renders) {
        if (render.pixels.has_value() == of_pixels) run(render);
      }
    }
    if (piece.resize) run(*piece.resize);
    return valid;
  }
};

} // namespace

bool decode_piece(
    const Plan& plan, const Piece& piece, std::span<void* const> arrays) {
  std::vector<i32> components(elements_of(piece, Buffer::Components));
  std::vector<u32> canvas(elements_of(piece, Buffer::Canvas));
  Buffers buffers(plan, piece, arrays);
  buffers.components = components.data(), buffers.canvas = canvas.data();
  return piece.deep ? PieceDecoder<i64>{plan, piece, buffers}.decode()
                    : PieceDecoder<i32>{plan, piece, buffers}.decode();
}

} // namespace j2k::cpu::reference
