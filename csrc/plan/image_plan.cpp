#include "plan/image_plan.h"

#include <limits>
#include <numeric>
#include <utility>

#include "plan/cuts.h"
#include "plan/resizing.h"

namespace j2k {
namespace {

// The one Affine that has the effect of `values`, and then of `next`. Its
// numbers are finite, since 0 times infinity is NaN, and none is -0.
Affine composed(const Values& values, const Affine& next) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  auto finite = [=](double x) {
    return float(std::clamp<double>(x, -kLargest, kLargest)) + 0.f;
  };
  auto bound = [&](double x) {
    return clamp(
        finite(finite(x) * double(next.scale) + next.offset), next.low,
        next.high);
  };
  float a = bound(values.low), b = bound(values.high);
  return {
      finite(values.scale * next.scale),
      finite(values.offset * next.scale + next.offset), min(a, b), max(a, b)};
}

// For an image that has stored levels.
Region region_of(const Image& image, const Request& request) {
  return request.region.value_or(
      Region{0, 0, image.levels[0].height, image.levels[0].width});
}

// Whether a region that is downsampled so still has enough pixels for `size`.
bool is_enough(
    const Image& image, const Options& options, const Region& region, double dy,
    double dx) {
  auto suffices = [&](i64 length, double downsample, u32 size) {
    double pixels = double(length) / downsample;
    if (!image.tolerance) return std::ceil(pixels) >= size;
    return pixels + 1e-6 >= (1 - image.tolerance) * size;
  };
  if (options.has_its_size(region)) return false;
  auto [height, width] = *options.size;
  return suffices(region.height, dy, height) &&
         suffices(region.width, dx, width);
}

class ImagePlanner {
 public:
  ImagePlanner(
      const Image& image, const StoredLevel* level,
      std::span<const OpenSheet> sheets, Draft& draft, ImagePlan& out)
      : image_(image),
        level_(level),
        sheets_(sheets),
        draft_(draft),
        options_(draft.options),
        request_(draft.request),
        out_(out) {}

  void plan() {
    choose_channels();
    choose_reduction();
    for (;;) {
      try {
        return options_.components ? plan_components() : plan_pixels();
      } catch (const TooFewLevels& found) {
        if (request_.reduce) fail_as_too_few(found.levels);
        draft_.reduce = found.levels;
        draft_.piece = {};
        draft_.pieces.clear(), draft_.unread.clear(), draft_.late.clear();
      }
    }
  }

 private:
  [[noreturn]] void fail_as_too_few(u32 levels) const {
    fail(
        Fault::Unsupported, "reduce=", draft_.reduce, ", but it has only ",
        levels, " levels to drop");
  }

  void check_samples(u64 height, u64 width) const {
    u64 channels = draft_.channels.size();
    if (within_limit(height, width, channels, options_)) return;
    fail(
        Fault::Limit, height, " x ", width, " x ", channels,
        " samples are more than max_samples=", options_.max_samples,
        " or than MLX can index; raise it, or use region or reduce");
  }

  void choose_channels() {
    size_t all = 0;
    for (const OpenSheet& open : sheets_) all += open.rendering.channels.size();
    auto& channels = draft_.channels = options_.channels;
    if (channels.empty()) {
      channels.resize(all);
      std::iota(channels.begin(), channels.end(), 0);
    }
    auto check_count = [&](const char* option, size_t count) {
      if (count <= 1 || count == channels.size()) return;
      fail(
          Fault::Unsupported, option, " has ", count, " values, but it has ",
          channels.size(), " channels");
    };
    check_count("fill", options_.fill.size());
    auto pick = [&](std::span<const float> values, size_t i, float none) {
      check_count("scale or offset", values.size());
      return values.empty() ? none : values[values.size() > 1 ? i : 0];
    };
    affines_.reserve(channels.size());
    draft_.affines.reserve(channels.size());
    for (size_t i = 0; i < channels.size(); ++i) {
      auto [open, index] = find_channel(sheets_, channels[i]);
      if (!open) {
        fail(
            Fault::Unsupported, "channels has ", channels[i],
            ", but it has only ", all, " channels");
      }
      out_.type.add(open->rendering.channels[index].result, open->hints.bytes);
      affines_.push_back(
          {pick(request_.scale, i, 1), pick(request_.offset, i, 0) + 0.f,
           request_.low + 0.f, request_.high + 0.f}); // -0 + 0 is 0
      Affine& first = draft_.affines.emplace_back(
          options_.resizes() && options_.blends() ? kIdentity
                                                  : affines_.back());
      if (const auto& values = open->hints.values) {
        first = composed(*values, first); // they come before any blend
        out_.type.add_mapped();
      }
    }
    if (options_.type && !options_.scaled && !options_.clipped &&
        !out_.type.is_mapped() && !out_.type.fits(*options_.type)) {
      fail(
          Fault::Unsupported,
          "dtype cannot hold its stored values; widen it, or give scale or "
          "clip");
    }
    out_.channels = u32(channels.size());
  }

  // All the pixels of the stored level or codestream, with no reduce.
  Rect pixels() const {
    return level_ ? Rect{0, 0, level_->width, level_->height}
                  : rendering_.pixels;
  }
  // What is asked for, in the finest level's pixels.
  Region region() const {
    return level_ ? region_of(image_, request_)
                  : request_.region.value_or(
                        Region{0, 0, pixels().height(), pixels().width()});
  }

  void choose_reduction() {
    const char* irreducible = nullptr;
    u32 most = 32;
    for (const OpenSheet& open : sheets_) {
      if (!irreducible) irreducible = open.irreducible();
      most = min(most, open.levels(32));
    }
    u32& reduce = draft_.reduce = request_.reduce.value_or(0);
    if (reduce && irreducible) {
      fail(
          Fault::Unsupported, "a lower resolution would blend its ",
          irreducible, ", so reduce is refused");
    }
    if (reduce > most) fail_as_too_few(most);
    if (options_.nearest) return; // a lower resolution is itself a blend
    // Lower resolutions lose the uint32 values that wrap: see Plane::wraps.
    if (request_.reduce || irreducible || !out_.type.fits(I32)) return;
    // A tile may turn out to have fewer levels, which throws TooFewLevels. But
    // a region may touch no tile, so the main header sets a limit too.
    for (const OpenSheet& open : sheets_) {
      const MainHeader& main = open.headers.main;
      for (u32 c = 0; most && c < main.components.size(); ++c) {
        const Coding* coding = main.parameters.coding.find(c);
        most = min(most, open.levels(coding ? coding->levels : 0));
      }
    }
    while (reduce < most &&
           is_enough(
               image_, options_, region(), std::ldexp(dy_, i32(reduce + 1)),
               std::ldexp(dx_, i32(reduce + 1)))) {
      ++reduce;
    }
  }

  void plan_components() {
    u64 samples = 0;
    for (const Component& c : headers_.main.components) {
      Rect r = headers_.main.image.sampled(c.dx, c.dy).reduced(draft_.reduce);
      samples += min<u64>(r.area(), u64(1) << 40);
    }
    draft_.channels.resize(1);
    check_samples(1, samples);
    Codestream::Access access(*image_.codestream, draft_.attempt);
    if (want_if_whole(draft_, access)) add_components(draft_, access);
    out_.height = out_.channels = draft_.piece.rows = 1;
    out_.width = u32(samples);
    draft_.pieces.push_back(std::move(draft_.piece));
  }

  ResizeSide side(bool down) const {
    Region r = region();
    Rect own = pixels();
    const StoredLevel* finest = image_.finest();
    const Cells* cells =
        image_.levels.size() > 1 ? &sheets_[0].sheet->cells : nullptr;
    auto [rows, columns] = *options_.size;
    if (down) {
      return {
          r.y, r.height, finest ? finest->height : own.height(), own.y0, own.y1,
          dy_, rows,     cells ? cells->cell_height : 0};
    }
    return {r.x, r.width, finest ? finest->width : own.width(), own.x0, own.x1,
            dx_, columns, cells ? cells->cell_width : 0};
  }

  // What is decoded, in the reduced level.
  Region reduced_region() const {
    u32 reduce = draft_.reduce;
    Rect reduced = pixels().reduced(reduce);
    if (!request_.region) return {0, 0, reduced.height(), reduced.width()};
    Region r = *request_.region;
    if (!options_.resizes()) {
      return {
          r.y >> reduce, r.x >> reduce, ceil_shift(r.height, reduce),
          ceil_shift(r.width, reduce)};
    }
    auto [y, height] = resize_inputs(side(true), reduce);
    auto [x, width] = resize_inputs(side(false), reduce);
    return {y, x, height, width};
  }

  void plan_pixels() {
    Rect full = pixels(), reduced = full.reduced(draft_.reduce);
    Region asked = region(), r = reduced_region();
    check_samples(r.height, r.width);
    u32 height = u32(r.height), width = u32(r.width);
    auto size = options_.size.value_or(std::array{height, width});
    out_.height = size[0], out_.width = size[1];
    if (options_.size) {
      check_samples(max(height, size[0]), max(width, size[1]));
      if (!height || !width) fail(Fault::Unsupported, "reduce leaves no pixel");
    }

    std::vector<u32> strips{out_.height};
    if (!options_.size) {
      strips = strips_of_tiles(sheets_, draft_.reduce, r);
      if (request_.flip_y) std::ranges::reverse(strips);
    }
    draft_.has_many_blocks = strips.size() > 1;
    u64 samples =
        u64(max(height, size[0])) * max(width, size[1]) * out_.channels;
    u32 top = 0;
    for (u32 rows :
         within_size(std::move(strips), samples, options_.piece_samples)) {
      u32 first = request_.flip_y ? out_.height - top - rows : top;
      draft_.piece.top = top, draft_.piece.rows = rows;
      View view = output_view(top, rows);
      if (options_.resizes()) {
        Resize resize{
            resize_axis(side(false), draft_.reduce, reduced.x0 + r.x, width),
            resize_axis(side(true), draft_.reduce, reduced.y0 + r.y, height),
            out_.channels,
            view.offset,
            view.x_stride,
            view.y_stride,
            view.channel_stride,
            affines_};
        if (options_.nearest) {
          pick_nearest(
              resize, {full.x0 + asked.x, asked.width, reduced.x0 + r.x},
              {full.y0 + asked.y, asked.height, reduced.y0 + r.y},
              draft_.reduce, first, rows);
        }
        add_resized(r, std::move(resize), first, rows);
      } else {
        add_region({r.y + first, r.x, rows, r.width}, view);
      }
      draft_.pieces.push_back(std::exchange(draft_.piece, {}));
      top += rows;
    }
  }

  View output_view(i64 top, i64 rows) {
    i64 width = out_.width, channels = out_.channels;
    draft_.piece.elements[size_t(Buffer::Output)] = rows * width * channels;
    View view = whole_output(options_, out_.height, width, channels);
    view = view.at(
        request_.flip_x ? width - 1 : 0,
        top + (request_.flip_y ? rows - 1 : 0));
    if (request_.flip_x) view.x_stride = -view.x_stride;
    if (request_.flip_y) view.y_stride = -view.y_stride;
    return view;
  }

  void add_resized(Region r, Resize resize, u32 first, u32 rows) {
    Axis& y = resize.y;
    if (rows < y.outputs) { // with a row to spare, against rounding
      u32 top = max(taps_of(y, first).first, 1u) - 1;
      u32 end = min(taps_of(y, first + rows - 1).end + 1, y.inputs);
      y = {end - top, rows, y.origin, y.step, top, first};
    }
    i64 channels = out_.channels, pitch = r.width * channels;
    draft_.piece.elements[size_t(Buffer::Canvas)] = y.inputs * pitch;
    add_region(
        {r.y + y.inputs_before, r.x, y.inputs, r.width},
        {Buffer::Canvas, 0, channels, pitch, 1});
    resize.has_nodata = draft_.has_nodata;
    draft_.piece.resize = std::move(resize);
  }

  // A region of the reduced image, which may pass its edges.
  void add_region(const Region& r, const View& view) {
    Rect image = pixels().reduced(draft_.reduce);
    auto column = [&](i64 x) {
      return u32(std::clamp<i64>(x, 0, image.width()));
    };
    auto row = [&](i64 y) {
      return u32(std::clamp<i64>(y, 0, image.height()));
    };
    Rect inside{
        column(r.x), row(r.y), column(r.x + r.width), row(r.y + r.height)};
    auto fill = [&](i64 x0, i64 y0, i64 x1, i64 y1) {
      draft_.fill(view.at(x0, y0), u32(x1 - x0), u32(y1 - y0), out_.channels);
    };
    if (inside.empty()) return fill(0, 0, r.width, r.height);
    i64 left = inside.x0 - r.x, right = inside.x1 - r.x;
    i64 top = inside.y0 - r.y, bottom = inside.y1 - r.y;
    fill(0, 0, r.width, top);
    fill(0, top, left, bottom);
    fill(right, top, r.width, bottom);
    fill(0, bottom, r.width, r.height);
    if (level_)
      return add_placements(draft_, sheets_, inside, view.at(left, top));
    Codestream::Access access(*image_.codestream, draft_.attempt);
    if (!want_if_whole(draft_, access)) return;
    add_codestream(draft_, access, rendering_, inside, view.at(left, top));
  }

  const Image& image_;
  const StoredLevel* level_; // null for one codestream
  std::span<const OpenSheet> sheets_;
  Draft& draft_;
  const Options& options_;
  const Request& request_;
  ImagePlan& out_;
  const Headers& headers_ = sheets_[0].headers;
  const Rendering& rendering_ = sheets_[0].rendering;
  const double dy_ = level_ ? level_->dy : 1, dx_ = level_ ? level_->dx : 1;
  std::vector<Affine> affines_;
};

} // namespace

const StoredLevel* choose_level(
    const Image& image, const Request& request, const Options& options) {
  const StoredLevel* chosen = image.finest();
  if (request.reduce || options.nearest) return chosen;
  for (const StoredLevel& level : image.levels) {
    if (level.dy * level.dx > chosen->dy * chosen->dx &&
        is_enough(
            image, options, region_of(image, request), level.dy, level.dx)) {
      chosen = &level;
    }
  }
  return chosen;
}

void plan_image(
    const Image& image, const StoredLevel* level,
    std::span<const OpenSheet> sheets, Draft& draft, ImagePlan& out) {
  ImagePlanner(image, level, sheets, draft, out).plan();
}

bool within_limit(u64 height, u64 width, u64 channels, const Options& options) {
  return max(height, width) < (u64(1) << 31) &&
         height * width <= options.max_samples / channels;
}

} // namespace j2k
