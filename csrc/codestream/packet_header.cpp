#include "codestream/packet_header.h"

#include "common/rect.h"
#include "portable/style.h"

namespace j2k {
namespace {

u32 floor_log2(u32 x) {
  return 31 - clz32(x);
}

// Level 0 holds the leaves. A precinct is at most 2^13 blocks across.
class TagTrees {
 public:
  explicit TagTrees(const BlockGrid& grid) {
    TagNode* nodes = grid.nodes;
    for (u32 x = grid.columns, y = grid.rows;;
         x = (x + 1) / 2, y = (y + 1) / 2) {
      levels_[count_] = nodes, widths_[count_++] = x;
      if (x == 1 && y == 1) break;
      nodes += x * y;
    }
  }

  // The highest level at which this block is known not to be included by
  // `layer`, or kNone if it is.
  u32 excluded(HeaderBits& bits, u32 x, u32 y, u32 layer) {
    u16 floor = 0;
    for (u32 level = count_; level--;) {
      TagNode& n = node(level, x, y);
      floor = n.layer = max(n.layer, floor);
      while (!n.layer_known && floor <= layer) {
        n.layer_known = bits.bit();
        if (!n.layer_known) floor = ++n.layer;
      }
      if (floor > layer) return level;
    }
    return kNone;
  }

  u8 missing_planes(HeaderBits& bits, u32 x, u32 y) {
    u8 value = 0;
    for (u32 level = count_; level--;) {
      TagNode& n = node(level, x, y);
      if (!n.planes_known) {
        while (!bits.bit()) {
          if (!++value) fail(Fault::Corrupt, "a code-block has no bit-planes");
        }
        n.planes = value, n.planes_known = true;
      }
      value = n.planes;
    }
    return value;
  }

 private:
  TagNode& node(u32 level, u32 x, u32 y) {
    return levels_[level][(y >> level) * widths_[level] + (x >> level)];
  }

  TagNode* levels_[16];
  u32 widths_[16], count_ = 0;
};

u32 read_pass_count(HeaderBits& bits) {
  if (!bits.bit()) return 1;
  if (!bits.bit()) return 2;
  if (u32 n = bits.take(2); n < 3) return 3 + n;
  if (u32 n = bits.take(5); n < 31) return 6 + n;
  return 37 + bits.take(7);
}

// Reads the length fields of one block in one packet.
class Lengths {
 public:
  Lengths(
      HeaderBits& bits, CodedBlock& block, u32 layer,
      std::vector<Contribution>& contributions)
      : bits_(bits), block_(block), layer_(layer), out_(contributions) {}

  void read(u32 style) {
    u32 end = block_.passes + read_pass_count(bits_);
    if (end > 255) fail(Fault::Corrupt, "a code-block has ", end, " passes");
    while (bits_.bit()) {
      if (++block_.length_bits > 32) fail_as_too_long();
    }
    if (!(style & HT)) block_.coder = CodedBlock::Classic;
    if (block_.coder == CodedBlock::Undecided) find_coder(end, style & MIXED);
    while (block_.passes < end) {
      u32 pass = block_.passes, count = end - pass, segment = 0;
      if (block_.coder == CodedBlock::Ht) {
        segment = pass / 3 * 2 + (pass % 3 ? 1 : 0);
        count = min(count, pass % 3 == PROPAGATE ? 2u : 1u);
      } else if (style & (BYPASS | TERMINATE)) {
        segment = segment_of(style, pass);
        while (segment_of(style, pass + count - 1) != segment) --count;
      }
      add(count, segment, field(count));
    }
  }

 private:
  [[noreturn]] static void fail_as_too_long() {
    fail(Fault::Corrupt, "a packet header has a length of over 32 bits");
  }

  u32 width(u32 passes) {
    u32 width = block_.length_bits + floor_log2(passes);
    if (width > 32) fail_as_too_long();
    return width;
  }
  u32 field(u32 passes) { return bits_.take(width(passes)); }

  // Only the last cleanup pass of a packet can be the first with bytes. Until
  // one has them, passes are placeholders, or the block may yet prove classic.
  void find_coder(u32 end, bool mixed) {
    u32 all = end - block_.passes, after = (end - 1) % 3, size = 0, read = 0;
    if (all > after) {
      read = width(all - after);
      size = bits_.take(read);
      if (mixed ? block_.length_bits > 3 && size >= 2 && !(size >> (read - 1))
                : size > 0) {
        block_.coder = CodedBlock::Ht;
        return add(all - after, (end - 1) / 3 * 2, size);
      }
    }
    u32 rest = width(all) - read;
    size = u32(u64(size) << rest) | bits_.take(rest);
    if (size && !mixed)
      fail(Fault::Corrupt, "HT placeholder passes have bytes");
    if (size) block_.coder = CodedBlock::Classic;
    add(all, 0, size);
  }

  void add(u32 passes, u32 segment, u32 size) {
    u32 index = u32(out_.size());
    block_.passes = u8(block_.passes + passes);
    out_.push_back({0, size, kNone, u16(layer_), block_.passes, u8(segment)});
    (block_.last == kNone ? block_.first : out_[block_.last].next) = index;
    block_.last = index;
  }

  HeaderBits& bits_;
  CodedBlock& block_;
  u32 layer_;
  std::vector<Contribution>& out_;
};

} // namespace

void HeaderBits::refill() {
  if (!rest_.size) fail(fault_, "the data ends inside a packet header");
  auto bytes = reader_.view_from(rest_.offset, 1);
  u64 size = min<u64>(bytes.size(), rest_.size);
  next_ = bytes.data(), end_ = next_ + size;
  rest_ = {rest_.offset + size, rest_.size - size};
}

u32 tag_nodes(u32 columns, u32 rows) {
  u32 count = columns * rows;
  while (count && (columns > 1 || rows > 1)) {
    columns = (columns + 1) / 2, rows = (rows + 1) / 2;
    count += columns * rows;
  }
  return count;
}

void read_band_header(
    HeaderBits& bits, const BlockGrid& grid, u32 layer, u32 style,
    std::vector<Contribution>& contributions) {
  TagTrees trees(grid);
  // Whole subtrees are skipped, so that the time follows the bits.
  for (u32 y = 0, lowest; y < grid.rows; y = ((y >> lowest) + 1) << lowest) {
    lowest = 16;
    for (u32 x = 0, level; x < grid.columns; x = ((x >> level) + 1) << level) {
      CodedBlock& block = grid.blocks[y * grid.columns + x];
      level = !block.passes ? trees.excluded(bits, x, y, layer)
              : bits.bit()  ? kNone
                            : 0;
      if (level == kNone) {
        level = 0;
        if (!block.passes) {
          block.missing_planes = trees.missing_planes(bits, x, y);
        }
        Lengths(bits, block, layer, contributions).read(style);
      }
      lowest = min(lowest, level);
    }
  }
}

} // namespace j2k
