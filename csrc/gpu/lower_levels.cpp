#include <cstring>

#include "gpu/lowering.h"
#include "plan/lookup.h"

namespace j2k::gpu {
namespace {

Box box(const Rect& r) {
  return {r.x0, r.y0, r.x1, r.y1};
}

bool is_thin(const Rect& area) {
  return area.width() == 1 || area.height() == 1;
}

class Lowering {
 public:
  Lowering(
      const Plan& plan, const Piece& piece, Rows array,
      std::span<const BandLayout> bands, u32 coefficients, const Tuning& tuning,
      PieceCounts& at, const Tables* tables)
      : plan_(plan),
        piece_(piece),
        array_(array),
        bands_(bands),
        coefficients_(coefficients),
        tuning_(tuning),
        at_(at),
        tables_(tables) {}

  void run() {
    for (Buffer buffer : {Buffer::Output, Buffer::Canvas, Buffer::Components}) {
      u64& size = at_.launches[launch_of(buffer)].elements;
      base_[size_t(buffer)] = u32(size);
      i64 elements = piece_.elements[size_t(buffer)];
      size +=
          u64(buffer == Buffer::Components ? round_up(elements, 8) : elements);
    }
    palettes_ = 4 * add_extra(std::span(piece_.palettes));
    for (const Store& store : piece_.stores) add_store(store);
    for (const Render& render : piece_.renders) add_render(render);
    if (tuning_.resized) add_resize();
    if (tuning_.resized && !piece_.resize) return;
    for (const Fill& fill : piece_.fills) add_fill(fill);
  }

 private:
  u32 launch_of(Buffer buffer) const {
    if (buffer == Buffer::Components) return kLastLevel + 1;
    return buffer == Buffer::Output && tuning_.resized ? kResizeAlong
                                                       : kLastLevel;
  }

  // Where one of the piece's elements lies in its launch's output.
  u32 address(Buffer buffer, i64 offset) const {
    const Group& group = plan_.groups[piece_.group];
    if (buffer == Buffer::Output && piece_.rows < group.height) {
      i64 row = i64(group.width) * group.channels;
      i64 pitch = plan_.planar ? group.width : row;
      i64 plane = offset / (pitch * group.height);
      offset -= (plane * (group.height - array_.count) + array_.top) * pitch;
      offset -=
          (piece_.top - array_.top) * row; // base_ has counted these already
    }
    return base_[size_t(buffer)] + u32(offset);
  }

  // Counts a job, and writes it if there are tables. `make` is given the job's
  // first lane.
  template <class F>
  void add(u32 launch, u32 kind, u64 lanes, F make) {
    if (!lanes) return;
    LaunchCounts& at = at_.launches[launch];
    if (tables_) {
      auto job = make(u32(at.lanes[kind]));
      tables_->at<decltype(job)>(
          tables_->launches[launch][kind], at.jobs[kind]) = job;
    }
    ++at.jobs[kind], at.lanes[kind] += lanes;
  }

  u32 reserve_extra(u64 bytes) {
    u32 start = u32(at_.extras) + (tables_ ? tables_->extras : 0);
    at_.extras += (bytes + 15) / 16;
    return start;
  }

  template <class T>
  u32 add_extra(std::span<const T> values) {
    u32 start = reserve_extra(values.size_bytes());
    if (tables_ && !values.empty()) {
      std::memcpy(tables_->vec4s + start, values.data(), values.size_bytes());
    }
    return start;
  }

  Samples band(u32 index) const {
    const Band& b = piece_.bands[index];
    return {
        coefficients_ + bands_[index].base, bands_[index].pitch,
        b.columns || b.lender ? COEFFICIENTS : ZEROS, b.scale};
  }

  void set_bands(
      Samples (&bands)[4], const Plane& plane, u32 level, Samples low) const {
    bands[0] = low;
    if (level)
      bands[0].scale = piece_.levels[plane.first_level + level].low_scale;
    for (u32 o = 1; o < 4; ++o)
      bands[o] = band(plane.first_band + 3 * level + o);
  }

  u32 lanes_across(const Rect& area, u32 columns) const {
    return ceil_div(area.x1, columns) - area.x0 / columns;
  }
  u32 strips(const Rect& window, u32 launch) const {
    return ceil_div(
        ceil_div(window.y1, 2) - window.y0 / 2, tuning_.pairs(launch));
  }

  // Lifts the plane's first `levels`, for the launch `reader` to read.
  Samples add_levels(const Plane& plane, u32 levels, u32 reader) {
    Samples low = band(plane.first_band);
    u32 real = plane.reversible ? 0 : u32(REAL);
    Chain chain{0, 0};
    for (u32 level = 0; level < levels; ++level) {
      Rect area = piece_.levels[plane.first_level + level].area;
      if (area.empty()) {
        low = {0, 0, ZEROS, 1};
        continue;
      }
      u32 launch = min(reader + levels - level, kFirstLevels);
      bool chained = launch == kFirstLevels && reader + levels > kFirstLevels;
      // A link reads a little past the edges of the one before, in the same
      // launch. The margin keeps that clear of what other chains are writing.
      u32 margin = chained ? 8 : 0, x0 = area.x0 / 8 * 8;
      u32 pitch = round_up(area.x1 - x0, 8);
      u64& size = at_.launches[launch].elements;
      u32 base = u32(size) + margin - area.y0 * pitch - x0;
      size += u64(pitch) * area.height() + 2 * margin;

      bool thin = is_thin(area);
      u32 across =
          thin ? u32(area.area()) : lanes_across(area, tuning_.columns);
      u64 lanes = u64(across) * (thin ? 1 : strips(area, launch));
      auto make = [&](u32 first) {
        Lift<1> job{first, across, base, pitch, box(area), {}};
        set_bands(job.bands[0], plane, level, low);
        return job;
      };
      if (chained) {
        const Link link{make(0), u32(lanes), thin};
        u32 place = add_extra(std::span(&link, 1));
        if (!chain.count++) chain.links = place;
      } else {
        add(launch, (thin ? LIFT_THIN : LIFT_INNER) + real, lanes, make);
      }
      low = {base, pitch, real ? PREVIOUS_FLOATS : PREVIOUS_INTEGERS, 1};
    }
    if (chain.count) {
      add(kFirstLevels, LIFT_CHAIN + real, 32, [&](u32) { return chain; });
    }
    return low;
  }

  Outlet outlet(
      const Target& target, u32 count, bool convert, const Rect& window) const {
    Outlet o{box(window),
             u32(target.x_stride),
             u32(target.y_stride),
             SCATTERED,
             convert,
             {}};
    bool planar = std::abs(target.x_stride) == 1;
    bool interleaved = std::abs(target.x_stride) == 3 && count == 3;
    for (u32 c = 0; c < 3; ++c) {
      const TargetChannel& channel = target.channels[c];
      bool kept = c < count && channel.kept;
      u32 offset = kept ? address(target.buffer, channel.offset) : DROPPED;
      o.channels[c] = kept
                          ? OutletChannel{offset, channel.range, channel.affine}
                          : OutletChannel{DROPPED, {1, 0, 0}, {1, 0, 0, 0}};
      if (c >= count) continue;
      u32 distance = offset - o.channels[0].offset;
      planar &= kept && distance % 4 == 0;
      interleaved &= kept && distance == c;
    }
    o.packing = planar ? PLANAR : interleaved ? INTERLEAVED : SCATTERED;
    return o;
  }

  template <class F>
  void add_points(
      const Target& target, u32 count, const Rect& window, bool real,
      bool convert, float unit, F input) {
    u32 across = ceil_div(window.width(), 4);
    u64 lanes = u64(across) * window.height();
    add(launch_of(target.buffer), POINTS + real, lanes, [&](u32 first) {
      Points job{first, across, count,
                 unit,  {},     outlet(target, count, convert, window)};
      for (u32 c = 0; c < count; ++c) job.inputs[c] = input(c);
      if (count == 1) job.outlet.packing = SCATTERED; // the kernel packs three
      return job;
    });
  }

  void add_store(const Store& store) {
    auto planes = planes_of(piece_, store);
    auto last_area = [&](const Plane& plane) {
      return piece_.levels[plane.first_level + plane.levels - 1].area;
    };
    // If so, the last level is lifted and stored in one job.
    bool fused = std::ranges::all_of(planes, [&](const Plane& plane) {
      return plane.levels && !is_thin(last_area(plane));
    });
    u32 launch = launch_of(store.target.buffer);
    bool real = !planes[0].reversible;
    Samples lows[3];
    for (u32 c = 0; c < store.planes; ++c) {
      lows[c] = add_levels(planes[c], planes[c].levels - fused, launch);
    }
    if (!fused) {
      return add_points(
          store.target, store.planes, store.window, real, store.mct, 0,
          [&](u32 c) {
            return Points::Input{
                lows[c], box(store.window), 1, 1, 1, 1, 0, 0, 0, 1, false, 0, 0,
                0};
          });
    }
    Rect area = last_area(planes[0]);
    u32 across = lanes_across(area, 4);
    u64 lanes = u64(across) * strips(store.window, launch);
    auto make = [&]<int NC>(u32 first) {
      LiftAndStore<NC> job{
          {first, across, 0, 0, box(area), {}},
          outlet(store.target, NC, store.mct, store.window)};
      for (u32 c = 0; c < NC; ++c) {
        set_bands(job.lift.bands[c], planes[c], planes[c].levels - 1u, lows[c]);
      }
      return job;
    };
    if (store.planes == 1) {
      add(launch, LIFT_ONE + real, lanes,
          [&](u32 first) { return make.operator()<1>(first); });
    } else {
      add(launch, LIFT_THREE + real, lanes,
          [&](u32 first) { return make.operator()<3>(first); });
    }
  }

  // Copies the window's pixels to the tables, unless the last Render has done
  // so. Gives the index of their first element there.
  u32 add_pixels(const Render& r) {
    const Pixels& pixels = *r.pixels;
    u64 size = size_of(pixels.type),
        row = r.window.width() * size * pixels.step;
    if (!copied_ || copied_->pixels != pixels || copied_->window != r.window) {
      copy_ = reserve_extra(row * r.window.height());
      for (u64 y = 0; tables_ && y < r.window.height(); ++y) {
        u8* to = reinterpret_cast<u8*>(tables_->vec4s + copy_) + y * row;
        std::memcpy(to, pixels.data + y * pixels.pitch * size, row);
      }
    }
    copied_ = &r;
    return copy_ * u32(16 / size);
  }

  void add_render(const Render& r) {
    u32 first = r.pixels ? add_pixels(r) : base_[size_t(Buffer::Components)];
    u32 step = r.pixels ? r.pixels->step : 1;
    u32 origin = r.pixels ? READY + r.pixels->type : u32(PREVIOUS_INTEGERS);
    float unit = r.linear ? 0.5f / r.inputs[0].x_den : 0;
    add_points(
        r.target, r.channels, r.window, r.ycbcr, r.ycbcr, unit, [&](u32 c) {
          const Render::Input& in = r.inputs[c];
          u32 pitch = in.area.width() * step;
          u32 base =
              first + u32(in.offset) - in.area.y0 * pitch - in.area.x0 * step;
          return Points::Input{
              {base, pitch, origin, 1},
              box(in.area),
              in.x_num,
              in.x_den,
              in.y_num,
              in.y_den,
              palettes_ + in.palette,
              in.entries,
              in.index_bias,
              u16(step),
              in.nodata.has_value(),
              in.centre,
              in.nodata.value_or(0),
              plan_.fill_bits(r.target.buffer, in.channel)};
        });
  }

  void add_fill(const Fill& fill) {
    u32 across = ceil_div(u64(fill.length), 8);
    add(launch_of(fill.buffer), FILL, u64(across) * fill.rows, [&](u32 first) {
      u32 offset = address(fill.buffer, fill.offset);
      return FillJob{
          first,
          across,
          offset,
          u32(fill.pitch),
          u32(fill.step),
          u32(fill.length),
          plan_.fill_bits(fill)};
    });
  }

  void add_resize() {
    const Group& group = plan_.groups[piece_.group];
    ResizeJob job{};
    job.channels = group.channels;
    job.channel_stride = plan_.planar ? array_.count * group.width : 1;
    std::vector<FillValue> fills = plan_.fill;
    fills.resize(group.channels, plan_.fill[0]);
    job.fills = add_extra<FillValue>(fills);
    job.in = (piece_.top - array_.top) * group.width * group.channels;
    u32 output = base_[size_t(Buffer::Output)];
    if (const auto& r = piece_.resize) {
      job.in = base_[size_t(Buffer::Canvas)];
      job.x_stride = u32(r->x_stride), job.y_stride = u32(r->y_stride);
      job.x = r->x, job.y = r->y, job.has_nodata = r->has_nodata;
      if (plan_.nearest) {
        job.columns = add_extra(std::span(r->columns));
        job.rows = add_extra(std::span(r->rows));
      } else {
        u64& rows = at_.launches[kResizeDown].elements;
        u64 count = u64(r->y.outputs) * r->x.inputs * r->channels;
        job.affines = add_extra(std::span(r->affines));
        job.out = u32(rows);
        add(kResizeDown, 0, count,
            [&](u32 first) { return job.first = first, job; });
        job.in = job.out, rows += count;
      }
      output = address(Buffer::Output, r->offset);
    }
    job.out = output;
    u64 count = u64(piece_.elements[size_t(Buffer::Output)]);
    add(kResizeAlong, 0, count,
        [&](u32 first) { return job.first = first, job; });
  }

  const Plan& plan_;
  const Piece& piece_;
  const Rows array_;
  std::span<const BandLayout> bands_;
  u32 coefficients_;
  const Tuning& tuning_;
  PieceCounts& at_;
  const Tables* tables_;
  std::array<u32, 3> base_{}; // by Buffer
  u32 palettes_ = 0;
  const Render* copied_ = nullptr; // the last with Pixels, and where they are
  u32 copy_ = 0;
};

} // namespace

u32 Tuning::pairs(u32 launch) const {
  u32 halvings = launch - kLastLevel;
  u32 most = u32(std::bit_width(samples >> 18)) / 2;
  return 1u << min(max(most, halvings) - halvings, 4u);
}

size_t level_job_size(u32 launch, u32 kind) {
  if (is_resize(launch)) return sizeof(ResizeJob);
  switch (kind & ~u32(REAL)) {
    case LIFT_ONE:
      return sizeof(LiftAndStore<1>);
    case LIFT_THREE:
      return sizeof(LiftAndStore<3>);
    case POINTS:
      return sizeof(Points);
    case LIFT_CHAIN:
      return sizeof(Chain);
    case FILL:
      return sizeof(FillJob);
    default:
      return sizeof(Lift<1>);
  }
}

void lower_levels(
    const Plan& plan, const Piece& piece, Rows array,
    std::span<const BandLayout> bands, u32 coefficients, const Tuning& tuning,
    PieceCounts& at, const Tables* tables) {
  Lowering(plan, piece, array, bands, coefficients, tuning, at, tables).run();
}

} // namespace j2k::gpu
