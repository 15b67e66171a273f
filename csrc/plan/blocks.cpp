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
    Summary summary;
    for (u32 py = precincts.y0; py < precincts.y1; ++py) {
      for (u32 px = precincts.x0; px < precincts.x1; ++px) {
        const CodedBlock* coded = tile_.blocks(res.precinct(px, py));
        if (!coded) continue;
        for (u32 o = res.first_band(); o < need.orientation; ++o) {
          coded += res.blocks(o, px, py).area();
        }
        Rect own = res.blocks(need.orientation, px, py), r = own & need.blocks;
        for (u32 y = r.y0; y < r.y1; ++y) {
          const CodedBlock* row = coded + (y - own.y0) * own.width();
          u32 first =
              (y - need.blocks.y0) * need.blocks.width() - need.blocks.x0;
          for (u32 x = r.x0; x < r.x1; ++x) {
            const CodedBlock& from = row[x - own.x0];
            if (!has(from.first)) continue;
            if (!band.columns) lay_out(need, band);
            Block& block = piece_.blocks[band.first_block + first + x];
            add_passes(from, need.planes, block, summary);
          }
        }
      }
    }
    if (!summary.planes) return;
    // With an ROI, a block's coefficients are in the planes above the shift, or
    // in those below it.
    const Block& any = piece_.blocks[band.first_block];
    u32 bits = max(summary.planes, u32(any.roi)) - any.roi;
    bits = max(bits, min<u32>(summary.planes, any.roi));
    piece_.deep |= bits > 30 || summary.is_deep;
    piece_.classic_bytes += summary.classic_bytes;
    piece_.ht_bytes += summary.ht_bytes;
    Plane& plane = piece_.planes[need.plane];
    plane.bits = max(plane.bits, u8(bits + !any.reversible));
    plane.wraps &= summary.wraps;
  }

 private:
  // Of the blocks of a band that have passes.
  struct Summary {
    u32 planes = 0; // the most that any has
    u64 classic_bytes = 0, ht_bytes = 0;
    bool is_deep = false, wraps = true;
  };

  // Tiles the band with empty blocks, on the grid of T.800 B.7.
  void lay_out(const BandNeeds& need, Band& band) {
    const Resolution& res = *need.resolution;
    const TileComponent& component = tile_.geometry().components[res.component];
    limits_.planned_blocks.charge(need.blocks.area());
    band.first_block = u32(piece_.blocks.size());
    band.columns = need.blocks.width(), band.rows = need.blocks.height();
    Block empty{};
    empty.style = component.coding->style & ~MIXED;
    empty.orientation = u8(need.orientation);
    empty.roi = component.roi;
    empty.reversible = component.coding->reversible;
    piece_.blocks.resize(band.first_block + need.blocks.area());
    Block* next = &piece_.blocks[band.first_block];
    auto size = [](u32 start, u32 end, u32 exponent) {
      return u16(min((~start & ((1u << exponent) - 1)) + 1, end - start));
    };
    const Rect area = band.area;
    const u32 block_x = res.block_x, block_y = res.block_y;
    for (u32 y = area.y0; y < area.y1; y += empty.height) {
      empty.y = y, empty.height = size(y, area.y1, block_y);
      for (u32 x = area.x0; x < area.x1; x += empty.width) {
        empty.x = x, empty.width = size(x, area.x1, block_x);
        *next++ = empty;
      }
    }
  }

  // Whether there is such a contribution, in a layer that is wanted.
  bool has(u32 contribution) const {
    return contribution != kNone &&
           tile_.contribution(contribution).layer < layers_;
  }

  void add_passes(
      const CodedBlock coded, u32 band_planes, Block& block, Summary& summary) {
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
      const Contribution c = tile_.contribution(i);
      if (ht && c.segment / 2u != set) break;
      passes = c.passes - 3 * set;
      bytes += c.size;
      if (!c.size) continue;
      piece_.chunks.emplace_back() = {
          memory_ ? memory_ + c.offset : nullptr, c.size, c.segment - 2 * set};
      if (!memory_) offsets_.push_back(c.offset);
    }
    u32 chunks = u32(piece_.chunks.size()) - block.first_chunk;
    if (ht && chunks == 1) passes = 1;

    // A packet header gives the number of missing top planes (T.800 B.10.5).
    i32 planes = i32(band_planes) - (ht ? 0 : coded.missing_planes);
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
    block.bytes = u32(bytes), block.chunks = u8(chunks);
    block.passes = u8(passes), block.planes = u8(planes), block.low = u8(low);
    block.style &= ht ? HT | CAUSAL : ~HT;
    summary.planes = max(summary.planes, u32(planes));
    (ht ? summary.ht_bytes : summary.classic_bytes) += bytes;
    summary.is_deep |= ht && planes - low > 30;
    summary.wraps &= ht && !low;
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

// It reserves no more than 2^18 of each, since a mostly empty tile needs few.
void reserve(Piece& piece, u64 blocks, u64 chunks) {
  if (!piece.blocks.empty()) return;
  piece.blocks.reserve(min<u64>(blocks, 1 << 18));
  piece.chunks.reserve(min<u64>({blocks, chunks, 1 << 18}));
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
  reserve(piece, needs.blocks(), tile.contributions());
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
  reserve(to, count, count);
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
