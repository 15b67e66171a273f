// From the window of a tile-component to its levels and bands.

#include "plan/draft.h"

namespace j2k {
namespace {

constexpr float kK = 1.230174104914001f; // T.800 Table F.4

// What 9/7 synthesis multiplies a band by, in one direction (T.800 F.3.8.2). A
// signal of one sample is only halved, if it is high-pass (F.3.6).
float gain(bool high, u32 length) {
  if (length == 1) return high ? 0.5f : 1.f;
  return high ? 1 / kK : kK;
}
float gain(u32 orientation, const Rect& area) {
  return gain(orientation & 1, area.width()) *
         gain(orientation & 2, area.height());
}

Rect widened(Rect r, u32 margin, const Rect& bounds) {
  if (r.empty()) return {};
  return {
      r.x0 - min(margin, r.x0 - bounds.x0),
      r.y0 - min(margin, r.y0 - bounds.y0),
      r.x1 + min(margin, bounds.x1 - r.x1),
      r.y1 + min(margin, bounds.y1 - r.y1)};
}

// The most precision that 32 bits of arithmetic can take. The wavelet and the
// colour transform make values larger, and a float has only 24 bits.
u32 most_depth(const Coding& coding, bool mct) {
  return !coding.reversible ? 24 : coding.levels || mct ? 28 : 31;
}

class PlaneBuilder {
 public:
  PlaneBuilder(Draft& draft, const Tile& tile, TileNeeds& needs)
      : draft_(draft),
        piece_(draft.piece),
        tile_(tile),
        needs_(needs.bands),
        precincts_(needs.precincts) {
    needs_.reserve(3 * tile.geometry().resolutions.size());
    precincts_.reserve(tile.geometry().resolutions.size());
  }

  void add_plane(u32 c, u32 depth, Rect window) {
    const Geometry& geometry = tile_.geometry();
    const Coding& coding = *geometry.components[c].coding;
    piece_.deep |= depth > most_depth(coding, geometry.layout.mct && c < 3);
    u32 levels = coding.levels - draft_.reduce;
    piece_.planes.push_back(
        {u32(piece_.bands.size()), u32(piece_.levels.size()), u8(levels), 0,
         u8(depth), coding.reversible});
    piece_.planes.back().wraps = depth == 32 && coding.reversible &&
                                 !draft_.reduce && geometry.layout.layers == 1;
    // From the largest level down, each needs a margin for its lifting steps.
    Rect areas[33];
    for (u32 r = levels; r; --r) {
      areas[r] = widened(
          window, coding.reversible ? 2 : 4, geometry.resolution(c, r).rect);
      window = areas[r].band(0);
    }
    add_band(
        geometry.resolution(c, 0), 0, window, levels ? gain(0, areas[1]) : 1);
    add_precincts(1);
    for (u32 r = 1; r <= levels; ++r) {
      piece_.levels.push_back({areas[r], gain(0, areas[r])});
      for (u32 o = 1; o < 4; ++o) {
        add_band(
            geometry.resolution(c, r), o, areas[r].band(o), gain(o, areas[r]));
      }
      add_precincts(3);
    }
  }

 private:
  // Works out the band's step size (T.800 E.1.1.1) and its bit-planes.
  void add_band(
      const Resolution& res, u32 orientation, Rect window, float gain) {
    const TileComponent& component = tile_.geometry().components[res.component];
    const Quantisation& q = *component.quantisation;
    u32 above = res.index ? res.index - 1u : 0;
    u32 index = q.derived ? 0 : 3 * above + orientation;
    if (index >= q.count) fail(Fault::Corrupt, "QCD or QCC has too few bands");
    i32 exponent = (q.steps[index] >> 11) - i32(q.derived ? above : 0);
    i32 range =
        piece_.planes.back().depth + i32(orientation + 1) / 2; // Table E.1
    // 2^(range - exponent) * (1 + mantissa / 2048), halved because coefficients
    // count half steps.
    float step = float(2048 + (q.steps[index] & 2047)) *
                 float_of(u32(127 + range - exponent - 12) << 23);
    u32 planes = u32(max(q.guard_bits + exponent - 1, 0)) + component.roi;
    Rect blocks = window.cells(res.block_x, res.block_y);
    Rect area = blocks.covered(res.block_x, res.block_y, res.band(orientation));
    piece_.bands.push_back({area, 0, 0, 0, step * gain});
    needs_.push_back(
        {&res, u32(piece_.planes.size() - 1), orientation, blocks, planes});
  }

  // Lists the precincts of the last bands, which share a resolution.
  void add_precincts(size_t bands) {
    Rect all;
    for (const BandNeeds& need : std::span(needs_).last(bands)) {
      all = all | need.precincts();
    }
    for (u32 y = all.y0; y < all.y1; ++y) {
      for (u32 x = all.x0; x < all.x1; ++x) {
        precincts_.push_back(needs_.back().resolution->precinct(x, y));
      }
    }
  }

  Draft& draft_;
  Piece& piece_;
  const Tile& tile_;
  std::vector<BandNeeds>& needs_;
  std::vector<u32>& precincts_;
};

} // namespace

void add_planes(
    Draft& draft, Codestream::Access& access, Tile& tile,
    std::span<const std::pair<u32, Rect>> windows, std::vector<u64>& offsets) {
  Piece& piece = draft.piece;
  if (piece.planes.empty()) {
    size_t levels = 0;
    for (auto& [c, window] : windows) {
      levels += tile.geometry().components[c].coding->levels - draft.reduce;
    }
    piece.planes.reserve(windows.size());
    piece.levels.reserve(levels);
    piece.bands.reserve(3 * levels + windows.size());
  }
  const auto& components = access.headers().main.components;
  bool every_resolution = windows.size() == components.size() && !draft.reduce;
  TileNeeds needs{
      piece.bands.size(), {}, {}, draft.request.layers, every_resolution};
  PlaneBuilder builder(draft, tile, needs);
  for (auto& [c, window] : windows) {
    builder.add_plane(c, components[c].precision.depth, window);
  }

  Reader& reader = access.reader();
  if (draft.has_many_blocks && reader.memory() && !tile.is_tentative()) {
    if (draft.late.empty() || draft.late.back().piece != draft.pieces.size()) {
      draft.late.emplace_back().piece = draft.pieces.size();
      draft.limits.parsed_blocks.share(), draft.limits.planned_blocks.share();
    }
    draft.late.back().tiles.push_back(
        {access.borrow(tile.index()),
         access.codestream(),
         {reader.memory(), size_t(reader.size())},
         std::move(needs)});
    return;
  }
  u64 before = tile.packets_parsed();
  auto damage = access.parse(tile.index(), needs.packets(), draft.limits);
  draft.parsed |= tile.packets_parsed() != before;
  if (damage) draft.damage(*damage);
  if (draft.headers_only) return;
  list_blocks(
      piece, tile, needs, reader.memory(), offsets, draft.limits, damage);
  if (damage) draft.damage(std::move(*damage));
}

} // namespace j2k
