// The three coding passes, over up to 16 cells of a stripe that are staged on
// chip. A cell is 4 by 4 samples. In its masks, column c and row r are bit
// 6c + r, so rising bits are scan order.
//
// Every turn of these loops uses up a sample, a cell or one of a sample's four
// phases, whatever the input. In them `?:` stands for a select: a branch would
// cost every lane of the group both of its sides. Equivalent spellings differ
// by up to 10% in speed, and unrolling loses.
#pragma once

#include "gpu/kernels/mq.h"

namespace j2k {

enum : u32 {
  CELL = 15 * ROW, // all of a cell
  MORE = 1u << 31, // set in every staged cell, clear in the two that end them
};

FN u32 lowest(u32 mask) {
  return mask & (0 - mask);
}

// A cell with its border is 6 by 6 bits, column by column, in hi:lo; its own
// sample b is at b << 7. A staged word is lo with hi's four bits in place of
// its lowest four. The left column may have changed since, so it is taken from
// the previous cell.
struct Patch {
  u32 lo, hi;
};
FN Patch enter(u32 staged, u32 left_column) {
  return Patch{(staged & ~15u) | left_column, staged};
}
FN Patch advance(Patch p, u32 staged, bool move) {
  return Patch{
      move ? p.lo >> 24 | (staged & ~255u) : p.lo, move ? staged : p.hi};
}
FN u32 around(Patch p, u32 b) {
  return funnel_down(p.lo, p.hi, 31 - clz32(b));
}

// Cells are {significant, negative, candidates, insignificant}. A turn is one
// zero decision and, after a 1, its sign.
FN void propagate(THREAD Lane& l, u32 left_sig, u32 left_neg) {
  SHARED LaneQuads* at = l.cells;
  Quad first = at[0][0];
  Patch sig = enter(first.a, left_sig), neg = enter(first.b, left_neg);
  u32 all = first.c, open = first.d, b = lowest(all);
  u32 near = around(sig, b), place = 31 - clz32(b);
  SHARED u32* home = l.contexts[b ? l.zero[zero_index(near)] : u32(IDLE)];
  u32 cx = *home;
  while (open & MORE) {
    if (l.position >= LIMIT) store_window(l, load_window(l));
    do {
      peek(l);
      Quad next = at[1][0];
      u32 s = sign_index(near, funnel_down(neg.lo, neg.hi, place));
      u32 k = l.chip->sign[s];
      bool flip = l.flip[s], one = decide(l, cx, home);
      u32 hit = one ? b : 0;
      u32 grown = all | (b * 0xE2 & open); // the neighbours that come later
      all = one ? grown : all;
      sig.lo += hit << 7;
      u32 done = sig.lo, seen = all;

      u32 todo = all & b * ~1u; // bits 24 to 27 belong to the next cell
      bool move = !(todo & 0xFFFFFF);
      todo = move ? next.c | (todo >> 24 & next.d) : todo;
      all = move ? todo : all;
      open = move ? next.d : open;
      sig = advance(sig, next.a, move);
      b = lowest(todo);
      near = around(sig, b);
      place = 31 - clz32(b);
      u32 z = l.zero[zero_index(near)];
      home = l.contexts[b ? z : u32(IDLE)];
      cx = *home;

      SHARED u32* sign = l.contexts[one ? k : u32(IDLE)];
      neg.lo += decide(l, *sign, sign) != flip ? hit << 7 : 0;
      at[0][0] = Quad{done, neg.lo, seen, 0};
      neg = advance(neg, next.b, move);
      at += move;
    } while (int(open) < 0 && l.position < LIMIT);
  }
}

// Cells are {significant, negative, to do, row 0 of columns that may run}. A
// turn is one decision: in phase 0 zero coding or a run, in 3 and 2 the
// position that ends a run, in 1 a sign. The next sample is looked up before it
// is known to be wanted.
FN void clean_up(THREAD Lane& l, u32 left_sig, u32 left_neg) {
  SHARED LaneQuads* at = l.cells;
  Quad first = at[0][0], next = at[1][0];
  Patch sig = enter(first.a, left_sig), neg = enter(first.b, left_neg);
  u32 all = first.c, runs = first.d, b = lowest(all), phase = 0;
  u32 near = around(sig, b), place = 31 - clz32(b);
  bool run = runs & b, flip = false;
  // What a 1 leads to, and what to step over after it.
  u32 found = run ? 3 : 1, later = run ? ~15u : ~1u;
  u32 index = b ? l.zero[zero_index(near)] : u32(IDLE);
  SHARED u32* home = l.contexts[run ? u32(RUN) : index];
  u32 cx = *home;
  while (runs & MORE) {
    if (l.position >= LIMIT) store_window(l, load_window(l));
    do {
      peek(l);
      u32 s = sign_index(near, funnel_down(neg.lo, neg.hi, place));
      u32 k = l.chip->sign[s], hit = phase == 1 ? b << 7 : 0;
      sig.lo += hit;

      u32 todo = all & b * later;
      bool empty = !todo;
      todo = empty ? next.c : todo;
      Patch sig2 = advance(sig, next.a, empty);
      u32 runs2 = empty ? next.d : runs, b2 = lowest(todo);
      u32 near2 = around(sig2, b2), z = l.zero[zero_index(near2)];
      // The column to the left must still be clear.
      bool run2 = (runs2 & b2) && !(near2 & 63);

      bool one = decide(l, cx, home);
      neg.lo += one != flip ? hit : 0;
      flip = l.chip->flip[s];
      at[0][0].a = sig.lo;
      at[0][0].b = neg.lo;
      // `near` stays right: in a run it is empty on every row.
      b = phase > 1 && one ? b << (phase - 1) : b;
      phase = phase ? phase - 1 : one ? found : 0;

      bool go = !phase, move = go && empty;
      u32 zero = run2 ? u32(RUN) : b2 ? z : u32(IDLE);
      u32 sign = phase > 1 ? u32(UNIFORM) : k;
      home = l.contexts[go ? zero : sign];
      cx = *home;
      sig = Patch{go ? sig2.lo : sig.lo, go ? sig2.hi : sig.hi};
      neg = advance(neg, next.b, move);
      all = move ? todo : all;
      runs = go ? runs2 : runs;
      b = go ? b2 : b;
      near = go ? near2 : near;
      place = go ? 31 - clz32(b2) : place;
      found = run2 ? 3 : 1;
      later = go && run2 ? ~15u : ~1u;
      at += move;
      next = at[1][0];
    } while (int(runs) < 0 && l.position < LIMIT);
  }
}

FN u32 refine_one(THREAD Lane& l, Quad cell, u32 b) {
  bool old = cell.b & b, beside = cell.c & b, alone = b & ~cell.b & ~cell.c;
  u32 cx = old ? l.old : beside ? l.beside : alone ? l.alone : 0;
  Decision d = decide(l, cx);
  cx = d.moved ? d.next : cx;
  l.old = old ? cx : l.old;
  l.beside = beside ? cx : l.beside;
  l.alone = alone ? cx : l.alone;
  return d.bit ? b : 0;
}

// Cells are {to do, refined before, else beside a significant sample, result}.
// A turn is up to two samples of one cell.
FN void refine(THREAD Lane& l) {
  SHARED LaneQuads* at = l.cells;
  Quad cell = at[0][0];
  while (cell.b & MORE) {
    if (l.position >= LIMIT) store_window(l, load_window(l));
    do {
      peek(l);
      Quad next = at[1][0];
      UNROLL for (u32 i = 0; i < 2; i++) {
        u32 b = lowest(cell.a);
        cell.a ^= b;
        cell.d |= refine_one(l, cell, b);
      }
      at[0][0].d = cell.d;
      bool move = !cell.a;
      cell = Quad{
          move ? next.a : cell.a, move ? next.b : cell.b,
          move ? next.c : cell.c, move ? next.d : cell.d};
      at += move;
    } while (int(cell.b) < 0 && l.position < LIMIT);
  }
}

} // namespace j2k
