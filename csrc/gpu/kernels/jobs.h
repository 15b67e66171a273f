// The tables that the host writes and the kernels read. They share one buffer
// with the coded bytes, and offsets into it count Vec4s unless noted.
#pragma once

#include "portable/resize.h"

namespace j2k {

// Sixteen bytes, which is the most that a thread loads or stores at once.
struct alignas(16) Vec4 {
  u32 x, y, z, w;
};

// A launch's jobs come in kinds, and each SIMD group does one kind. These are
// the kinds of the coefficients kernel.
enum BlockKind : u32 {
  MAGSGN_WIDE, // an HT block up to 64 samples across
  MAGSGN_SLIM, // up to 32
  REFINED_HT,  // as MAGSGN_WIDE, then SigProp and MagRef
  ASSEMBLE,    // a classic block, from its masks
  CLEAR,       // empty blocks
  GENERAL_HT,  // any other HT block
  BLOCK_KINDS
};
// The classic kernel runs the same code for all blocks of a launch. That code
// is shorter if none is UNUSUAL_CLASSIC, which means over 64 columns or a style
// that changes the decoding.
enum ClassicKind : u32 { USUAL_CLASSIC, UNUSUAL_CLASSIC };
// The kinds of the wavelet kernel. All but FILL are for 5/3, and have a 9/7
// form whose number is higher by REAL.
enum LevelKind : u32 {
  REAL = 1,
  LIFT_INNER = 0,  // a level whose result goes to the next
  LIFT_ONE = 2,    // the last level of one plane, and its Store
  LIFT_THREE = 4,  // the same for three planes
  LIFT_THIN = 6,   // a level that is one sample wide or high
  POINTS = 8,      // pixels that need no lifting
  LIFT_CHAIN = 10, // several small levels in turn
  FILL = 12,
  LEVEL_KINDS
};

// The lanes of a SIMD group that have a strip of their own: see strips.h.
enum : u32 { STRIP_LANES = 30 };

// A linear resize is a launch for each of the first two.
enum ResizeStage : u32 { FILTER_DOWN, FILTER_ALONG, PICK_NEAREST };

// A launch's jobs of one kind.
struct alignas(16) Section {
  u32 first_group;  // the first SIMD group that works on them
  u32 table, count; // where they are, and how many
  u32 lanes;        // that they take in all, if find_job() is used on them
};

struct alignas(16) LaunchHeader {
  Section sections[LEVEL_KINDS + 1]; // and one more after the last in use
  Format format;                     // of what Stores write
  u32 narrow;                        // coefficients are i16, else i32
  u32 pairs;                         // of rows in a wavelet strip
  u32 constants;        // the HT tables, or the classic blocks' order
  u32 stage;            // a ResizeStage
  u32 general_ht_lanes; // that a SIMD group uses, for a block each
  u32 team_shift;       // log2 of the lanes that share an ASSEMBLE or CLEAR job
  u32 first_status[BLOCK_KINDS]; // the byte of each kind's first block
};

// ---- Code-blocks ----

// Where a block's coefficients go.
struct BlockTarget {
  u32 out, pitch; // in coefficients; the pitch is a multiple of 4
  u32 width, height;
};

// A classic block. Below, q is ceil(width / 16), s is its number of stripes,
// and p is coded_planes(passes).
struct alignas(16) ClassicJob {
  BlockTarget place;
  // Each segment takes size / 16 + 1 Vec4s, padded with FF. If the style allows
  // several, their sizes come first; else `bytes` is the size.
  u32 coded, bytes;
  u32 stream; // scratch for a segment, and two Vec4s more
  u32 masks;  // (p + 1) * q * s Vec4s: the signs, then the planes from the top
  u8 passes, planes, style, orientation, roi, reversible;
};

// Up to 32 blocks that one SIMD group decodes. They are consecutive in the
// launch's order, which is a list of indices into its ClassicJobs.
struct alignas(16) ClassicGroup {
  u32 first, count;
  u32 state; // count * 4 * q * (s + 2) Vec4s of scratch, for the largest q and
             // s
};

enum HtFlags : u32 { HT_PASSES = 3, HT_CAUSAL = 4, HT_REVERSIBLE = 8 };
struct alignas(16) HtJob {
  BlockTarget place;
  u32 coded;   // in bytes, a multiple of 16; refinement follows cleanup
  u32 sizes;   // Lcup | Scup << 16 (T.814 7.1.1), or 0 if these are invalid
  u32 records; // the first, in Vec4s
  u8 planes, low, roi;
  u8 flags; // HtFlags
};

// Words in the HT tables: see gpu/ht_tables.cpp. kCodewords follows them.
enum : u32 {
  UVLC_TABLE = 2 * 8 * 128,
  MEL_TABLE = UVLC_TABLE + 6 * 64,
  HT_TABLE_WORDS = MEL_TABLE + 13 * 64,
};

// ---- Levels ----

// Where Samples are. PREVIOUS means the previous launch's output. READY + a
// Type means Pixels that were copied to the tables, which only Points can read.
enum Origin : u32 {
  ZEROS,
  COEFFICIENTS,
  PREVIOUS_INTEGERS,
  PREVIOUS_FLOATS,
  READY
};

// Sample (x, y) is element base + y * pitch + x, modulo 2^32. Where a strip
// reads it, base and pitch are multiples of 4, with room for 4 on either side.
struct alignas(16) Samples {
  u32 base, pitch, origin;
  float scale;
};

struct alignas(16) Box {
  u32 x0, y0, x1, y1;
};

// Whether, and how, four neighbouring pixels can be stored at once.
enum Packing : u32 { SCATTERED, PLANAR, INTERLEAVED };
enum : u32 { DROPPED = 0xFFFFFFFF };
struct alignas(16) OutletChannel {
  u32 offset; // or DROPPED
  Range range;
  Affine affine;
};

// A Target of the plan. Sample (x, y) of `window` goes to
// offset + (x - x0) * x_stride + (y - y0) * y_stride, modulo 2^32.
struct alignas(16) Outlet {
  Box window;
  u32 x_stride, y_stride, packing;
  u32 convert; // whether to apply to_rgb() first
  OutletChannel channels[3];
};

// One level of NC planes. In this and the jobs below, `first` is the job's
// first lane in its Section, and a row of it takes `across` lanes.
template <int NC>
struct alignas(16) Lift {
  u32 first, across;
  u32 out, out_pitch; // as in Samples, for a level that has no Outlet
  Box area;
  Samples bands[NC][4];
};

// The smallest levels of a plane that has more levels than there are launches.
// One SIMD group lifts them in turn, and each is a Link.
struct Chain {
  u32 links, count;
};
struct alignas(16) Link {
  Lift<1> lift;
  u32 lanes, thin;
};

template <int NC>
struct alignas(16) LiftAndStore {
  Lift<NC> lift;
  Outlet outlet;
};

// A Render of the plan, or a Store whose planes need no more lifting.
struct alignas(16) Points {
  struct alignas(16) Input {
    Samples samples;
    Box area;
    u8 x_num, x_den, y_num, y_den;
    u32 palette, entries; // in words
    i32 index_bias;
    u16 step, has_nodata; // READY samples lie `step` apart
    i32 centre, nodata;
    u32 fill;
  };
  u32 first, across, channels;
  float unit; // for lean_of(), or 0 unless it is linear
  Input inputs[3];
  Outlet outlet;
};

struct alignas(16) FillJob {
  u32 first, across;
  u32 offset, pitch, step, length;
  u32 bits;
};

// An element between the two launches of a linear resize: see
// resized_element().
struct alignas(8) Filtered {
  float sum, absent;
};

// A Resize of the plan. For a failed image, x.inputs is 0. Then the job writes
// the fill, and `in` says how far into its array it starts.
struct alignas(16) ResizeJob {
  u32 first, channels;
  u32 in, out; // the first element of each
  u32 x_stride, y_stride, channel_stride;
  u32 affines, fills; // tables with an entry for each channel
  u32 columns, rows;  // those of PICK_NEAREST
  u32 has_nodata;
  Axis x, y;
};

} // namespace j2k
