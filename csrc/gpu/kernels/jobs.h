// The tables that the host writes and the kernels read. They share one buffer
// with the coded bytes, and offsets into it count Quads unless noted.
#pragma once

#include "portable/resize.h"

namespace j2k {

struct alignas(16) Quad {
  u32 a, b, c, d;
};

// A launch's work comes in kinds, and each SIMD group does one kind.
enum BlockKind : u32 {
  MAGSGN_WIDE, // up to 64 samples across
  MAGSGN_SLIM, // up to 32
  REFINED_HT,  // as MAGSGN_WIDE, then SigProp and MagRef
  ASSEMBLE,
  CLEAR,
  GENERAL_HT,
  BLOCK_KINDS
};
// The classic kernel runs one code for all blocks. That is shorter without
// UNUSUAL_CLASSIC: a style that changes the decoding, or over 64 columns.
enum ClassicKind : u32 { USUAL_CLASSIC, UNUSUAL_CLASSIC };
// These have 5/3 and 9/7 forms; add REAL for the latter.
enum LevelKind : u32 {
  REAL = 1,
  LIFT_INNER = 0,
  LIFT_ONE = 2,
  LIFT_THREE = 4,
  LIFT_THIN = 6,
  POINTS = 8,
  LIFT_CHAIN = 10,
  FILL = 12,
  LEVEL_KINDS
};

// A linear resize takes the first two launches in turn.
enum ResizeStage : u32 { FILTER_DOWN, FILTER_ALONG, PICK_NEAREST };

struct alignas(16) Section {
  u32 first_group;  // SIMD groups
  u32 table, count; // its jobs
  u32 lanes;        // of all of them, for jobs that start with their first lane
};

struct alignas(16) Launch {
  Section sections[LEVEL_KINDS + 1]; // and one more after the last in use
  Format format;                     // of what Stores write
  u32 narrow;                        // coefficients are i16, else i32
  u32 pairs;                         // of rows in a wavelet strip
  u32 constants;                 // the HT tables, or the classic blocks' order
  u32 stage;                     // a ResizeStage
  u32 general_ht_lanes;          // that a SIMD group uses, for a block each
  u32 first_status[BLOCK_KINDS]; // the byte of each kind's first block
};

// ---- Code-blocks ----

struct Place {
  u32 out, pitch; // in coefficients; the pitch is a multiple of 4
  u32 width, height;
};

// With q = ceil(width / 16), s = ceil(height / 4) and p = (passes + 4) / 3:
struct alignas(16) ClassicJob {
  Place place;
  // Each segment takes size / 16 + 1 Quads, padded with FF. If the style allows
  // several, their sizes come first; else `bytes` is the size.
  u32 coded, bytes;
  u32 stream; // scratch for a segment, and two Quads more
  u32 masks;  // (p + 1) * q * s Quads: the signs, then the planes from the top
  u8 passes, planes, style, orientation, roi, reversible;
};

// Up to 32 consecutive blocks of the order, which one SIMD group decodes.
struct alignas(16) ClassicGroup {
  u32 first, count;
  u32 state; // count * 4 * q * (s + 2) Quads of scratch, for any q and s here
};

struct alignas(16) HtJob {
  Place place;
  u32 coded;   // in bytes, a multiple of 16; refinement follows cleanup
  u32 sizes;   // Lcup | Scup << 16, or 0 if these are invalid
  u32 records; // the first, in Quads
  u8 planes, low, roi;
  u8 flags; // passes | causal << 2 | reversible << 3
};

// Words in the HT tables: see gpu/ht_tables.cpp. kCodewords follows them.
enum : u32 {
  UVLC_TABLE = 2 * 8 * 128,
  MEL_TABLE = UVLC_TABLE + 6 * 64,
  HT_TABLE_WORDS = MEL_TABLE + 13 * 64,
};

// ---- Levels ----

// Only Points read the last, which lie in the tables: add their Type to it.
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

// A Target of the plan. Sample (x, y) of `window` goes to
// offset + (x - x0) * x_stride + (y - y0) * y_stride, modulo 2^32.
enum Packing : u32 { SCATTERED, PLANAR, INTERLEAVED };
enum : u32 { DROPPED = 0xFFFFFFFF };
struct alignas(16) Outlet {
  struct alignas(16) Channel {
    u32 offset; // or DROPPED
    Range range;
    Affine affine;
  };
  Box window;
  u32 x_stride, y_stride, packing;
  u32 convert; // whether to apply to_rgb() first
  Channel channels[3];
};

// One level of NC planes. A job starts with its first lane, and a row of it
// takes `across` lanes.
template <int NC>
struct alignas(16) Lift {
  u32 first, across;
  u32 out, out_pitch; // as in Samples, for a level that has no Outlet
  Box area;
  Samples bands[NC][4];
};

// The smallest levels of a deep plane, which one SIMD group lifts in turn.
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

// A Resize of the plan. With no x.inputs, it fills its output, which starts
// `in` elements into an array.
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
