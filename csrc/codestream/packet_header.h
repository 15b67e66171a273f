// The contents of a packet header (T.800 B.10, T.814 B.2 and B.3).
#pragma once

#include "common/table.h"
#include "read/reader.h"

namespace j2k {

inline constexpr u32 kNone = 0xFFFFFFFF;

// One packet's share of one codeword segment of a block.
struct Contribution {
  u64 offset;
  u32 size;
  u32 next;   // of the same block, or kNone
  u16 layer;  // kLost if its bytes are not there
  u8 passes;  // the block's so far, these included
  u8 segment; // classic: segment_of(). HT: 2 * set, plus 1 for refinement

  static constexpr u16 kLost = 0xFFFF;
};

struct CodedBlock {
  enum Coder : u8 { Undecided, Classic, Ht };

  u32 first = kNone, last = kNone; // Contributions
  u8 missing_planes = 0, passes = 0, length_bits = 3;
  Coder coder = Undecided;
};

// One position of both the inclusion tree and the tree of missing planes.
struct TagNode {
  u16 layer = 0;
  u8 planes = 0;
  enum Known : u8 { Nothing, Layer, Both } known = Nothing;
};

// A precinct's blocks in one band, in raster order, and their tag trees.
struct BlockGrid {
  u32 columns, rows;
  CodedBlock* blocks;
  TagNode* nodes;
};

u32 tag_nodes(u32 columns, u32 rows);

// What the next header of a precinct goes on from.
struct PrecinctState {
  std::span<const BlockGrid> bands;
  u32 layer, style;
};

// Appends the packet's contributions, without their offsets, and returns the
// position after its header. `fault` is what running out of `extent` means.
// `state` is asked only if the packet is not empty.
u64 read_packet_header(
    Reader& reader, Extent extent, Fault fault,
    const std::function<PrecinctState()>& state,
    Table<Contribution>& contributions);

} // namespace j2k
