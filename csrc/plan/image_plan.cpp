#include "plan/image_plan.h"

#include <cfloat>
#include <numeric>
#include <utility>

#include "plan/cuts.h"

#include "plan/nearest.h"

namespace j2k {
namespace {

// The one Affine that has the effect of `values`, and then of `next`. It has no
// infinity, which 0 would turn to NaN, and no -0.
Affine composed(const Values& values, const Affine& next) {
  auto finite = [](double x) {
    return float(std::clamp<double>(x, -FLT_MAX, FLT_MAX)) + 0.f;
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

class ImagePlanner {
 public:
  ImagePlanner(
      Image& image, const Headers& headers, Draft& draft, ImagePlan& out)
      : image_(image),
        draft_(draft),
        options_(draft.options),
        request_(draft.request),
        out_(out),
        headers_(headers),
        rendering_(render(headers_)) {}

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
  Rendering render(const Headers& headers) const {
    if (options_.components) return {headers, {}, Color::Raw};
    return {headers, image_.hints, request_.color, request_.is_signed};
  }

  // Where every byte is needed, one round fetches them, whatever the tiles are.
  // False while they are lacking.
  bool want_if_whole(Codestream::Access& access) const {
    const MainHeader& main = headers_.main;
    u64 samples = min(main.image.area(), u64(1) << 40) * main.components.size();
    bool whole = !request_.region && !draft_.reduce &&
                 request_.layers >= main.parameters.layout->layers &&
                 options_.channels.empty() &&
                 main.tile_parts.size < 5 * samples + 65536; // else it has junk
    return !whole || access.reader().want(main.tile_parts);
  }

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
    size_t all = rendering_.channels.size();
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
    for (size_t i = 0; i < channels.size(); ++i) {
      if (channels[i] >= all) {
        fail(
            Fault::Unsupported, "channels has ", channels[i],
            ", but it has only ", all, " channels");
      }
      out_.type.add(
          rendering_.channels[channels[i]].result, image_.hints.bytes);
      affines_.push_back(
          {pick(request_.scale, i, 1), pick(request_.offset, i, 0) + 0.f,
           request_.low + 0.f, request_.high + 0.f}); // -0 + 0 is 0
    }
    draft_.affines = affines_;
    if (options_.blends()) draft_.affines.assign(channels.size(), kIdentity);
    if (const auto& values =
            image_.hints.values) { // they come before any blend
      for (Affine& affine : draft_.affines) affine = composed(*values, affine);
      out_.type.add_mapped();
    } else if (
        options_.type && !options_.scaled && !options_.clipped &&
        !out_.type.fits(*options_.type)) {
      fail(
          Fault::Unsupported,
          "dtype cannot hold its stored values; widen it, or give scale or "
          "clip");
    }
    out_.channels = u32(channels.size());
  }

  // At full resolution.
  Rect pixels() const {
    if (!image_.mosaic) return rendering_.pixels;
    return {0, 0, image_.mosaic->width, image_.mosaic->height};
  }
  Region region() const {
    return request_.region.value_or(
        Region{0, 0, pixels().height(), pixels().width()});
  }

  void choose_reduction() {
    const char* irreducible = rendering_.irreducible();
    u32 most = image_.mosaic ? image_.mosaic->levels() : 32;
    u32& reduce = draft_.reduce = request_.reduce.value_or(0);
    if (reduce && irreducible) {
      fail(Fault::Unsupported, irreducible, " do not survive reduce");
    }
    if (reduce > most) fail_as_too_few(most);
    if (options_.nearest) return; // a lower resolution is itself a blend
    // Lower resolutions lose the uint32 values that wrap: see Plane::wraps.
    if (request_.reduce || irreducible || !out_.type.fits(I32)) return;
    auto [height, width] = *options_.size;
    while (reduce < most && ceil_shift(region().height, reduce + 1) >= height &&
           ceil_shift(region().width, reduce + 1) >= width) {
      ++reduce;
    }
    // The tiles have the last word, but a region may touch none.
    for (u32 c = 0; c < headers_.main.components.size(); ++c) {
      reduce =
          min<u32>(reduce, headers_.main.parameters.coding.find(c)->levels);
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
    Codestream::Access access(image_.first(), draft_.attempt);
    if (want_if_whole(access)) add_components(draft_, access);
    out_.height = out_.channels = draft_.piece.rows = 1;
    out_.width = u32(samples);
    draft_.pieces.push_back(std::move(draft_.piece));
  }

  // A lower resolution's sample i lies on full-resolution pixel i << reduce,
  // not in the middle of the pixels that it stands for.
  Axis axis(i64 start, i64 length, i64 first, u32 inputs, u32 outputs) const {
    double scale = std::ldexp(1., -i32(draft_.reduce));
    double step = double(length) / outputs;
    double origin = (double(start) + step / 2 - 0.5) * scale - double(first);
    return {inputs, outputs, float(origin), float(step * scale)};
  }

  // The start and length, in reduced samples, of all that a resize needs of the
  // pixels from `start` on. The image's own pixels are `low` up to `high`.
  std::pair<i64, i64> inputs(
      i64 start, i64 length, i64 low, i64 high, u32 outputs) const {
    const u32 reduce = draft_.reduce;
    const i64 unit = i64(1) << reduce, stop = start + length;
    auto sample_from = [&](i64 pixel) { return (pixel + unit - 1) >> reduce; };
    i64 first = start >> reduce, end = sample_from(stop);
    // The last output may lie between two samples. But a region that ends on
    // the grid stops there, since the next sample may cost another tile.
    double last_output = double(stop) - (double(length) / outputs + 1) / 2;
    end += stop % unit && stop > low && last_output > double((end - 1) * unit);
    // Rounding must not bring the fill into the image, nor the reverse.
    if (start >= low) first = max(first, sample_from(low));
    if (start >= high) first = max(first, sample_from(high));
    end = max(end, first + 1);
    if (start < high && stop <= high + unit / 2) {
      end = min(end, sample_from(high));
    }
    return {first - sample_from(low), end - first};
  }

  // What is decoded, in the reduced image.
  Region reduced_region() const {
    u32 reduce = draft_.reduce;
    Rect full = pixels(), reduced = full.reduced(reduce);
    if (!request_.region) return {0, 0, reduced.height(), reduced.width()};
    Region r = *request_.region;
    if (!options_.size) {
      return {
          r.y >> reduce, r.x >> reduce, ceil_shift(r.height, reduce),
          ceil_shift(r.width, reduce)};
    }
    auto [rows, columns] = *options_.size;
    auto [y, height] = inputs(full.y0 + r.y, r.height, full.y0, full.y1, rows);
    auto [x, width] = inputs(full.x0 + r.x, r.width, full.x0, full.x1, columns);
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
    if (!options_.size && !image_.mosaic) {
      strips = strips_of_tiles(headers_.main, rendering_, draft_.reduce, r);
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
      if (options_.size) {
        Resize resize{
            axis(
                full.x0 + asked.x, asked.width, reduced.x0 + r.x, width,
                size[1]),
            axis(
                full.y0 + asked.y, asked.height, reduced.y0 + r.y, height,
                size[0]),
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
    View view = options_.planar
                    ? View{Buffer::Output, 0, 1, width, out_.height * width}
                    : View{Buffer::Output, 0, channels, width * channels, 1};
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
    if (image_.mosaic) return add_cells(inside, view.at(left, top));
    Codestream::Access access(image_.first(), draft_.attempt);
    if (!want_if_whole(access)) return;
    add_codestream(draft_, access, rendering_, inside, view.at(left, top));
  }

  void add_cells(const Rect& window, const View& view) {
    const Mosaic& mosaic = *image_.mosaic;
    u32 width = ceil_shift(mosaic.cell_width, draft_.reduce);
    u32 height = ceil_shift(mosaic.cell_height, draft_.reduce);
    Rect grid{
        window.x0 / width, window.y0 / height, ceil_div(window.x1, width),
        ceil_div(window.y1, height)};
    auto area = [&](u32 x0, u32 y0, u32 x1, u32 y1) {
      return window & Rect{x0 * width, y0 * height, x1 * width, y1 * height};
    };
    auto corner = [&](const Rect& r) {
      return view.at(r.x0 - window.x0, r.y0 - window.y0);
    };
    auto fill = [&](const Rect& r) {
      draft_.fill(corner(r), r.width(), r.height(), out_.channels);
    };

    // Only the rows that have cells are visited, and each gap is filled whole.
    const u64 columns = mosaic.columns();
    const u32 last = mosaic.find(grid.y1 * columns);
    u32 top = grid.y0;
    for (u32 first; (first = mosaic.find(top * columns)) < last;) {
      u32 y = u32(mosaic.places[first] / columns), left = grid.x0;
      fill(area(grid.x0, top, grid.x1, y));
      u32 end = mosaic.find(y * columns + grid.x1);
      for (u32 i = mosaic.find(y * columns + grid.x0); i < end; ++i) {
        u32 x = u32(mosaic.places[i] % columns);
        Rect r = area(x, y, x + 1, y + 1);
        Rect part{
            r.x0 - x * width, r.y0 - y * height, r.x1 - x * width,
            r.y1 - y * height};
        if (!try_cell(i, part, corner(r))) continue;
        fill(area(left, y, x, y + 1));
        left = x + 1;
      }
      fill(area(left, y, grid.x1, y + 1));
      top = y + 1;
    }
    fill(area(grid.x0, top, grid.x1, grid.y1));
  }

  // False if the cell has no bytes, or is unreadable and need not be strict.
  bool try_cell(u32 index, const Rect& window, const View& view) {
    auto cell = image_.cell(index);
    if (!cell) return false;
    size_t kept = cell->kept_bytes();
    bool opened = false;
    try {
      if (!cell->open(draft_.attempt, {draft_.reduce})) return true;
      opened = true;
      Codestream::Access access(*cell, draft_.attempt);
      add_cell(access, window, view);
    } catch (Error& error) {
      u64 place = image_.mosaic->places[index];
      error.cause = text("cell ", place, " of the mosaic: ", error.cause);
      if (opened || error.fault > Fault::Truncated) throw;
      draft_.damage(std::move(error));
    }
    image_.count_cell_bytes(max(cell->kept_bytes(), kept) - kept);
    return opened;
  }

  void add_cell(
      Codestream::Access& access, const Rect& window, const View& view) {
    Rendering rendering = render(access.headers());
    if (!std::ranges::equal(
            rendering.channels, rendering_.channels, {}, &Channel::result,
            &Channel::result)) {
      fail(Fault::Corrupt, "its channels differ from the first cell's");
    }
    if (draft_.reduce && rendering.irreducible()) throw TooFewLevels{0};
    Rect image = rendering.pixels.reduced(draft_.reduce);
    if (window.x1 > image.width() || window.y1 > image.height()) {
      fail(Fault::Corrupt, "it is smaller than the container says");
    }
    add_codestream(draft_, access, rendering, window, view);
  }

  Image& image_;
  Draft& draft_;
  const Options& options_;
  const Request& request_;
  ImagePlan& out_;
  const Headers& headers_;
  Rendering rendering_;
  std::vector<Affine> affines_;
};

} // namespace

bool within_limit(u64 height, u64 width, u64 channels, const Options& options) {
  return max(height, width) < (u64(1) << 31) &&
         height * width <= options.max_samples / channels;
}

void ImageTask::attempt(Image& image, Attempt& attempt) {
  try {
    if (request_.known_error) throw *request_.known_error;
    if (unread_.empty()) {
      // A long chase of headers would list the same blocks in every round.
      if (++drafts_ > 3) draft(image, attempt, true);
      if (attempt.is_lacking()) return;
      draft(image, attempt, false);
    }
    bool incomplete = attempt.is_lacking();
    for (UnreadChunks& chunks : unread_) {
      if (chunks.resolve(out_.pieces[chunks.piece], attempt))
        chunks.offsets = {};
    }
    if (incomplete) unread_.clear();
  } catch (Error& error) {
    // It may come second to one in the bytes that are lacking.
    unread_.clear();
    out_ = {};
    out_.error = std::move(error);
  }
  out_.parsed = parsed_;
}

const Piece& ImageTask::list_late(size_t index) {
  LateBlocks& late = out_.late[index];
  late.list(out_.pieces[late.piece], limits_, options_.keep_parses);
  return out_.pieces[late.piece];
}

void ImageTask::finish_late() {
  std::optional<Error> error;
  for (LateBlocks& late : out_.late) {
    parsed_ |= late.parsed;
    if (!error)
      error = options_.strict && late.damage ? late.damage : late.error;
    if (!out_.warning) out_.warning = late.damage;
  }
  if (error) out_ = {}, out_.error = std::move(error);
  out_.parsed = parsed_;
}

void ImageTask::draft(Image& image, Attempt& attempt, bool headers_only) {
  Outlook outlook{request_.reduce.value_or(0), request_.region.has_value()};
  const Headers* headers =
      image.first().open(attempt, image.mosaic ? Outlook{} : outlook);
  if (!headers) return;
  out_ = {};
  limits_.restart();
  Draft draft{options_, request_, attempt, limits_, parsed_, headers_only};
  ImagePlanner(image, *headers, draft, out_).plan();
  out_.pieces = std::move(draft.pieces);
  out_.warning = std::move(draft.warning);
  out_.late = std::move(draft.late);
  unread_ = std::move(draft.unread);
}

} // namespace j2k
