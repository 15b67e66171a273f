// The classic kernel (T.800 annex D). Each lane decodes one code-block, from
// its coded bytes to a bit mask for each bit-plane; coefficients.h does the
// rest.
//
// A pass goes stripe by stripe: stage() copies the stripe's cells to
// threadgroup memory, survey() finds the samples to decode, a loop of passes.h
// decodes them, and write_back() returns the cells to device memory. The lanes
// of a group keep in step from stripe to stripe. They exchange nothing, so that
// is only for speed.
#pragma once

#include "gpu/kernels/passes.h"
#include "portable/style.h"

namespace j2k {

// The bits of b where `mask` is set, and elsewhere those of a.
FN u32 blend(u32 a, u32 b, u32 mask) {
  return (a & ~mask) | (b & mask);
}

// In device memory, a Vec4 holds one field of four cells that lie side by side.
// A group's state is an array of them by [stripe + 1][x / 16][field][lane],
// with an empty stripe above and below. SEEN marks the samples that propagation
// visited. At samples that were significant before this bit-plane, which it
// never visits, SEEN takes the refinement bits instead.
enum : u32 { SIG, NEG, SEEN, REFINED };

struct BlockState {
  DEVICE Vec4* state;
  u32 lanes;                 // the distance between fields
  u32 width, height, across; // `across` is the width in Vec4s of cells
  u32 below;                 // ROW, or 0 if the next stripe is hidden (D.7)
  DEVICE Vec4* signs;        // the output: see ClassicJob::masks
};

// Up to 64 columns of stripe y, and the stripes above and below them.
struct Span {
  DEVICE Vec4* up;
  DEVICE Vec4* mid;
  DEVICE Vec4* down;
  u32 y, first, count; // the last two in Vec4s of cells
};

// Cell j of the Vec4 at `offset`, with the rows above and below it.
FN u32 tall_cell(BlockState b, Span s, i32 offset, u32 j) {
  return word(s.mid[offset], j) << 1 | (word(s.up[offset], j) >> 3 & ROW) |
         (word(s.down[offset], j) & b.below) << 5;
}

// Loads the span's cells as StagedCells. Propagation and cleanup take the row
// above from the stripe that they have just decoded, which is still on chip.
template <u32 KIND>
FN void stage(THREAD Lane& l, BlockState b, Span s) {
  // Every load is issued before any is used, so that latency is paid once.
  Window window = load_window(l);
  // For refinement, `extra` is SIG above and `more` is REFINED. For the other
  // passes they are NEG, of this stripe and of the one below.
  Array<Vec4, 4> sig, below, extra, more, seen = {};
  UNROLL for (u32 i = 0; i < 4; i++) {
    u32 n = b.lanes, o = 4 * min(i, s.count - 1) * n;
    sig.v[i] = s.mid[o];
    below.v[i] = s.down[o];
    extra.v[i] = KIND == REFINE ? s.up[o] : s.mid[o + NEG * n];
    more.v[i] = KIND == REFINE ? s.mid[o + REFINED * n] : s.down[o + NEG * n];
    if (KIND != PROPAGATE) seen.v[i] = s.mid[o + SEEN * n];
  }
  u32 row = s.y ? u32(ROW) : 0;
  UNROLL for (u32 x = 0; x < 16; x++) {
    u32 i = x / 4, j = x % 4, e = word(extra.v[i], j), m = word(more.v[i], j);
    u32 own = word(sig.v[i], j) << 1 | (word(below.v[i], j) & b.below) << 5;
    DecodedCell above = as<DecodedCell>(l.cells[x][0]);
    StagedCell cell{0, m, 0, word(seen.v[i], j)};
    cell.sig = own | (KIND == REFINE ? e >> 3 & ROW : above.sig >> 10 & row);
    if (KIND != REFINE) {
      cell.neg_or_refined =
          e << 1 | (m & b.below) << 5 | (above.neg >> 10 & row);
    }
    l.cells[x][0] = as<Vec4>(cell);
  }
  store_window(l, window);
  l.cells[4 * s.count][0] = Vec4{0, 0, 0, 0};
  l.cells[4 * s.count + 1][0] = Vec4{0, 0, 0, 0};
}

// Turns the StagedCells into those of the pass, and returns whether it has any
// sample to decode. `left` and `beyond` are the cells on either side of the
// span.
template <u32 KIND>
FN bool survey(
    THREAD Lane& l, BlockState b, Span s, bool coded, u32 left,
    StagedCell beyond) {
  u32 cells = (b.width + 3) / 4 - 4 * s.first, any = 0;
  u32 rows = coded ? ROW * (15u >> (4 - min(b.height - 4 * s.y, 4u))) : 0;
  u32 tail = rows & 0xFFFFFF >> 6 * ((0 - b.width) & 3);
  StagedCell cell = as<StagedCell>(l.cells[0][0]);
  for (u32 i = 0; i < s.count; i++) {
    UNROLL for (u32 j = 0; j < 4; j++) {
      u32 x = 4 * i + j;
      u32 inside = x + 1 < cells ? rows : x + 1 == cells ? tail : 0;
      StagedCell right = as<StagedCell>(l.cells[x + 1][0]);
      if (j == 3 && i == 3) right = beyond;
      u32 own = cell.sig >> 1 & CELL;
      u32 lo = left >> 18 | cell.sig << 6 | right.sig << 30,
          hi = right.sig >> 2;
      u32 two = lo | funnel_down(lo, hi, 2); // the rows above and below
      u32 three = two | funnel_down(lo, hi, 1);
      u32 near = // has a significant neighbour
          three | two >> 6 | funnel_down(three, hi | hi >> 1 | hi >> 2, 12);
      u32 sig = blend(lo, hi, 15);
      u32 own_neg = cell.neg_or_refined, right_neg = right.neg_or_refined;
      u32 neg = blend(own_neg << 6 | right_neg << 30, right_neg >> 2, 15);
      u32 open = inside & ~own, todo;
      if (KIND == PROPAGATE) {
        todo = open & near;
        l.cells[x][0] =
            as<Vec4>(PropagateCell{sig, neg, todo, open | 15 << 24 | MORE});
      } else if (KIND == REFINE) {
        todo = own & ~cell.seen;
        u32 refined = cell.neg_or_refined;
        l.cells[x][0] = as<Vec4>(
            RefineCell{todo, refined | MORE, near & ~refined, cell.seen});
      } else {
        todo = open & ~cell.seen;
        u32 clear = todo & ~near & (todo & ~near) >> 1;
        u32 runs = clear & clear >> 2 & ROW;
        l.cells[x][0] = as<Vec4>(
            CleanupCell{sig, neg, todo, runs | (own & cell.seen) | MORE});
      }
      any |= todo;
      left = cell.sig;
      cell = right;
    }
  }
  return any;
}

// Cleanup ends a bit-plane, so it also writes that plane's mask, and after the
// `last` plane the signs.
template <u32 KIND>
FN void write_back(
    THREAD Lane& l, BlockState b, Span s, DEVICE Vec4* plane, bool last) {
  for (u32 i = 0; i < s.count; i++) {
    Vec4 c0 = l.cells[4 * i][0], c1 = l.cells[4 * i + 1][0];
    Vec4 c2 = l.cells[4 * i + 2][0], c3 = l.cells[4 * i + 3][0];
    DEVICE Vec4* o = s.mid + 4 * i * b.lanes;
    if (KIND == REFINE) {
      RefineCell p = as<RefineCell>(c0), q = as<RefineCell>(c1);
      RefineCell r = as<RefineCell>(c2), t = as<RefineCell>(c3);
      o[SEEN * b.lanes] = Vec4{p.bits, q.bits, r.bits, t.bits};
      o[REFINED * b.lanes] = Vec4{p.todo, q.todo, r.todo, t.todo};
      continue;
    }
    DecodedCell p = as<DecodedCell>(c0), q = as<DecodedCell>(c1);
    DecodedCell r = as<DecodedCell>(c2), t = as<DecodedCell>(c3);
    Vec4 sig{inner(p.sig), inner(q.sig), inner(r.sig), inner(t.sig)};
    Vec4 neg{inner(p.neg), inner(q.neg), inner(r.neg), inner(t.neg)};
    o[SIG * b.lanes] = sig;
    o[NEG * b.lanes] = neg;
    u32 at = s.y * b.across + s.first + i;
    if (KIND == PROPAGATE) {
      o[SEEN * b.lanes] = Vec4{p.visited, q.visited, r.visited, t.visited};
    } else {
      plane[at] = Vec4{
          blend(p.earlier_bits, sig.x, p.visited),
          blend(q.earlier_bits, sig.y, q.visited),
          blend(r.earlier_bits, sig.z, r.visited),
          blend(t.earlier_bits, sig.w, t.visited)};
      if (last) b.signs[at] = neg;
    }
  }
}

// One pass over a block. If the block's passes end before a plane's cleanup,
// that runs all the same with `coded` false, only to write the plane.
template <u32 KIND, bool UNUSUAL>
FN void pass(
    THREAD Lane& l, BlockState b, bool coded, DEVICE Vec4* plane, bool last) {
  u32 pitch = 4 * b.across * b.lanes;
  for (u32 y = 0, first = 0; 4 * y < b.height;) {
    DEVICE Vec4* up = b.state + (y * pitch + 4 * first * b.lanes);
    Span s{up, up + pitch, up + 2 * pitch, y, first, min(b.across - first, 4u)};
    u32 left_sig = 0, left_neg = 0;
    StagedCell beyond{0, 0, 0, 0};
    // A wide block has several spans, so no neighbour of this one is on chip.
    if (UNUSUAL && b.across > 4) {
      i32 n = i32(b.lanes);
      ROLLED for (u32 x = 0; x < 4 * s.count; x++) {
        DEVICE const Vec4* above = up + (x & ~3u) * b.lanes;
        set_sig(l.cells[x][0], word(above[0], x % 4) << 7);
        set_neg(l.cells[x][0], word(above[n], x % 4) << 7);
      }
      if (first) {
        left_sig = tall_cell(b, s, -4 * n, 3);
        left_neg = tall_cell(b, s, -3 * n, 3);
      }
      if (first + 4 < b.across) {
        beyond.sig = tall_cell(b, s, 16 * n, 0);
        beyond.neg_or_refined = tall_cell(b, s, 17 * n, 0);
      }
    }
    stage<KIND>(l, b, s);
    if (survey<KIND>(l, b, s, coded, left_sig, beyond)) {
      if (KIND == PROPAGATE) propagate(l, left_sig >> 18, left_neg >> 18);
      if (KIND == REFINE) refine(l);
      if (KIND == CLEANUP) clean_up(l, left_sig >> 18, left_neg >> 18);
    }
    write_back<KIND>(l, b, s, plane, last);
    first = UNUSUAL && first + 4 < b.across ? first + 4 : 0;
    y += first ? 0 : 1;
  }
}

// The four symbols of T.800 D.5, which are not checked.
FN void skip_segmentation_symbols(THREAD Lane& l) {
  store_window(l, load_window(l));
  ROLLED for (u32 i = 0; i < 4; i++) {
    peek(l);
    decide(l, context(initial_state(UNIFORM), 0));
  }
}

// `planes` is the most that any block of the group has. A block with fewer
// starts later, so that all lanes do the same kind of pass in each step.
template <bool UNUSUAL>
FN void decode_block(
    Call call, THREAD Lane& l, ClassicJob job, BlockState b, u32 planes) {
  u32 style = UNUSUAL ? job.style : 0, passes = job.passes;
  u32 steps = 3 * planes - 2, delay = 3 * (planes - coded_planes(passes));
  u32 stripes = (b.height + 3) / 4;
  for (u32 i = 0; i < 4 * b.across * (stripes + 2); i++) {
    b.state[i * b.lanes] = Vec4{0, 0, 0, 0};
  }
  DEVICE const Vec4* coded = call.tables + job.coded;
  DEVICE const u32* sizes = (DEVICE const u32*)coded;
  bool several = style & (BYPASS | TERMINATE);
  if (several) coded += segment_of(style, passes - 1) / 4 + 1;

  for (u32 step = 0; step < steps; step++) {
    u32 i = step - delay, kind = step % 3;
    bool started = step >= delay, wanted = started && i < passes;
    bool raw = wanted && is_raw(style, i);
    // Even a lane that starts later unstuffs its first segment in step 0. Lanes
    // that did so in different steps would have to wait for one another.
    u32 segment = wanted ? segment_of(style, i) : 0;
    if (!step || (style & RESET)) reset_contexts(l);
    if (!step || (segment && segment != segment_of(style, i - 1))) {
      u32 bytes = several ? sizes[segment] : job.bytes;
      start_segment(l, coded, bytes, raw, (DEVICE Vec4*)call.out + job.stream);
      coded += bytes / 16 + 1;
    }
    if (!wanted && !(started && kind == CLEANUP)) continue;
    DEVICE Vec4* plane = b.signs + (i / 3 + 1) * b.across * stripes;
    if (raw) enter_raw(l);
    if (kind == PROPAGATE) {
      pass<PROPAGATE, UNUSUAL>(l, b, true, plane, false);
    } else if (kind == REFINE) {
      pass<REFINE, UNUSUAL>(l, b, true, plane, false);
    } else {
      pass<CLEANUP, UNUSUAL>(l, b, wanted, plane, step + 1 == steps);
      if (style & SEGMENTATION) skip_segmentation_symbols(l);
    }
    if (raw) leave_raw(l);
  }
}

// Groups of 32 threads. Section 0 has the groups and section 1 the blocks.
template <int KINDS>
FN void classic(Call call, SHARED ClassicShared& chip) {
  const bool UNUSUAL = KINDS >> UNUSUAL_CLASSIC & 1;
  u32 lane = call.id % LANES;
  DEVICE const LaunchHeader* launch = call.launch;
  ClassicGroup group =
      jobs_of<ClassicGroup>(call, launch->sections[0])[call.id / LANES];
  if (!group.count) return; // the launch is sized before the groups are known
  fill_tables(chip, lane);
  group_barrier();
  DEVICE const u32* order =
      (DEVICE const u32*)(call.tables + launch->constants);
  u32 index = order[group.first + min(lane, group.count - 1)];
  ClassicJob job = jobs_of<ClassicJob>(call, launch->sections[1])[index];
  u32 planes = coded_planes(job.passes);
  UNROLL for (u32 distance = 1; distance < LANES; distance *= 2) {
    planes = max(planes, lane_read(planes, lane ^ distance));
  }
  if (lane >= group.count) return;

  Lane l;
  l.chip = &chip;
  l.zero = chip.zero + 512 * job.orientation;
  l.flip = chip.flip;
  l.cells = (SHARED LaneCells*)(chip.cells[0] + lane);
  l.window = (SHARED LaneWords*)(chip.window[0] + lane);
  l.contexts = (SHARED LaneWords*)(chip.contexts[0] + lane);
  DEVICE Vec4* out = (DEVICE Vec4*)call.out;
  BlockState b{
      out + (group.state + lane),
      group.count,
      job.place.width,
      job.place.height,
      (job.place.width + 15) / 16,
      UNUSUAL && (job.style & CAUSAL) ? 0 : u32(ROW),
      out + job.masks};
  decode_block<UNUSUAL>(call, l, job, b, planes);
}

} // namespace j2k
