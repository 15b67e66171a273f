#include "plan/placements.h"

#include <numeric>
#include <utility>

namespace j2k {
namespace {

// A sheet with a factor of 2^n is at the resolution of reduce=n already. This
// is that n, rounded down for other factors.
u32 halvings(const Sheet& sheet) {
  return u32(std::bit_width(sheet.fit.factor)) - 1;
}

// Adds some channels of one sheet. While it exists, the draft's channels,
// affines and reduce are those of the sheet; its destructor restores the
// image's.
class SheetPlanner {
 public:
  SheetPlanner(
      Draft& draft, const OpenSheet& open, std::vector<u32> channels, u32 first)
      : draft_(draft),
        open_(open),
        sheet_(*open.sheet),
        reduce_(draft.reduce),
        spared_(min(reduce_, halvings(sheet_))),
        all_channels_(std::exchange(draft.channels, std::move(channels))),
        all_affines_(std::move(draft.affines)) {
    auto own = std::span(all_affines_).subspan(first, draft.channels.size());
    draft.affines.assign(own.begin(), own.end());
    draft.reduce -= spared_;
  }
  SheetPlanner(const SheetPlanner&) = delete;
  ~SheetPlanner() {
    draft_.reduce = reduce_;
    draft_.channels = std::move(all_channels_);
    draft_.affines = std::move(all_affines_);
  }

  void add(const Rect& window, const View& view) {
    const Cells& cells = sheet_.cells;
    auto end = [&](u64 side) {
      return ceil_shift(min<u64>(side * sheet_.fit.factor, INT32_MAX), reduce_);
    };
    Rect inside = window & Rect{0, 0, end(cells.width), end(cells.height)};
    if (inside.empty()) return fill(view, window);
    fill(
        view.at(inside.width(), 0),
        {inside.x1, inside.y0, window.x1, inside.y1});
    fill(
        view.at(0, inside.height()),
        {window.x0, inside.y1, window.x1, window.y1});
    try {
      if (sheet_.fit.factor != 1u << spared_ || sheet_.fit.nodata ||
          is_better_staged(inside, view)) {
        add_fitted(inside, view);
      } else {
        add_cells(inside, view);
      }
    } catch (TooFewLevels& found) {
      found.levels += spared_;
      throw;
    }
  }

 private:
  void fill(const View& view, const Rect& area) {
    draft_.fill(view, area.width(), area.height(), draft_.channels.size());
  }

  // Puts the sheet's own samples in the Components buffer, with one plane for
  // all cells, and renders from there.
  void add_fitted(const Rect& window, const View& view) {
    const Fit& fit = sheet_.fit;
    const u32 common = std::gcd(fit.factor, 1u << spared_);
    const u64 num = (1u << spared_) / common, den = fit.factor / common;
    const u32 margin = fit.linear;
    auto first = [&](u64 i) {
      return max(u32(i * num / den), margin) - margin;
    };
    auto end = [&](u64 i) { return u32((i - 1) * num / den) + 1 + margin; };
    Rect area =
        Rect{
            first(window.x0), first(window.y0), end(window.x1),
            end(window.y1)} &
        Rect{0, 0, sheet_.cells.width, sheet_.cells.height}.reduced(
            draft_.reduce);

    const u32 count = u32(draft_.channels.size());
    i64& size = draft_.piece.elements[size_t(Buffer::Components)];
    View planes{Buffer::Components, size, 1, area.width(), i64(area.area())};
    size += count * planes.channel_stride;
    if (!is_plain()) refuse_fitting();
    // Cells that are missing get the value of no data, or one that none can
    // have.
    planes.blank = centred_nodata().value_or(INT32_MIN);
    size_t fills = draft_.piece.fills.size();
    add_cells(area, planes);
    bool has_gaps = draft_.piece.fills.size() > fills;
    draft_.has_nodata |= fit.nodata.has_value();

    for (u32 i = 0; i < count;) {
      Render& render = add_render(window, view, count - i);
      render.linear = fit.linear;
      for (u32 c = 0; c < render.channels; ++c, ++i) {
        i32 mid = channel(i).result.mid();
        render.target.channels[c] = draft_.target(
            view, i, {mid, 0, channel(i).result.is_signed ? mid : 0});
        Render::Input& in = render.inputs[c] = {
            planes.offset + i * planes.channel_stride,
            area,
            u8(num),
            u8(den),
            u8(num),
            u8(den),
            0,
            0,
            0};
        if (has_gaps || fit.nodata || fit.linear) in.nodata = planes.blank;
        in.channel = view.channel + i;
      }
    }
  }

  // Whether the Components buffer can hold its channels as they are.
  bool is_plain() const {
    for (u32 i = 0; i < draft_.channels.size(); ++i) {
      if (channel(i).result.depth > 30 || open_.rendering.lookup ||
          (open_.rendering.ycbcr && draft_.channels[i] < 3)) {
        return false;
      }
    }
    return true;
  }

  // A large interleaved output does not fit a cache, and a Store of one band
  // would touch all of it. Going by the Components buffer is then faster.
  bool is_better_staged(const Rect& window, const View& view) const {
    u64 channels = u64(std::abs(view.x_stride));
    return sheet_.cells.files.empty() && draft_.channels.size() == 1 &&
           channels > 4 && window.area() * channels > 1 << 22 && is_plain() &&
           is_direct(draft_, open_.headers.main, open_.rendering);
  }

  // As the Components buffer has it. Nothing if no sample can have that value.
  std::optional<i32> centred_nodata() const {
    if (!sheet_.fit.nodata) return {};
    const Precision precision = channel(0).result;
    i64 mid = precision.mid();
    i64 centred = *sheet_.fit.nodata - (precision.is_signed ? 0 : mid);
    if (centred < -mid || centred >= mid) return {};
    return i32(centred);
  }

  const Channel& channel(u32 i) const {
    return open_.rendering.channels[draft_.channels[i]];
  }

  // Adds a Render for three channels if so many are `left`, or else for one.
  Render& add_render(const Rect& window, const View& view, u32 left) {
    draft_.limits.planned_parts.charge(1);
    return draft_.piece.renders.emplace_back(
        new_render(left < 3 ? 1 : 3, false, window, view));
  }

  void add_cells(const Rect& window, const View& view) {
    for (const Placement& placement :
         sheet_.placements(window, draft_.reduce)) {
      const Rect& r = placement.area;
      Rect part{
          placement.x, placement.y, placement.x + r.width(),
          placement.y + r.height()};
      View corner = view.at(r.x0 - window.x0, r.y0 - window.y0);
      if (!placement.cell || !try_cell(*placement.cell, part, corner))
        fill(corner, r);
    }
  }

  PassingCells::Found find_cell(u32 index) {
    if (draft_.options.keep_cells) {
      return {sheet_.codestream(index, draft_.attempt), true};
    }
    return draft_.passing.find(
        sheet_, index, draft_.attempt, draft_.held_cells);
  }

  // False if the cell has no bytes, or is unreadable and need not be strict.
  bool try_cell(u32 index, const Rect& window, const View& view) {
    bool opened = false;
    try {
      if (sheet_.foreign) return add_foreign(index, window, view);
      auto [cell, is_kept] = find_cell(index);
      if (!cell) return false;
      size_t kept = is_kept ? cell->kept_bytes() : 0;
      if (!cell->open(draft_.attempt, {draft_.reduce})) return true;
      opened = true;
      add_cell(*cell, window, view);
      if (is_kept)
        sheet_.count_kept_bytes(max(cell->kept_bytes(), kept) - kept);
    } catch (Error& error) {
      if (sheet_.cells.count() > 1) {
        error.cause = text("cell ", index, " of the mosaic: ", error.cause);
      }
      if (!sheet_.name.empty()) error.cause = sheet_.name + ": " + error.cause;
      if (opened || error.fault > Fault::Truncated) throw;
      draft_.damage(std::move(error));
    }
    return opened;
  }

  void check_size(const Rect& window, u32 height, u32 width) const {
    if (window.x1 <= width && window.y1 <= height) return;
    fail(Fault::Corrupt, "it is smaller than the container says");
  }

  void add_cell(Codestream& cell, const Rect& window, const View& view) {
    Codestream::Access access(cell, draft_.attempt);
    const Request& request = draft_.request;
    Rendering rendering(
        access.headers(), sheet_.hints, request.color, request.is_signed);
    if (!std::ranges::equal(
            rendering.channels, open_.rendering.channels, {}, &Channel::result,
            &Channel::result)) {
      fail(Fault::Corrupt, "its channels differ from the first cell's");
    }
    if (draft_.reduce && rendering.irreducible()) throw TooFewLevels{0};
    Rect image = rendering.pixels.reduced(draft_.reduce);
    check_size(window, image.height(), image.width());
    if (const Cells& cells = sheet_.cells; cells.files.empty()) {
      const Rect& own = rendering.pixels;
      if (own.height() != cells.height || own.width() != cells.width) {
        fail(
            Fault::Corrupt, "it does not have the expected ", cells.height,
            " x ", cells.width, " pixels");
      }
      if (!want_if_whole(draft_, access)) return;
    }
    add_codestream(draft_, access, rendering, window, view);
  }

  bool add_foreign(u32 index, const Rect& window, const View& view) {
    std::optional<Source> source = sheet_.source(index, draft_.attempt);
    if (!source) return false;
    auto pixels = sheet_.foreign->codec ? decoded(*source, window)
                                        : plain(*source, window);
    if (pixels) add_pixels(*pixels, window, view);
    return true;
  }

  // These two give the window's pixels, or nothing while they are lacking.
  std::optional<Pixels> decoded(const Source& source, const Rect& window) {
    const Foreign& format = *sheet_.foreign;
    u64 area = u64(sheet_.cells.cell_height) * sheet_.cells.cell_width;
    if (area >
        max<u64>(draft_.options.max_samples, 1 << 24) / format.channels) {
      fail(
          Fault::Limit, "it is decoded whole, and has more than max_samples=",
          draft_.options.max_samples, " samples; raise it");
    }
    const ForeignCell* cell =
        draft_.foreign.find(format, source, draft_.attempt);
    draft_.awaits_foreign |= !cell;
    if (!cell) return {};
    if (cell->error) throw *cell->error;
    check_size(window, cell->height, cell->width);
    u64 pitch = u64(cell->width) * format.channels;
    u64 first = window.y0 * pitch + u64(window.x0) * format.channels;
    return Pixels{
        cell->pixels + first * size_of(format.type), format.type,
        format.channels, pitch};
  }

  std::optional<Pixels> plain(const Source& source, const Rect& window) {
    const Foreign& format = *sheet_.foreign;
    Reader reader(source, draft_.attempt);
    u64 pitch = u64(sheet_.cells.cell_width) * format.channels;
    u64 pixel = format.channels * size_of(format.type),
        row = pitch * size_of(format.type);
    if (reader.size() / row < window.y1)
      fail(Fault::Truncated, "its pixels end early");
    Extent needed{
        window.y0 * row + window.x0 * pixel,
        (window.height() - 1) * row + window.width() * pixel};
    if (!reader.want(needed)) return {};
    return Pixels{
        reader.hold(needed, draft_.piece.bytes_read), format.type,
        format.channels, pitch};
  }

  void add_pixels(const Pixels& pixels, const Rect& window, const View& view) {
    const Rendering& rendering = open_.rendering;
    const Values* lookup = rendering.lookup;
    const Precision precision = sheet_.foreign->precision;
    draft_.piece.deep |= precision.depth == 32;
    Render::Input input{0, window, 1, 1, 1, 1, 0, 0, 0};
    input.centre = precision.is_signed ? 0 : precision.mid();
    if (lookup) {
      if (rendering.irreducible()) {
        fail(Fault::Unsupported, "a table of values does not go with signed");
      }
      auto& palettes = draft_.piece.palettes;
      if (!table_) {
        table_ = u32(palettes.size());
        palettes.insert(
            palettes.end(), lookup->table.begin(), lookup->table.end());
      }
      input.palette = *table_, input.entries = u32(lookup->table.size());
      input.centre = lookup->first;
    }
    for (u32 i = 0, count = u32(draft_.channels.size()); i < count;) {
      // A conversion takes all three inputs, so its outputs come one at a time.
      bool converted = rendering.ycbcr && draft_.channels[i] < 3;
      Render& render = add_render(
          window, view,
          converted         ? 3
          : rendering.ycbcr ? 1
                            : count - i);
      render.pixels = pixels, render.ycbcr = converted;
      for (u32 c = 0; c < render.channels; ++c) {
        render.inputs[c] = input;
        render.inputs[c].offset = converted ? c : draft_.channels[i + c];
      }
      for (u32 c = 0; c < (converted ? 1 : render.channels); ++c, ++i) {
        render.target.channels[converted ? draft_.channels[i] : c] =
            draft_.target(
                view, i, lookup ? kTableEntries : range_for(channel(i), view));
      }
    }
  }

  Draft& draft_;
  const OpenSheet& open_;
  Sheet& sheet_;
  const u32 reduce_, spared_; // the level's, and those that the factor spares
  std::vector<u32> all_channels_;
  std::vector<Affine> all_affines_;
  std::optional<u32> table_; // where the piece has the table of values
};

} // namespace

const char* OpenSheet::irreducible() const {
  if (sheet && sheet->fit.nodata) return "nodata values";
  if (sheet && sheet->fit.linear) return "bands that are enlarged linearly";
  return rendering.irreducible();
}

u32 OpenSheet::levels(u32 coded) const {
  return sheet ? min(min(coded, sheet->levels()) + halvings(*sheet), 32u)
               : coded;
}

std::vector<OpenSheet> open_sheets(
    const Image& image, const StoredLevel* level, Attempt& attempt, Color color,
    std::optional<bool> is_signed, Outlook outlook) {
  std::vector<OpenSheet> sheets;
  auto add = [&](Sheet* sheet, const Headers* headers, const Hints& hints) {
    if (!headers) return;
    sheets.push_back(
        {sheet, *headers, hints, {*headers, hints, color, is_signed}});
  };
  if (!level) {
    add(nullptr, image.codestream->open(attempt, outlook), image.hints);
    return sheets;
  }
  for (const auto& sheet : level->sheets) {
    try {
      add(sheet.get(), sheet->open(attempt), sheet->hints);
    } catch (Error& error) {
      if (!sheet->name.empty()) error.cause = sheet->name + ": " + error.cause;
      throw;
    } catch (const Lack&) { // the others' headers can come in the same round
      if (!attempt.is_lacking()) throw;
    }
  }
  if (sheets.size() < level->sheets.size()) sheets.clear();
  return sheets;
}

std::pair<const OpenSheet*, u32> find_channel(
    std::span<const OpenSheet> sheets, u32 channel) {
  for (const OpenSheet& open : sheets) {
    u32 count = u32(open.rendering.channels.size());
    if (channel < count) return {&open, channel};
    channel -= count;
  }
  return {};
}

void add_placements(
    Draft& draft, std::span<const OpenSheet> sheets, const Rect& window,
    const View& view) {
  for (u32 first = 0, end; first < draft.channels.size(); first = end) {
    // Consecutive channels of a sheet go together. For Components to hold them
    // they must differ from each other, and be of one precision.
    auto [open, lead] = find_channel(sheets, draft.channels[first]);
    const Fit& fit = open->sheet->fit;
    const auto& own = open->rendering.channels;
    std::vector<u32> channels{lead};
    for (end = first + 1; end < draft.channels.size(); ++end) {
      auto [next, channel] = find_channel(sheets, draft.channels[end]);
      if (next != open) break;
      if ((fit.factor > 1 || fit.nodata) &&
          (std::ranges::count(channels, channel) ||
           own[channel].result != own[lead].result)) {
        break;
      }
      channels.push_back(channel);
    }
    View from = view;
    from.offset += first * view.channel_stride, from.channel = first;
    try {
      SheetPlanner(draft, *open, std::move(channels), first).add(window, from);
    } catch (const Lack&) {
      // The other sheets' bytes can come in the same round.
      if (!draft.attempt.is_lacking()) throw;
    }
  }
}

} // namespace j2k
