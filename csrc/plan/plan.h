// A batch as flat tables: all that a back end sees.
//
// Every size and index in here has been validated. Only the bytes that Chunks
// point to are untrusted, and a back end must stay in bounds whatever they are.
// Rects are in the absolute coordinates of their band or resolution, since
// parity decides which samples are low-pass.
#pragma once

#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/error.h"
#include "common/rect.h"
#include "common/table.h"
#include "portable/resize.h"
#include "portable/sample.h"
#include "portable/style.h"

namespace j2k {

// Consecutive bytes of a block's codeword segment. A segment that is spread
// over several layers has a Chunk for each, and an empty one has none. A
// block's Chunks are in the order of their segments. Nothing outside [data,
// data + size) may be read.
//
// For a classic block's segments, see segment_of(). In an HT block, 0 is the
// cleanup segment, which is always one Chunk, and 1 is the refinement segment.
struct Chunk {
  const u8* data;
  u32 size;
  u32 segment;
};

// A code-block. Say that decoding gives a sample the magnitude q, whose lowest
// bit is in bit-plane t. Its coefficient is made in two steps:
//
// 1. If q << t >= 1 << roi, it is in the region of interest (T.800 H.1). Then t
//    falls by `roi`, and q loses the bits that this takes below plane 0.
// 2. Unless q is 0, the coefficient is the middle of the range that is left
//    open (E.1.1.2), counted in half steps: (2q + 1) << t, with its sign. If
//    the block is `reversible`, that magnitude is halved and rounded down.
//
// Except in a deep Piece, coefficients fit 31 bits and a sign. With `roi` there
// can be up to 60 planes all the same.
struct Block {
  u32 x, y;
  u16 width, height; // each up to 1024; the product up to 4096
  u32 first_chunk;
  u32 bytes; // of all its Chunks
  u8 chunks;
  u8 passes; // 0: the block is all zeros. HT: up to 3
  u8 planes; // of magnitude; the first classic pass codes plane `planes - 1`
  u8 low; // HT: the cleanup pass's lowest plane, so U <= planes - low + 1 <= 31
  u8 style;       // never MIXED
  u8 orientation; // LL, HL, LH, HH
  u8 roi;
  bool reversible;
};

// The blocks of a band that the output depends on: `columns` by `rows` of them
// in raster order, which tile `area`. If none has any pass, they are left out
// (`columns` is 0), and the band is all zeros, unless it has a lender.
struct Band {
  // A Band with the same area, whose coefficients this one uses as its own. It
  // is earlier in this Piece or in an earlier one, and has only classic blocks.
  struct Lender {
    u32 piece, band;
  };
  Rect area;
  u32 first_block, columns, rows;
  float scale; // 9/7: a sample is float(coefficient) * scale
  std::optional<Lender> lender{};
};

// One level of the inverse wavelet (T.800 F.3.2). It interleaves area.band(0)
// to area.band(3), lifts along the rows and then along the columns, and mirrors
// at the edges of `area`. That may be only a window of the resolution, with
// enough margin that its false edges reach no pixel. `area` can be empty, as
// can a band.
//
// A direction of length 1 is not lifted (F.3.6). If its sample is at an odd
// position, 5/3 halves it, rounding towards 0. For 9/7, that halving and the
// factor K (F.3.8.2) are already in the scales.
struct Level {
  Rect area;
  float low_scale; // 9/7: for the result of the level before, if there is one
};

// A tile-component. Its Bands are LL, then HL, LH and HH for each Level, the
// smallest first. Each Level's area contains the next one's area.band(0), and
// the last contains the Store's window. With no Level, LL is the result.
struct Plane {
  u32 first_band, first_level;
  u8 levels;
  u8 bits;  // valid coefficients have magnitudes below 1 << bits
  u8 depth; // the component's precision
  bool reversible;
  // Whether samples are taken modulo 2^32 before they are clamped, because
  // OpenJPH codes a uint32 from 2^31 up as negative. It is set only for
  // lossless 32-bit samples, in a deep Piece, since no other cause puts those
  // out of range.
  bool wraps = false;
};

// A Piece's buffers. Output is the user's array, in the Plan's Format.
// Components holds integer planes for Renders to read. The Canvas holds the
// image for a Resize to read: as floats, or as finished elements if the Plan is
// `nearest`.
enum class Buffer : u8 { Output, Components, Canvas };
inline constexpr Format kComponentsFormat{I32, false};
inline constexpr Format kCanvasFormat{F32, true};

// Whether the buffer's elements are the output's.
inline bool is_finished(Buffer buffer, bool nearest) {
  return buffer == Buffer::Output || (buffer == Buffer::Canvas && nearest);
}

struct TargetChannel {
  bool kept; // if not, it is computed only for the colour transform
  i64 offset;
  Range range;
  Affine affine;
};

// Where a rectangle of up to three channels goes. Its sample (x, y), counted
// from its corner, becomes element(sample, range, affine, format), at element
// offset + x * x_stride + y * y_stride of the buffer. A flip is a negative
// stride.
struct Target {
  Buffer buffer;
  i64 x_stride, y_stride;
  std::array<TargetChannel, 3> channels;

  i64 element(i64 x, i64 y, u32 c) const {
    return channels[c].offset + x * x_stride + y * y_stride;
  }
};

// Writes `window` of one Plane, or of three consecutive ones. Those share a
// wavelet, but not always a number of levels. Samples go through to_rgb() if
// `mct`, and then through nearest().
struct Store {
  u32 first_plane, planes;
  bool mct;
  Rect window;
  Target target;
  u64 origin = 0; // names its codestream, tile and first component
};

// A rectangle of integers that need no decoding, from `data` on. They may be
// unaligned. `step` and `pitch` count elements, to the next pixel and row.
struct Pixels {
  const u8* data;
  u32 type, step;
  u64 pitch;

  bool operator==(const Pixels&) const = default;
  i32 at(u64 index) const {
    auto load = [&]<class T>(T value) {
      std::memcpy(&value, data + index * sizeof(T), sizeof(T));
      return i32(value);
    };
    if (type <= I8) return type == U8 ? load(u8()) : load(i8());
    if (type <= I16) return type == U16 ? load(u16()) : load(i16());
    return load(i32());
  }
};

// Writes `window` of one or three channels from the Components buffer, for what
// a Store cannot do: sub-sampling, palettes, YCbCr, repeated channels and
// no-data. If it has Pixels it reads those instead, and may then write to the
// Components buffer.
struct Render {
  // An input is a dense plane of `area`, which starts at `offset`. Pixel (x, y)
  // takes its value v from column clamp(x * x_num / x_den, area.x0, area.x1 -
  // 1), and likewise for the row. If `entries` is not 0, v is replaced with
  // palettes[palette + clamp(v + index_bias, 0, entries - 1)].
  // With Pixels, `area` is the window, `offset` picks the channel, and v is the
  // element less `centre`, modulo 2^32.
  struct Input {
    i64 offset;
    Rect area;
    u8 x_num, x_den, y_num, y_den;
    u32 palette, entries;
    i32 index_bias;
    i32 centre = 0;
    // Where v is this, the element is the fill of the output's `channel`.
    std::optional<i32> nodata{};
    u32 channel = 0;
  };
  u32 channels;
  bool ycbcr; // to_rgb() in float, then nearest()
  Rect window;
  std::array<Input, 3> inputs;
  Target target;
  std::optional<Pixels> pixels{};
  // Whether v is interpolated(). Each input then has a `nodata` and the same
  // `area`, and is enlarged by the same whole factor, x_den, in both
  // directions.
  bool linear = false;
};

// Writes Plan::fill_bits() to `rows` runs of `length` elements, which lie
// `step` apart. If all channels have the same fill, a run may span them.
struct Fill {
  Buffer buffer;
  i64 offset, pitch, step, length;
  u32 rows, channel;
  i32 blank = 0; // what the Components buffer gets
};

// Writes all of Output from the Canvas, which is y.inputs by x.inputs by
// `channels`. Sample (x, y, c) becomes resized_element() with affines[c], at
// offset + x * x_stride + y * y_stride + c * channel_stride. If the Plan is
// `nearest`, it is instead the Canvas's element (columns[x], rows[y], c).
struct Resize {
  Axis x, y;
  u32 channels;
  i64 offset, x_stride, y_stride, channel_stride;
  std::vector<Affine> affines;
  std::vector<u32> columns{}, rows{};
  bool has_nodata = false; // then nothing is blended with the fill
};

// The work for one image, in three stages: first the Stores, the Fills and the
// Renders of Pixels; then the other Renders; and last the Resize. Between them
// they write each element of each buffer exactly once. Pieces are independent,
// except for lent Bands.
//
// A large image is cut into several Pieces, each with some rows of the output:
// see cuts.h. Offsets into Output still count from the whole image's first
// element, but `elements` counts only the piece's own.
struct Piece {
  u32 image;       // its index in the batch
  u32 group, slot; // its array, and its index in that
  u32 top, rows;
  // Pieces that are linked by lent Bands form a cluster. This is its first.
  std::optional<u32> cluster{};
  bool deep = false; // whether 32 bits of arithmetic are too few for it
  std::array<i64, 3> elements{};       // by Buffer
  u64 classic_bytes = 0, ht_bytes = 0; // of its Blocks

  Table<Chunk> chunks;
  Table<Block> blocks;
  std::vector<Band> bands;
  std::vector<Level> levels;
  std::vector<Plane> planes;
  std::vector<Store> stores; // every Plane has exactly one, in order
  std::vector<Render> renders;
  std::vector<Fill> fills;
  std::vector<i32> palettes;
  std::optional<Resize> resize;

  // What the Chunks and Pixels of files point into.
  std::vector<std::shared_ptr<const u8[]>> bytes_read;

  std::span<const Chunk> chunks_of(const Block& block) const {
    return {chunks.data() + block.first_chunk, block.chunks};
  }
};

// The images that share an output shape, and so an array.
struct Group {
  u32 height, width, channels;
  std::vector<u32> images;

  u64 image_elements() const { return u64(height) * width * channels; }
};

struct Plan {
  Format format;
  bool planar;              // NCHW
  bool needs_cores = false; // whether it has work that no GPU kernel does
  bool nearest = false;     // whether its Resizes pick samples, or blend them
  std::vector<FillValue> fill; // one for all channels, or one for each
  std::vector<Group> groups;
  std::vector<Piece> pieces; // by group, then slot, then from the top down

  u64 bytes_of(const Group& g) const {
    return g.images.size() * g.image_elements() * size_of(format.type);
  }
  Format format_of(Buffer buffer) const {
    if (is_finished(buffer, nearest)) return format;
    return buffer == Buffer::Canvas ? kCanvasFormat : kComponentsFormat;
  }
  FillValue fill_of(u32 channel) const {
    return fill[fill.size() > 1 ? channel : 0];
  }
  u32 fill_bits(Buffer buffer, u32 channel) const {
    return is_finished(buffer, nearest) ? fill_of(channel).bits : u32(ABSENT);
  }
  u32 fill_bits(const Fill& f) const {
    if (f.buffer == Buffer::Components) return u32(f.blank);
    return fill_bits(f.buffer, f.channel);
  }
};

} // namespace j2k
