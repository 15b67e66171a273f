#include "plan/stores.h"

namespace j2k {

bool UnreadChunks::resolve(Piece& to, Attempt& attempt) const {
  if (offsets.empty()) return true;
  Reader reader(source, attempt);
  auto chunks = std::span(to.chunks).subspan(first_chunk, offsets.size());
  auto extent = [&](size_t i) { return Extent{offsets[i], chunks[i].size}; };
  bool ready = true;
  u64 start = kLargestFile, end = 0;
  for (size_t i = 0; i < chunks.size(); ++i) {
    ready &= reader.want(extent(i));
    start = min(start, offsets[i]), end = max(end, extent(i).end());
  }
  if (!ready) {
    // A slide's tile takes one read, whatever lies between its blocks.
    if (reader.size() <= reader.appetite().codestream / 4) {
      reader.want({start, end - start});
    }
    return false;
  }
  for (size_t i = 0; i < chunks.size(); ++i) {
    chunks[i].data = reader.hold(extent(i), to.bytes_read);
  }
  return true;
}

Rect StoreBuilder::samples(u32 c, const Rect& area) const {
  const Component& component = main_.components[c];
  return area.sampled(component.dx, component.dy).reduced(draft_.reduce);
}

void StoreBuilder::cover(const Rect& window, u32 dx, u32 dy) {
  if (window.empty()) return;
  auto column = [&](u64 x) {
    return u32(((x * dx << draft_.reduce) - main_.tile_x0) / main_.tile_width);
  };
  auto row = [&](u64 y) {
    return u32(((y * dy << draft_.reduce) - main_.tile_y0) / main_.tile_height);
  };
  tiles_ = tiles_ | Rect{
                        column(window.x0), row(window.y0),
                        column(window.x1 - 1) + 1, row(window.y1 - 1) + 1};
}

void StoreBuilder::build() {
  for (u32 c = 0; c < sinks.size(); ++c) {
    if (!sinks[c].wanted) continue;
    cover(sinks[c].window, main_.components[c].dx, main_.components[c].dy);
  }
  // Finding the last tile finds the others on the way. While that lacks bytes,
  // nothing else is worth doing in this round.
  u32 last = (tiles_.y1 - 1) * main_.tile_columns + tiles_.x1 - 1;
  if (tiles_.empty() || !access_.locate(last)) return;
  Piece& piece = draft_.piece;
  size_t first_chunk = piece.chunks.size();
  for (u32 y = tiles_.y0; y < tiles_.y1; ++y) {
    for (u32 x = tiles_.x0; x < tiles_.x1; ++x) {
      u32 index = y * main_.tile_columns + x;
      std::optional<Tile*> tile = find_tile(index);
      if (!tile) {
        if (!access_.locate(index)) return;
        continue;
      }
      if (*tile) add_tile(**tile);
      (*tile ? present : absent).push_back(index);
    }
  }
  access_.unlock();
  if (const Bytes* owner = access_.reader().owner()) {
    piece.bytes_read.push_back(*owner);
  }
  if (offsets_.empty()) return;
  draft_.unread.push_back(
      {access_.source(), draft_.pieces.size(), first_chunk,
       std::move(offsets_)});
}

void StoreBuilder::fill_absent_planes() {
  draft_.limits.planned_parts.charge(absent.size() * sinks.size());
  for (u32 tile : absent) {
    for (u32 c = 0; c < sinks.size(); ++c) {
      const Sink& sink = sinks[c];
      Rect r = sink.window & samples(c, main_.tile(tile));
      if (sink.wanted) draft_.fill(sink.corner(r), r.width(), r.height(), 1);
    }
  }
}

std::optional<Tile*> StoreBuilder::find_tile(u32 index) {
  Error error;
  try {
    std::optional<Tile*> tile = access_.tile(index, draft_.limits);
    if (tile != nullptr) return tile;
    error = {access_.shortage(), "its data is missing"};
  } catch (Error& e) {
    if (e.fault != Fault::Corrupt) throw;
    error = std::move(e);
  }
  draft_.damage({error.fault, text("in tile ", index, ", ", error.cause)});
  return nullptr;
}

// Whether components c to c + 2 can be synthesised in step.
bool StoreBuilder::alike(const Geometry& tile, u32 c) const {
  auto key = [&](u32 i) {
    return std::tuple(
        main_.components[i].dx, main_.components[i].dy,
        tile.components[i].coding->reversible);
  };
  return c + 2 < sinks.size() && key(c) == key(c + 1) && key(c) == key(c + 2);
}

void StoreBuilder::add_tile(Tile& tile) {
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
    bool three = alike(geometry, c) && sinks[c].wanted && sinks[c + 1].wanted &&
                 sinks[c + 2].wanted;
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
      TargetChannel& channel = store.target.channels[i];
      channel = {false, 0, lead->range, kIdentity};
      if (!sink.wanted) continue;
      channel = {true, sink.corner(window).offset, sink.range, sink.affine};
    }
    store.origin = (access_.serial() << 16 | tile.index()) << 14 | c;
    draft_.piece.stores.push_back(store);
  }
  add_planes(draft_, access_, tile, windows, offsets_);
}

} // namespace j2k
