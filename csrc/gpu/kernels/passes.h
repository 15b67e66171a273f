// The three classic coding passes (T.800 D.3), over up to 16 cells of a stripe
// that are in threadgroup memory: see cells.h. In each, `b` is the sample in
// hand, as a mask of one bit, `near` is the significance around it, `cx` is its
// context and `home` is where that is kept.
//
// Every turn of these loops uses up a sample, a cell or one of a sample's four
// phases, whatever the input, so they always end. In them `?:` is meant to
// compile to a select, since a branch would cost every lane of the group both
// of its sides. Equivalent spellings differ by up to 10% in speed, and
// unrolling makes them slower.
#pragma once

#include "gpu/kernels/mq.h"

namespace j2k {

// Significance propagation (D.3.1). Each turn decides whether one sample
// becomes significant, and then its sign (D.3.2) if it does. The next sample's
// context is looked up between the two, to hide the time that this takes.
FN void propagate(THREAD Lane& l, u32 left_sig, u32 left_neg) {
  SHARED LaneCells* at = l.cells;
  PropagateCell first = as<PropagateCell>(at[0][0]);
  Bordered sig = enter(first.sig, left_sig), neg = enter(first.neg, left_neg);
  u32 all = first.todo, open = first.open, b = lowest(all);
  u32 near = around(sig, b), shift = 31 - clz32(b);
  SHARED u32* home = l.contexts[b ? l.zero[zero_index(near)] : u32(IDLE)];
  u32 cx = *home;
  while (open & MORE) {
    if (l.position >= LIMIT) store_window(l, load_window(l));
    do {
      peek(l);
      PropagateCell next = as<PropagateCell>(at[1][0]);
      u32 s = sign_index(near, funnel_down(neg.lo, neg.hi, shift));
      u32 k = l.chip->sign[s];
      bool flip = l.flip[s], one = decide(l, cx, home);
      u32 hit = one ? b : 0;
      u32 grown = all | (b * LATER_NEIGHBOURS & open);
      all = one ? grown : all;
      sig.lo += hit << 7;
      u32 done = sig.lo, seen = all;

      // The samples after b. Bits 24 to 27 belong to the next cell.
      u32 todo = all & b * ~1u;
      bool move = !(todo & 0xFFFFFF);
      todo = move ? next.todo | (todo >> 24 & next.open) : todo;
      all = move ? todo : all;
      open = move ? next.open : open;
      sig = advance(sig, next.sig, move);
      b = lowest(todo);
      near = around(sig, b);
      shift = 31 - clz32(b);
      u32 z = l.zero[zero_index(near)];
      home = l.contexts[b ? z : u32(IDLE)];
      cx = *home;

      SHARED u32* sign = l.contexts[one ? k : u32(IDLE)];
      neg.lo += decide(l, *sign, sign) != flip ? hit << 7 : 0;
      at[0][0] = as<Vec4>(DecodedCell{done, neg.lo, seen, 0});
      neg = advance(neg, next.neg, move);
      at += move;
    } while (has_more(open) && l.position < LIMIT);
  }
}

// Cleanup (D.3.4). Each turn makes one decision, and `phase` says which:
//   0     whether a sample becomes significant, or any sample of a run does;
//   3, 2  the two bits of the row that ends the run;
//   1     the sign.
// Names that end in 2 belong to the next sample, which is looked up before it
// is known to be wanted.
FN void clean_up(THREAD Lane& l, u32 left_sig, u32 left_neg) {
  SHARED LaneCells* at = l.cells;
  CleanupCell first = as<CleanupCell>(at[0][0]),
              next = as<CleanupCell>(at[1][0]);
  Bordered sig = enter(first.sig, left_sig), neg = enter(first.neg, left_neg);
  u32 all = first.todo, runs = first.runs, b = lowest(all), phase = 0;
  u32 near = around(sig, b), shift = 31 - clz32(b);
  bool run = runs & b, flip = false;
  // A 1 leads to phase `found`. The samples still to do are in b * later, which
  // steps over the whole column of an empty run.
  u32 found = run ? 3 : 1, later = run ? ~15u : ~1u;
  u32 index = b ? l.zero[zero_index(near)] : u32(IDLE);
  SHARED u32* home = l.contexts[run ? u32(RUN) : index];
  u32 cx = *home;
  while (runs & MORE) {
    if (l.position >= LIMIT) store_window(l, load_window(l));
    do {
      peek(l);
      u32 s = sign_index(near, funnel_down(neg.lo, neg.hi, shift));
      u32 k = l.chip->sign[s], hit = phase == 1 ? b << 7 : 0;
      sig.lo += hit;

      u32 todo = all & b * later;
      bool empty = !todo;
      todo = empty ? next.todo : todo;
      Bordered sig2 = advance(sig, next.sig, empty);
      u32 runs2 = empty ? next.runs : runs, b2 = lowest(todo);
      u32 near2 = around(sig2, b2), z = l.zero[zero_index(near2)];
      // A run needs the column to its left to be insignificant still.
      bool run2 = (runs2 & b2) && !(near2 & 63);

      bool one = decide(l, cx, home);
      neg.lo += one != flip ? hit : 0;
      flip = l.chip->flip[s];
      set_sig(at[0][0], sig.lo);
      set_neg(at[0][0], neg.lo);
      // This moves down a run. `near` is empty on all its rows, so it can stay.
      b = phase > 1 && one ? b << (phase - 1) : b;
      phase = phase ? phase - 1 : one ? found : 0;

      bool go = !phase, move = go && empty;
      u32 zero = run2 ? u32(RUN) : b2 ? z : u32(IDLE);
      u32 sign = phase > 1 ? u32(UNIFORM) : k;
      home = l.contexts[go ? zero : sign];
      cx = *home;
      sig = Bordered{go ? sig2.lo : sig.lo, go ? sig2.hi : sig.hi};
      neg = advance(neg, next.neg, move);
      all = move ? todo : all;
      runs = go ? runs2 : runs;
      b = go ? b2 : b;
      near = go ? near2 : near;
      shift = go ? 31 - clz32(b2) : shift;
      found = run2 ? 3 : 1;
      later = go && run2 ? ~15u : ~1u;
      at += move;
      next = as<CleanupCell>(at[1][0]);
    } while (has_more(runs) && l.position < LIMIT);
  }
}

// Returns b if its next bit is 1. If b is 0, it decodes nothing.
FN u32 refine_one(THREAD Lane& l, RefineCell cell, u32 b) {
  bool old = cell.refined & b, beside = cell.beside & b;
  bool alone = b & ~cell.refined & ~cell.beside;
  u32 cx = old ? l.old : beside ? l.beside : alone ? l.alone : 0;
  Decision d = decide(l, cx);
  cx = d.moved ? d.next : cx;
  l.old = old ? cx : l.old;
  l.beside = beside ? cx : l.beside;
  l.alone = alone ? cx : l.alone;
  return d.bit ? b : 0;
}

// Magnitude refinement (D.3.3). Each turn takes up to two samples of one cell.
FN void refine(THREAD Lane& l) {
  SHARED LaneCells* at = l.cells;
  RefineCell cell = as<RefineCell>(at[0][0]);
  while (cell.refined & MORE) {
    if (l.position >= LIMIT) store_window(l, load_window(l));
    do {
      peek(l);
      RefineCell next = as<RefineCell>(at[1][0]);
      UNROLL for (u32 i = 0; i < 2; i++) {
        u32 b = lowest(cell.todo);
        cell.todo ^= b;
        cell.bits |= refine_one(l, cell, b);
      }
      set_bits(at[0][0], cell.bits);
      bool move = !cell.todo;
      cell = RefineCell{
          move ? next.todo : cell.todo, move ? next.refined : cell.refined,
          move ? next.beside : cell.beside, move ? next.bits : cell.bits};
      at += move;
    } while (has_more(cell.refined) && l.position < LIMIT);
  }
}

} // namespace j2k
