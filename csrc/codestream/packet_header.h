// The contents of a packet header (T.800 B.10, T.814 B.2 and B.3).
#pragma once

#include "read/reader.h"

namespace j2k {

inline constexpr u32 kNone = 0xFFFFFFFF;

// Reads a header's bits from the top down. A byte after FF has seven.
class HeaderBits {
 public:
  // `fault` is what running out of `extent` means.
  HeaderBits(Reader& reader, Extent extent, Fault fault)
      : reader_(reader), rest_(extent), fault_(fault) {}

  u32 bit() {
    if (!count_) next_byte();
    return byte_ >> --count_ & 1;
  }

  u32 take(u32 n) {
    u64 value = 0;
    while (n > count_) {
      value = value << count_ | (byte_ & ((1u << count_) - 1));
      n -= count_;
      next_byte();
    }
    count_ -= n;
    return u32(value << n | (byte_ >> count_ & ((1u << n) - 1)));
  }

  // Returns the position after the header.
  u64 finish() {
    if (byte_ == 0xFF) next_byte();
    return rest_.offset - u64(end_ - next_);
  }

 private:
  void next_byte() {
    if (next_ == end_) refill();
    count_ = byte_ == 0xFF ? 7 : 8;
    byte_ = *next_++;
  }
  void refill();

  Reader& reader_;
  Extent rest_;
  Fault fault_;
  const u8 *next_ = nullptr, *end_ = nullptr;
  u32 byte_ = 0, count_ = 0;
};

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
  bool layer_known : 1 = false, planes_known : 1 = false;
};

// A precinct's blocks in one band, in raster order, and their tag trees.
struct BlockGrid {
  u32 columns, rows;
  CodedBlock* blocks;
  TagNode* nodes;
};

u32 tag_nodes(u32 columns, u32 rows);

// Appends the packet's contributions to this band, without their offsets.
void read_band_header(
    HeaderBits& bits, const BlockGrid& grid, u32 layer, u32 style,
    std::vector<Contribution>& contributions);

} // namespace j2k
