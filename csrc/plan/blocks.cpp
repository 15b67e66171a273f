#include "plan/blocks.h"

namespace j2k {
namespace {

class BlockLister {
 public:
  BlockLister(
      Piece& piece, const Tile& tile, u32 layers, const u8* memory,
      std::vector<u64>& offsets, Limits& limits)
      : piece_(piece),
        tile_(tile),
        layers_(layers),
        memory_(memory),
        offsets_(offsets),
        limits_(limits) {}

  std::optional<Error> damage;

  void add_blocks(const BandNeeds& need, Band& band) {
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

 private:
  // Tiles the band with empty blocks, on the grid of T.800 B.7.
  void lay_out(const BandNeeds& need, Band& band) {
    const Resolution& res = *need.resolution;
    const TileComponent& component = tile_.geometry().components[res.component];
    limits_.planned_blocks.charge(need.blocks.area());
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

  // Whether there is such a contribution, in a layer that is wanted.
  bool has(u32 contribution) const {
    return contribution != kNone &&
           tile_.contribution(contribution).layer < layers_;
  }

  void add_passes(
      const CodedBlock& coded, const BandNeeds& need, Block& block) {
    if (coded.coder == CodedBlock::Undecided) return;
    bool ht = coded.coder == CodedBlock::Ht;
    u32 first = coded.first, set = 0;
    // An HT block's passes come in sets of three, and each set codes the block
    // anew. So only the last set that has a cleanup segment is decoded.
    if (ht) {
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

    // A packet header gives the number of missing top planes (T.800 B.10.5).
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
    if (!damage) damage = Error{Fault::Corrupt, cause};
    size_t dropped = piece_.chunks.size() - block.first_chunk;
    piece_.chunks.resize(block.first_chunk);
    if (!memory_) offsets_.resize(offsets_.size() - dropped);
  }

  Piece& piece_;
  const Tile& tile_;
  const u32 layers_;
  const u8* memory_;
  std::vector<u64>& offsets_;
  Limits& limits_;
};

// It reserves no more than 2^18, since a mostly empty tile needs few of
// `count`.
void reserve_blocks(Piece& piece, u64 count) {
  if (!piece.blocks.empty()) return;
  piece.blocks.reserve(min<u64>(count, 1 << 18));
  piece.chunks.reserve(piece.blocks.capacity());
}

} // namespace

u64 TileNeeds::blocks() const {
  u64 count = 0;
  for (const BandNeeds& need : bands) count += need.blocks.area();
  return count;
}

void list_blocks(
    Piece& piece, const Tile& tile, const TileNeeds& needs, const u8* memory,
    std::vector<u64>& offsets, Limits& limits, std::optional<Error>& damage) {
  reserve_blocks(piece, needs.blocks());
  BlockLister lister(piece, tile, needs.layers, memory, offsets, limits);
  Band* band = piece.bands.data() + needs.first_band;
  for (const BandNeeds& need : needs.bands) lister.add_blocks(need, *band++);
  if (!damage) damage = std::move(lister.damage);
  if (!damage) return;
  for (const BandNeeds& need : needs.bands)
    piece.planes[need.plane].wraps = false;
}

void LateBlocks::list(Piece& to, Limits& limits, bool keep) {
  u64 count = 0;
  for (const LateTile& late : tiles) count += late.needs.blocks();
  reserve_blocks(to, count);
  std::vector<u64> no_offsets;
  try {
    for (auto& [tile, codestream, memory, needs] : tiles) {
      Reader reader(memory);
      u64 before = tile->packets_parsed();
      auto its_damage = tile->parse(reader, needs.packets(), limits);
      parsed |= tile->packets_parsed() != before;
      list_blocks(
          to, *tile, needs, memory.data(), no_offsets, limits, its_damage);
      if (!damage) damage = std::move(its_damage);
      if (keep) codestream->give_back(tile);
      // The next tile can reuse its memory while that is in this thread's
      // cache.
      tile.reset();
    }
  } catch (Error& failure) {
    error = std::move(failure);
  }
  tiles.clear();
}

} // namespace j2k
