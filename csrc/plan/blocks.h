// From a tile's parsed packets to the Blocks and Chunks of a Piece.
#pragma once

#include "codestream/codestream.h"
#include "plan/plan.h"

namespace j2k {

// What the output needs of one band.
struct BandNeeds {
  const Resolution* resolution;
  u32 plane, orientation;
  Rect blocks; // their absolute indices
  u32 planes;  // Mb (T.800 E.1), plus the ROI shift

  Rect precincts() const {
    const Resolution& r = *resolution;
    return blocks.cells(r.precinct_x - r.block_x, r.precinct_y - r.block_y);
  }
};

// All that a Piece needs of one tile.
struct TileNeeds {
  size_t first_band;            // of the Piece
  std::vector<BandNeeds> bands; // that one, and those after it
  std::vector<u32> precincts;
  u32 layers;
  bool every_resolution;

  WantedPackets packets() const {
    return {precincts, layers, every_resolution};
  }
  u64 blocks() const;
};

// Adds the tile's Blocks and Chunks to the piece. A Chunk points into `memory`;
// if that is null, its position in the codestream is added to `offsets`
// instead. `damage` is what parsing has met. If it is empty, it takes any that
// this finds.
void list_blocks(
    Piece& piece, const Tile& tile, const TileNeeds& needs, const u8* memory,
    std::vector<u64>& offsets, Limits& limits, std::optional<Error>& damage);

// A tile whose packets are parsed and listed after all else in the batch, so
// that many threads can share one image. All of its bytes are in `memory`.
struct LateTile {
  std::shared_ptr<Tile> tile;
  std::shared_ptr<Codestream> codestream;
  std::span<const u8> memory;
  TileNeeds needs;
};

// The late tiles of one Piece, and what came of them.
struct LateBlocks {
  size_t piece;
  std::vector<LateTile> tiles{};
  std::optional<Error> error{}, damage{};
  bool parsed = false;

  // If `keep`, each codestream gets its parsed tile back.
  void list(Piece& to, Limits& limits, bool keep);
};

} // namespace j2k
