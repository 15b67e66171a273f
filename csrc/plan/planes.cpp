// From the window of a tile-component to its levels, bands and code-blocks.

#include "plan/draft.h"

namespace j2k {
namespace {

constexpr float kK = 1.230174104914001f;

// A band's part in the output.
struct Need {
  const Resolution* resolution;
  u32 plane, orientation;
  Rect blocks; // their absolute indices
  u32 planes;  // Mb, with the ROI shift

  Rect precincts() const {
    const Resolution& r = *resolution;
    return blocks.cells(r.precinct_x - r.block_x, r.precinct_y - r.block_y);
  }
};

// What 9/7 synthesis multiplies a band by, in one direction.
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

// The most bits that leave room, in 32, for the growth that transforms bring.
u32 most_depth(const Coding& coding, bool mct) {
  return !coding.reversible ? 24 : coding.levels || mct ? 28 : 31;
}

class PlaneBuilder {
 public:
  PlaneBuilder(
      Draft& draft, Tile& tile, const u8* memory, std::vector<u64>& offsets)
      : draft_(draft),
        piece_(draft.piece),
        tile_(tile),
        memory_(memory),
        offsets_(offsets) {
    needs_.reserve(3 * tile.geometry().resolutions.size());
    precincts_.reserve(tile.geometry().resolutions.size());
  }

  // Everything but the blocks.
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

  void add_blocks(Codestream::Access& access, bool all_components) {
    u64 before = tile_.packets_parsed();
    WantedPackets wanted{
        precincts_, draft_.request.layers, all_components && !draft_.reduce};
    auto damage = access.parse(tile_.index(), wanted, draft_.limits);
    draft_.parsed |= tile_.packets_parsed() != before;
    if (damage) draft_.damage(std::move(*damage));
    if (draft_.headers_only) return;
    if (piece_.blocks.empty()) {
      u64 count = 0;
      for (const Need& need : needs_) count += need.blocks.area();
      piece_.blocks.reserve(min<u64>(count, 1 << 16));
      piece_.chunks.reserve(piece_.blocks.capacity());
    }
    Band* band = piece_.bands.data() + piece_.bands.size() - needs_.size();
    for (const Need& need : needs_) {
      add_blocks(need, *band++);
      if (draft_.warning) piece_.planes[need.plane].wraps = false;
    }
  }

 private:
  void add_band(
      const Resolution& res, u32 orientation, Rect window, float gain) {
    const TileComponent& component = tile_.geometry().components[res.component];
    const Quantisation& q = *component.quantisation;
    u32 above = res.index ? res.index - 1u : 0;
    u32 index = q.derived ? 0 : 3 * above + orientation;
    if (index >= q.count) fail(Fault::Corrupt, "QCD or QCC has too few bands");
    i32 exponent = (q.steps[index] >> 11) - i32(q.derived ? above : 0);
    i32 range = piece_.planes.back().depth + i32(popcount32(orientation));
    // Coefficients count half steps.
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
    for (const Need& need : std::span(needs_).last(bands)) {
      all = all | need.precincts();
    }
    for (u32 y = all.y0; y < all.y1; ++y) {
      for (u32 x = all.x0; x < all.x1; ++x) {
        precincts_.push_back(needs_.back().resolution->precinct(x, y));
      }
    }
  }

  void add_blocks(const Need& need, Band& band) {
    const Resolution& res = *need.resolution;
    Rect precincts = need.precincts();
    for (u32 py = precincts.y0; py < precincts.y1; ++py) {
      for (u32 px = precincts.x0; px < precincts.x1; ++px) {
        const CodedBlock* coded = tile_.blocks(res.precinct(px, py));
        if (!coded) continue;
        for (u32 o = res.first_band(); o < need.orientation; ++o) {
          coded += res.blocks(o, px, py).area();
        }
        Rect own = res.blocks(need.orientation, px, py), r = own & need.blocks;
        for (u32 y = r.y0; y < r.y1; ++y) {
          for (u32 x = r.x0; x < r.x1; ++x) {
            const CodedBlock& from =
                coded[(y - own.y0) * own.width() + x - own.x0];
            if (!has(from.first)) continue;
            if (!band.columns) lay_out(need, band);
            u32 place =
                (y - need.blocks.y0) * band.columns + x - need.blocks.x0;
            add_passes(from, need, piece_.blocks[band.first_block + place]);
          }
        }
      }
    }
  }

  // Tiles the band with empty blocks.
  void lay_out(const Need& need, Band& band) {
    const Resolution& res = *need.resolution;
    const TileComponent& component = tile_.geometry().components[res.component];
    draft_.limits.planned_blocks.charge(need.blocks.area());
    band.first_block = u32(piece_.blocks.size());
    band.columns = need.blocks.width(), band.rows = need.blocks.height();
    Block block{};
    block.style = component.coding->style & ~MIXED;
    block.orientation = u8(need.orientation);
    block.roi = component.roi;
    block.reversible = component.coding->reversible;
    auto size = [](u32 start, u32 end, u32 exponent) {
      return u16(min((~start & ((1u << exponent) - 1)) + 1, end - start));
    };
    for (u32 y = band.area.y0; y < band.area.y1;) {
      u16 height = size(y, band.area.y1, res.block_y);
      for (u32 x = band.area.x0; x < band.area.x1;) {
        Block& added = piece_.blocks.emplace_back(block);
        added.x = x, added.y = y, added.height = height;
        x += added.width = size(x, band.area.x1, res.block_x);
      }
      y += height;
    }
  }

  bool has(u32 contribution) const {
    return contribution != kNone &&
           tile_.contribution(contribution).layer < draft_.request.layers;
  }

  void add_passes(const CodedBlock& coded, const Need& need, Block& block) {
    if (coded.coder == CodedBlock::Undecided) return;
    bool ht = coded.coder == CodedBlock::Ht;
    u32 first = coded.first, set = 0;
    if (ht) { // Sets are alternatives: the last with a cleanup segment counts.
      first = kNone;
      for (u32 i = coded.first; has(i); i = tile_.contribution(i).next) {
        const Contribution& c = tile_.contribution(i);
        if (c.size && c.segment % 2 == 0) first = i, set = c.segment / 2u;
      }
      if (first == kNone) return;
    }
    u32 passes = 0;
    u64 bytes = 0;
    block.first_chunk = u32(piece_.chunks.size());
    for (u32 i = first; has(i); i = tile_.contribution(i).next) {
      const Contribution& c = tile_.contribution(i);
      if (ht && c.segment / 2u != set) break;
      passes = c.passes - 3 * set;
      bytes += c.size;
      if (!c.size) continue;
      piece_.chunks.push_back(
          {memory_ ? memory_ + c.offset : nullptr, c.size,
           c.segment - 2 * set});
      if (!memory_) offsets_.push_back(c.offset);
    }
    u32 chunks = u32(piece_.chunks.size()) - block.first_chunk;
    if (ht && chunks == 1) passes = 1;

    i32 planes = i32(need.planes) - (ht ? 0 : coded.missing_planes);
    i32 low = ht ? planes - 1 - i32(coded.missing_planes + set) : 0;
    if (ht ? low < (passes > 1) : i32(passes) > 3 * planes - 2) {
      return drop(block, "a code-block has more passes than bit-planes");
    }
    if (bytes >> 24) return drop(block, "a code-block has over 16 MiB of data");
    if (planes > 60) {
      fail(
          Fault::Unsupported, "a code-block has ", planes,
          " bit-planes; 60 is the most");
    }
    u32 bits = u32(max(planes - block.roi, min<i32>(planes, block.roi)));
    piece_.deep |= bits > 30 || (ht && planes - low > 30);
    block.bytes = u32(bytes), block.chunks = u8(chunks);
    block.passes = u8(passes), block.planes = u8(planes), block.low = u8(low);
    block.style &= ht ? HT | CAUSAL : ~HT;
    Plane& plane = piece_.planes[need.plane];
    plane.bits = max(plane.bits, u8(bits + !block.reversible));
    plane.wraps &= ht && !low;
  }

  void drop(const Block& block, const char* cause) {
    draft_.damage({Fault::Corrupt, cause});
    size_t dropped = piece_.chunks.size() - block.first_chunk;
    piece_.chunks.resize(block.first_chunk);
    if (!memory_) offsets_.resize(offsets_.size() - dropped);
  }

  Draft& draft_;
  Piece& piece_;
  Tile& tile_;
  const u8* memory_;
  std::vector<u64>& offsets_;
  std::vector<Need> needs_;
  std::vector<u32> precincts_;
};

} // namespace

void add_planes(
    Draft& draft, Codestream::Access& access, Tile& tile,
    std::span<const std::pair<u32, Rect>> windows, std::vector<u64>& offsets) {
  Piece& piece = draft.piece;
  if (piece.planes.empty()) {
    size_t resolutions = tile.geometry().resolutions.size();
    piece.planes.reserve(windows.size());
    piece.levels.reserve(resolutions);
    piece.bands.reserve(3 * resolutions);
  }
  PlaneBuilder builder(draft, tile, access.reader().memory(), offsets);
  const auto& components = access.headers().main.components;
  for (auto& [c, window] : windows) {
    builder.add_plane(c, components[c].precision.depth, window);
  }
  builder.add_blocks(access, windows.size() == components.size());
}

} // namespace j2k
