// How the classic kernel holds a block's state: as bit masks of cells.
//
// A cell is four columns of a stripe; see ROW in common.h for its masks. The
// two spare bits of each column leave room for the rows above and below: a
// "tall" mask has rows -1 to 4 at bit 6c + r + 1. Throughout, `sig` marks the
// samples that are significant and `neg` those that are negative.
#pragma once

#include "gpu/kernels/common.h"

namespace j2k {

enum : u32 {
  CELL = 15 * ROW, // all the samples of a cell
  MORE = 1u << 31, // set in every cell of a pass, and clear after the last
};

// Tests MORE as a sign, which is what the inner loops were tuned with.
FN bool has_more(u32 mask) {
  return int(mask) < 0;
}

// A cell with a border of one sample all round: 6 by 6 bits, column by column,
// in hi:lo. The cell's own sample b is at b << 7.
struct Bordered {
  u32 lo, hi;
};
// A "packed" word fits that in 32 bits by leaving out the left column, which
// the pass may still change. It is lo, with hi in place of its lowest 4 bits.
FN Bordered enter(u32 packed, u32 left_column) {
  return Bordered{(packed & ~15u) | left_column, packed};
}
// The next cell if `move`, whose left column is the last of this one.
FN Bordered advance(Bordered p, u32 packed, bool move) {
  return Bordered{
      move ? p.lo >> 24 | (packed & ~255u) : p.lo, move ? packed : p.hi};
}
// The cell's own samples, from lo.
FN u32 inner(u32 lo) {
  return lo >> 7 & CELL;
}
// The 3 by 3 samples around sample b, in bits 0-2, 6-8 and 12-14.
FN u32 around(Bordered p, u32 b) {
  return funnel_down(p.lo, p.hi, 31 - clz32(b));
}

// What stage() loads from device memory.
struct alignas(16) StagedCell {
  u32 sig;            // tall
  u32 neg_or_refined; // tall signs; for refinement, as RefineCell::refined
  u32 unused;
  u32 seen; // the SEEN field of classic.h
};

// What survey() makes of that for each of the three passes.
struct alignas(16) PropagateCell {
  u32 sig, neg; // packed
  u32 todo;     // insignificant, with a significant neighbour
  u32 open;     // insignificant; with MORE, and all of the next cell's column 0
};
struct alignas(16) CleanupCell {
  u32 sig, neg; // packed
  u32 todo;     // insignificant, and not visited by propagation
  u32 runs;     // row 0 of columns that may start a run; with MORE
};
struct alignas(16) RefineCell {
  u32 todo;    // significant before this bit-plane
  u32 refined; // refined in an earlier bit-plane; with MORE
  u32 beside;  // not refined before, and with a significant neighbour
  u32 bits;    // SEEN, to which the pass adds the bits that it decodes
};

// What propagation and cleanup leave.
struct alignas(16) DecodedCell {
  u32 sig, neg; // with sample b at b << 7
  u32 visited;
  // After cleanup, the bits that the plane's two earlier passes decoded. They
  // come along in CleanupCell::runs, at samples that cleanup does not visit.
  u32 earlier_bits;
};

// In threadgroup memory a cell is a Vec4, which takes those forms in turn. This
// converts between any two, and costs nothing.
template <class To, class From>
FN To as(From cell) {
  union {
    From from;
    To to;
  } same = {cell};
  return same.to;
}

// These write one field of a DecodedCell or RefineCell where it lies.
// clang-format off
FN void set_sig(SHARED Vec4& decoded, u32 sig) { decoded.x = sig; }
FN void set_neg(SHARED Vec4& decoded, u32 neg) { decoded.y = neg; }
FN void set_bits(SHARED Vec4& refine, u32 bits) { refine.w = bits; }
// clang-format on

} // namespace j2k
