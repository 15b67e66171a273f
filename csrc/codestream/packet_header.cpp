#include "codestream/packet_header.h"

#include <array>

#include "codestream/header_bits.h"
#include "common/rect.h"
#include "portable/style.h"

namespace j2k {
namespace {

u32 floor_log2(u32 x) {
  return 31 - clz32(x | 1);
}

// The two tag trees of T.800 B.10.2. Level 0 holds the leaves. A precinct is at
// most 2^13 blocks across.
class TagTrees {
 public:
  explicit TagTrees(const BlockGrid& grid) {
    TagNode* nodes = grid.nodes;
    u32 level = 0;
    for (u32 x = grid.columns, y = grid.rows;;
         x = (x + 1) / 2, y = (y + 1) / 2) {
      levels_[level] = nodes, widths_[level++] = x;
      if (x == 1 && y == 1) break;
      nodes += x * y;
    }
    levels_[level] = &above_root_, widths_[level] = 0;
  }

  // For a block that no earlier layer has included. Returns the highest level
  // at which `layer` is known not to include it either. If it does include it,
  // this sets the block's missing planes and returns kNone.
  u32 read(HeaderBits& bits, u32 x, u32 y, u32 layer, CodedBlock& block) {
    // Only the nodes below the first that is wholly known have any bits.
    TagNode* path[16];
    u32 depth = 0;
    for (path[0] = &node(0, x, y); path[depth]->known != TagNode::Both;) {
      ++depth, path[depth] = &node(depth, x, y);
    }
    u32 floor = path[depth]->layer, planes = path[depth]->planes;
    for (u32 level = depth; level--;) {
      TagNode& n = *path[level];
      floor = max<u32>(n.layer, floor);
      while (n.known == TagNode::Nothing && floor <= layer) {
        if (bits.take(1)) {
          n.known = TagNode::Layer;
        } else {
          ++floor;
        }
      }
      n.layer = u16(floor);
      if (floor > layer) return level;
    }
    for (u32 level = depth; level--;) {
      for (u32 run = 32; run == 32 && planes < 256;) {
        planes += run = bits.take_run(0, 32);
      }
      if (planes > 255) fail(Fault::Corrupt, "a code-block has no bit-planes");
      path[level]->planes = u8(planes), path[level]->known = TagNode::Both;
    }
    block.missing_planes = u8(planes);
    return kNone;
  }

 private:
  TagNode& node(u32 level, u32 x, u32 y) {
    return levels_[level][(y >> level) * widths_[level] + (x >> level)];
  }

  TagNode* levels_[16];
  u32 widths_[16];
  TagNode above_root_{0, 0, TagNode::Both};
};

// T.800 Table B.4, by the next nine bits: the count, and the code's length.
constexpr auto kPassCounts = [] {
  std::array<std::array<u8, 2>, 512> table{};
  for (u32 i = 0; i < 512; ++i) {
    if (i < 0b100000000) {
      table[i] = {1, 1};
    } else if (i < 0b110000000) {
      table[i] = {2, 2};
    } else if (i < 0b111100000) {
      table[i] = {u8(3 + (i >> 5 & 3)), 4};
    } else {
      table[i] = {u8(6 + (i & 31)), 9};
    }
  }
  return table;
}();

u32 read_pass_count(HeaderBits& bits) {
  u32 count = bits.take_code([](u64 word) {
    auto [value, length] = kPassCounts[word >> 55];
    return HeaderBits::Code{value, length};
  });
  return count < 37 ? count : count + bits.take(7);
}

// Reads the length fields of one block in one packet.
class Lengths {
 public:
  Lengths(
      HeaderBits& bits, CodedBlock& block, u32 layer,
      Table<Contribution>& contributions)
      : bits_(bits), block_(block), layer_(layer), out_(contributions) {}

  void read(u32 style) {
    u32 end = block_.passes + read_pass_count(bits_);
    if (end > 255) fail(Fault::Corrupt, "a code-block has ", end, " passes");
    block_.length_bits += u8(bits_.take_run(1, 33u - block_.length_bits));
    if (block_.length_bits > 32) fail_as_too_long();
    if (!(style & HT)) block_.coder = CodedBlock::Classic;
    if (!(style & (HT | BYPASS | TERMINATE))) { // it has only one segment
      return add(end - block_.passes, 0, field(end - block_.passes));
    }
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
    out_.emplace_back() = {0,           size,          kNone,
                           u16(layer_), block_.passes, u8(segment)};
    if (block_.last == kNone) {
      block_.first = index;
    } else {
      out_[block_.last].next = index;
    }
    block_.last = index;
  }

  HeaderBits& bits_;
  CodedBlock& block_;
  u32 layer_;
  Table<Contribution>& out_;
};

void read_band_header(
    HeaderBits& bits, const BlockGrid grid, u32 layer, u32 style,
    Table<Contribution>& contributions) {
  const auto [columns, rows, blocks, nodes] = grid;
  TagTrees trees(grid);
  // Whole subtrees are skipped, so that the time follows the bits.
  for (u32 y = 0, lowest; y < rows; y = ((y >> lowest) + 1) << lowest) {
    lowest = 16;
    for (u32 x = 0, level; x < columns; x = ((x >> level) + 1) << level) {
      bits.top_up();
      CodedBlock& block = blocks[y * columns + x];
      level = !block.passes  ? trees.read(bits, x, y, layer, block)
              : bits.take(1) ? kNone
                             : 0;
      if (level == kNone) {
        level = 0;
        Lengths(bits, block, layer, contributions).read(style);
      }
      lowest = min(lowest, level);
    }
  }
}

} // namespace

u32 tag_nodes(u32 columns, u32 rows) {
  u32 count = columns * rows;
  while (count && (columns > 1 || rows > 1)) {
    columns = (columns + 1) / 2, rows = (rows + 1) / 2;
    count += columns * rows;
  }
  return count;
}

[[gnu::flatten]] u64 read_packet_header(
    Reader& reader, Extent extent, Fault fault,
    const std::function<PrecinctState()>& state,
    Table<Contribution>& contributions) {
  HeaderBits::Input input(reader, extent, fault);
  HeaderBits bits(input);
  if (bits.take(1)) {
    auto [bands, layer, style] = state();
    for (const BlockGrid& grid : bands) {
      if (grid.columns)
        read_band_header(bits, grid, layer, style, contributions);
    }
  }
  return bits.finish();
}

} // namespace j2k
