// From a window of one codestream to Stores, Renders and Fills.

#include <numeric>

#include "plan/draft.h"

namespace j2k {
namespace {

// Where a window of one component goes.
struct Sink {
  bool wanted = false;
  Rect window;
  View view;
  Range range;
  Affine affine = kIdentity;
};

// Gives the sink a dense plane at the end of a buffer.
void allocate(Piece& piece, Buffer buffer, Sink& sink) {
  i64& size = piece.elements[size_t(buffer)];
  sink.view = {buffer, size, 1, sink.window.width(), 0};
  size += i64(sink.window.area());
}

// Turns the offsets of the Chunks from `first` on into pointers, and reads
// their bytes if the source is not in memory.
void resolve_chunks(Piece& piece, size_t first, Reader& reader) {
  constexpr u64 kGap = 512; // cheaper to read than to skip
  auto chunks = std::span(piece.chunks).subspan(first);
  auto offset = [](const Chunk* c) { return reinterpret_cast<u64>(c->data); };
  if (reader.memory()) {
    for (Chunk& c : chunks) c.data = reader.memory() + offset(&c);
    return;
  }
  std::vector<Chunk*> sorted;
  for (Chunk& c : chunks) sorted.push_back(&c);
  std::ranges::sort(sorted, {}, offset);
  for (size_t i = 0, j; i < sorted.size(); i = j) {
    u64 start = offset(sorted[i]), end = start;
    for (j = i; j < sorted.size() && offset(sorted[j]) <= end + kGap; ++j) {
      end = max(end, offset(sorted[j]) + sorted[j]->size);
    }
    u8* bytes = piece.bytes_read.emplace_back(new u8[end - start]).get();
    reader.read({start, end - start}, bytes);
    for (size_t k = i; k < j; ++k) {
      sorted[k]->data = bytes + (offset(sorted[k]) - start);
    }
  }
}

class StoreBuilder {
 public:
  StoreBuilder(Draft& draft, Codestream::Access& access)
      : sinks(access.headers().main.components.size()),
        draft_(draft),
        access_(access),
        main_(access.headers().main) {}

  std::vector<Sink> sinks;          // by component
  std::vector<u32> present, absent; // tiles

  // The component's samples in an area of the canvas.
  Rect samples(u32 c, const Rect& area) const {
    const Component& component = main_.components[c];
    return area.sampled(component.dx, component.dy).reduced(draft_.reduce);
  }

  // Makes build() visit the tiles of these samples of a sub-sampled grid.
  void cover(const Rect& window, u32 dx, u32 dy) {
    if (window.empty()) return;
    auto column = [&](u64 x) {
      return u32(
          ((x * dx << draft_.reduce) - main_.tile_x0) / main_.tile_width);
    };
    auto row = [&](u64 y) {
      return u32(
          ((y * dy << draft_.reduce) - main_.tile_y0) / main_.tile_height);
    };
    tiles_ = tiles_ | Rect{
                          column(window.x0), row(window.y0),
                          column(window.x1 - 1) + 1, row(window.y1 - 1) + 1};
  }

  // Fills the sinks, and unlocks the codestream.
  void build() {
    for (u32 c = 0; c < sinks.size(); ++c) {
      if (!sinks[c].wanted) continue;
      cover(sinks[c].window, main_.components[c].dx, main_.components[c].dy);
    }
    size_t first_chunk = draft_.piece.chunks.size();
    for (u32 y = tiles_.y0; y < tiles_.y1; ++y) {
      for (u32 x = tiles_.x0; x < tiles_.x1; ++x) {
        u32 index = y * main_.tile_columns + x;
        Tile* tile = find_tile(index);
        if (tile) add_tile(*tile);
        (tile ? present : absent).push_back(index);
      }
    }
    access_.unlock();
    resolve_chunks(draft_.piece, first_chunk, access_.reader());
  }

  // For sinks that are dense planes.
  void fill_absent_planes() {
    draft_.limits.resolutions.charge(absent.size() * sinks.size());
    for (u32 tile : absent) {
      for (u32 c = 0; c < sinks.size(); ++c) {
        const Sink& sink = sinks[c];
        Rect r = sink.window & samples(c, main_.tile(tile));
        if (sink.wanted) draft_.fill(corner(sink, r), r.width(), r.height(), 1);
      }
    }
  }

 private:
  Tile* find_tile(u32 index) {
    Error error;
    try {
      if (Tile* tile = access_.tile(index, draft_.limits)) return tile;
      error = {access_.shortage(), "its data is missing"};
    } catch (Error& e) {
      if (e.fault != Fault::Corrupt) throw;
      error = std::move(e);
    }
    draft_.damage({error.fault, text("in tile ", index, ", ", error.cause)});
    return nullptr;
  }

  static View corner(const Sink& sink, const Rect& part) {
    return sink.view.at(part.x0 - sink.window.x0, part.y0 - sink.window.y0);
  }

  // Whether components c to c + 2 can be synthesised in step.
  bool alike(const Geometry& tile, u32 c) const {
    auto key = [&](u32 i) {
      return std::tuple(
          main_.components[i].dx, main_.components[i].dy,
          tile.components[i].coding->reversible);
    };
    return c + 2 < sinks.size() && key(c) == key(c + 1) && key(c) == key(c + 2);
  }

  void add_tile(Tile& tile) {
    const Geometry& geometry = tile.geometry();
    u32 levels = 32;
    for (const TileComponent& component : geometry.components) {
      levels = min<u32>(levels, component.coding->levels);
    }
    if (draft_.reduce > levels) throw TooFewLevels{levels};
    if (geometry.layout.mct && !alike(geometry, 0)) {
      fail(Fault::Corrupt, "the colour transform joins unlike components");
    }
    std::vector<std::pair<u32, Rect>> windows;
    windows.reserve(sinks.size());
    for (u32 c = 0, count; c < sinks.size(); c += count) {
      bool mct = c == 0 && geometry.layout.mct;
      bool three = alike(geometry, c) && sinks[c].wanted &&
                   sinks[c + 1].wanted && sinks[c + 2].wanted;
      count = mct || three ? 3 : 1;
      auto group = std::span(sinks).subspan(c, count);
      auto lead = std::ranges::find_if(group, &Sink::wanted);
      if (lead == group.end()) continue;
      Rect window = lead->window & samples(c, geometry.rect);
      if (window.empty()) continue;
      Store store{
          u32(draft_.piece.planes.size() + windows.size()),
          count,
          mct,
          window,
          {lead->view.buffer, lead->view.x_stride, lead->view.y_stride, {}}};
      for (u32 i = 0; i < count; ++i) {
        const Sink& sink = group[i];
        windows.emplace_back(c + i, window);
        store.target.channels[i] =
            sink.wanted
                ? Target::
                      Channel{true, corner(sink, window).offset, sink.range, sink.affine}
                : Target::Channel{false, 0, lead->range, kIdentity};
      }
      draft_.piece.stores.push_back(store);
    }
    add_planes(draft_, access_, tile, windows);
  }

  Draft& draft_;
  Codestream::Access& access_;
  const MainHeader& main_;
  Rect tiles_;
};

// A window of the pixel grid, in absolute coordinates, and where it goes.
struct Placement {
  const MainHeader& main;
  const Rendering& rendering;
  Rect window;
  View view;

  Rect pixels(u32 tile, u32 reduce) const {
    return window &
           main.tile(tile).sampled(rendering.dx, rendering.dy).reduced(reduce);
  }
  View corner(const Rect& part) const {
    return view.at(part.x0 - window.x0, part.y0 - window.y0);
  }
  void fill(Draft& draft, std::span<const u32> tiles) const {
    draft.limits.resolutions.charge(tiles.size() * draft.channels.size());
    for (u32 tile : tiles) {
      Rect r = pixels(tile, draft.reduce);
      draft.fill(corner(r), r.width(), r.height(), draft.channels.size());
    }
  }
};

// Whether each output channel is a component of its own, on the pixel grid.
bool is_direct(const Draft& draft, const MainHeader& main, const Rendering& r) {
  std::vector<bool> used(main.components.size());
  for (u32 index : draft.channels) {
    const Channel& channel = r.channels[index];
    const Component& component = main.components[channel.component];
    if (channel.column || (r.ycbcr && index < 3) || used[channel.component] ||
        component.dx != r.dx || component.dy != r.dy) {
      return false;
    }
    used[channel.component] = true;
  }
  return true;
}

// Stores the components in the Components buffer, and renders from there.
class RenderBuilder {
 public:
  RenderBuilder(
      Draft& draft, Codestream::Access& access, const Placement& placement)
      : draft_(draft),
        headers_(access.headers()),
        placement_(placement),
        stores_(draft, access) {}

  void build() {
    std::vector<Render> renders = group_channels();
    stores_.cover(window_, rendering_.dx, rendering_.dy);
    stores_.build();
    if (stores_.absent.empty()) return add(renders, window_);
    stores_.fill_absent_planes();
    placement_.fill(draft_, stores_.absent);
    for (u32 tile : stores_.present) {
      add(renders, placement_.pixels(tile, draft_.reduce));
    }
  }

 private:
  void add(const std::vector<Render>& renders, Rect part) {
    if (part.empty()) return;
    draft_.limits.resolutions.charge(renders.size());
    for (Render render : renders) {
      render.window = part;
      for (auto& channel : render.target.channels) {
        channel.offset += placement_.corner(part).offset - view_.offset;
      }
      draft_.piece.renders.push_back(render);
    }
  }

  std::vector<Render> group_channels() {
    const auto& wanted = draft_.channels;
    auto converted = [&](u32 i) { return rendering_.ycbcr && wanted[i] < 3; };
    std::vector<Render> renders;
    auto start = [&](u32 count, bool ycbcr) {
      Target target{view_.buffer, view_.x_stride, view_.y_stride, {}};
      target.channels.fill({false, 0, {1, 0, 0}, kIdentity});
      renders.push_back({count, ycbcr, window_, {}, target});
    };
    auto keep = [&](u32 place, u32 i) {
      renders.back().target.channels[place] = {
          true, view_.offset + i * view_.channel_stride,
          rendering_.channels[wanted[i]].range(), draft_.affines[i]};
    };
    for (u32 i = 0; i < wanted.size();) {
      if (converted(i)) {
        if (renders.empty() || !renders.back().ycbcr ||
            renders.back().target.channels[wanted[i]].kept) {
          start(3, true);
          for (u32 c = 0; c < 3; ++c) renders.back().inputs[c] = input(c);
        }
        keep(wanted[i], i), ++i;
        continue;
      }
      bool three =
          i + 2 < wanted.size() && !converted(i + 1) && !converted(i + 2);
      start(three ? 3 : 1, false);
      for (u32 c = 0; c < renders.back().channels; ++c, ++i) {
        renders.back().inputs[c] = input(wanted[i]);
        keep(c, i);
      }
    }
    return renders;
  }

  Render::Input input(u32 index) {
    const Channel& channel = rendering_.channels[index];
    const Component& component = headers_.main.components[channel.component];
    i32 mid = component.precision.mid();
    Sink& sink = stores_.sinks[channel.component];
    if (!sink.wanted) {
      Rect all = stores_.samples(channel.component, headers_.main.image);
      if (all.empty()) {
        fail(Fault::Unsupported, "component ", channel.component, " is empty");
      }
      auto column = [&](u64 x) {
        return u32(
            std::clamp<u64>(
                x * rendering_.dx / component.dx, all.x0, all.x1 - 1));
      };
      auto row = [&](u64 y) {
        return u32(
            std::clamp<u64>(
                y * rendering_.dy / component.dy, all.y0, all.y1 - 1));
      };
      sink.wanted = true;
      sink.window = {
          column(window_.x0), row(window_.y0), column(window_.x1 - 1) + 1,
          row(window_.y1 - 1) + 1};
      sink.range = {mid, 0, mid}; // clamped, but still centred
      allocate(draft_.piece, Buffer::Components, sink);
    }
    u32 x = std::gcd<u32, u32>(rendering_.dx, component.dx);
    u32 y = std::gcd<u32, u32>(rendering_.dy, component.dy);
    Render::Input in{
        sink.view.offset,
        sink.window,
        u8(rendering_.dx / x),
        u8(component.dx / x),
        u8(rendering_.dy / y),
        u8(component.dy / y),
        0,
        0,
        component.precision.is_signed ? 0 : mid};
    if (channel.column) {
      const Palette& palette = headers_.boxes.palette;
      auto& to = draft_.piece.palettes;
      if (!palette_) {
        palette_ = u32(to.size());
        to.insert(to.end(), palette.values.begin(), palette.values.end());
      }
      in.palette = *palette_ + *channel.column * palette.entries;
      in.entries = palette.entries;
    }
    return in;
  }

  Draft& draft_;
  const Headers& headers_;
  const Placement& placement_;
  const Rendering& rendering_ = placement_.rendering;
  const Rect& window_ = placement_.window;
  const View& view_ = placement_.view;
  StoreBuilder stores_;
  std::optional<u32> palette_;
};

} // namespace

void Draft::fill(const View& view, u32 width, u32 height, size_t count) {
  if (!width || !height) return;
  // The same elements, from the lowest up.
  i64 x_stride = std::abs(view.x_stride), pitch = std::abs(view.y_stride);
  i64 offset = view.at(view.x_stride < 0 ? width - 1 : 0,
                       view.y_stride < 0 ? height - 1 : 0)
                   .offset;
  bool interleaved = x_stride > 1;
  for (size_t c = 0; c < (interleaved ? 1 : count); ++c) {
    piece.fills.push_back(
        {view.buffer, offset + i64(c) * view.channel_stride, pitch,
         width * x_stride, height});
  }
}

void add_codestream(
    Draft& draft, Codestream::Access& access, const Rendering& rendering,
    Rect window, const View& view) {
  Rect image = rendering.pixels.reduced(draft.reduce);
  window = {
      window.x0 + image.x0, window.y0 + image.y0, window.x1 + image.x0,
      window.y1 + image.y0};
  Placement placement{access.headers().main, rendering, window, view};
  if (!is_direct(draft, placement.main, rendering)) {
    return RenderBuilder(draft, access, placement).build();
  }
  StoreBuilder stores(draft, access);
  for (size_t i = 0; i < draft.channels.size(); ++i) {
    const Channel& channel = rendering.channels[draft.channels[i]];
    Sink& sink = stores.sinks[channel.component];
    sink = {true, window, view, channel.range(), draft.affines[i]};
    sink.view.offset += i64(i) * view.channel_stride;
  }
  stores.build();
  placement.fill(draft, stores.absent);
}

void add_components(Draft& draft, Codestream::Access& access) {
  const MainHeader& main = access.headers().main;
  StoreBuilder stores(draft, access);
  for (u32 c = 0; c < main.components.size(); ++c) {
    Precision precision = main.components[c].precision;
    Sink& sink = stores.sinks[c];
    sink.wanted = true;
    sink.window = stores.samples(c, main.image);
    sink.range = Channel{c, {}, precision, precision}.range();
    allocate(draft.piece, Buffer::Output, sink);
  }
  stores.build();
  stores.fill_absent_planes();
}

} // namespace j2k
