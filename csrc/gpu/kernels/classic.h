// The classic kernel: a lane per block, from coded bytes to a bit mask for each
// bit-plane. The lanes of a group meet at the end of every stripe of every pass
// and run freely in between. They exchange nothing, so that is for speed only.
#pragma once

#include "gpu/kernels/passes.h"
#include "portable/style.h"

namespace j2k {

FN u32 blend(u32 a, u32 b, u32 mask) {
  return (a & ~mask) | (b & mask);
}

// A block's state in device memory is Quad [stripe + 1][four cells][field]
// [lane]. SEEN marks what propagation visited; on samples that were significant
// before this plane it takes the refinement bits instead.
enum : u32 { SIG, NEG, SEEN, REFINED };

struct BlockState {
  DEVICE Quad* state;
  u32 lanes;                // the distance between fields
  u32 width, height, quads; // Quads of cells across
  u32 below;                // ROW, or 0 if the next stripe is hidden
  DEVICE Quad* signs;
};

// Up to 64 columns of a stripe.
struct Span {
  DEVICE Quad* up;
  DEVICE Quad* mid;
  DEVICE Quad* down;
  u32 y, first, quads;
};

// Cell j of the Quad at `offset`, with the rows above and below it.
FN u32 tall_cell(BlockState b, Span s, i32 offset, u32 j) {
  return word(s.mid[offset], j) << 1 | (word(s.up[offset], j) >> 3 & ROW) |
         (word(s.down[offset], j) & b.below) << 5;
}

// Stages the cells, and gives each column the rows above and below. Except in
// refinement, the stripe above is still on chip.
template <u32 KIND>
FN void stage(THREAD Lane& l, BlockState b, Span s) {
  // Every load is issued before any is used, so that latency is paid once.
  Window window = load_window(l);
  Array<Quad, 4> sig, below, extra, more, seen = {};
  UNROLL for (u32 i = 0; i < 4; i++) {
    u32 n = b.lanes, o = 4 * min(i, s.quads - 1) * n;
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
    Quad above = l.cells[x][0], cell{0, m, 0, word(seen.v[i], j)};
    cell.a = own | (KIND == REFINE ? e >> 3 & ROW : above.a >> 10 & row);
    if (KIND != REFINE) {
      cell.b = e << 1 | (m & b.below) << 5 | (above.b >> 10 & row);
    }
    l.cells[x][0] = cell;
  }
  store_window(l, window);
  l.cells[4 * s.quads][0] = Quad{0, 0, 0, 0};
  l.cells[4 * s.quads + 1][0] = Quad{0, 0, 0, 0};
}

// Adds the columns to the left and right, and finds what the pass has to do.
// Returns whether there is anything.
template <u32 KIND>
FN bool survey(
    THREAD Lane& l, BlockState b, Span s, bool coded, u32 left, Quad beyond) {
  u32 across = (b.width + 3) / 4 - 4 * s.first, any = 0;
  u32 rows = coded ? ROW * (15u >> (4 - min(b.height - 4 * s.y, 4u))) : 0;
  u32 tail = rows & 0xFFFFFF >> 6 * ((0 - b.width) & 3);
  Quad cell = l.cells[0][0];
  for (u32 i = 0; i < s.quads; i++) {
    UNROLL for (u32 j = 0; j < 4; j++) {
      u32 x = 4 * i + j;
      u32 inside = x + 1 < across ? rows : x + 1 == across ? tail : 0;
      Quad right = l.cells[x + 1][0];
      if (j == 3 && i == 3) right = beyond;
      u32 own = cell.a >> 1 & CELL;
      u32 lo = left >> 18 | cell.a << 6 | right.a << 30, hi = right.a >> 2;
      u32 two = lo | funnel_down(lo, hi, 2),
          three = two | funnel_down(lo, hi, 1);
      u32 near = // has a significant neighbour
          three | two >> 6 | funnel_down(three, hi | hi >> 1 | hi >> 2, 12);
      u32 sig = blend(lo, hi, 15);
      u32 neg = blend(cell.b << 6 | right.b << 30, right.b >> 2, 15);
      u32 open = inside & ~own, todo;
      if (KIND == PROPAGATE) {
        todo = open & near;
        l.cells[x][0] = Quad{sig, neg, todo, open | 15 << 24 | MORE};
      } else if (KIND == REFINE) {
        todo = own & ~cell.d;
        l.cells[x][0] = Quad{todo, cell.b | MORE, near & ~cell.b, cell.d};
      } else {
        todo = open & ~cell.d;
        u32 clear = todo & ~near & (todo & ~near) >> 1;
        u32 runs = clear & clear >> 2 & ROW;
        l.cells[x][0] = Quad{sig, neg, todo, runs | (own & cell.d) | MORE};
      }
      any |= todo;
      left = cell.a;
      cell = right;
    }
  }
  return any;
}

template <u32 KIND>
FN void write_back(
    THREAD Lane& l, BlockState b, Span s, DEVICE Quad* plane, bool last) {
  for (u32 i = 0; i < s.quads; i++) {
    Quad p = l.cells[4 * i][0], q = l.cells[4 * i + 1][0];
    Quad r = l.cells[4 * i + 2][0], t = l.cells[4 * i + 3][0];
    DEVICE Quad* o = s.mid + 4 * i * b.lanes;
    if (KIND == REFINE) {
      o[SEEN * b.lanes] = Quad{p.d, q.d, r.d, t.d};
      o[REFINED * b.lanes] = Quad{p.a, q.a, r.a, t.a};
      continue;
    }
    Quad sig{
        p.a >> 7 & CELL, q.a >> 7 & CELL, r.a >> 7 & CELL, t.a >> 7 & CELL};
    Quad neg{
        p.b >> 7 & CELL, q.b >> 7 & CELL, r.b >> 7 & CELL, t.b >> 7 & CELL};
    o[SIG * b.lanes] = sig;
    o[NEG * b.lanes] = neg;
    u32 at = s.y * b.quads + s.first + i;
    if (KIND == PROPAGATE) {
      o[SEEN * b.lanes] = Quad{p.c, q.c, r.c, t.c};
    } else { // The bits of the two earlier passes came along in word d.
      plane[at] = Quad{
          blend(p.d, sig.a, p.c), blend(q.d, sig.b, q.c),
          blend(r.d, sig.c, r.c), blend(t.d, sig.d, t.c)};
      if (last) b.signs[at] = neg;
    }
  }
}

// A cleanup that the stream lacks (`coded` false) still runs, to write the
// plane.
template <u32 KIND, bool UNUSUAL>
FN void pass(
    THREAD Lane& l, BlockState b, bool coded, DEVICE Quad* plane, bool last) {
  u32 pitch = 4 * b.quads * b.lanes;
  for (u32 y = 0, first = 0; 4 * y < b.height;) {
    DEVICE Quad* up = b.state + (y * pitch + 4 * first * b.lanes);
    Span s{up, up + pitch, up + 2 * pitch, y, first, min(b.quads - first, 4u)};
    u32 left_sig = 0, left_neg = 0;
    Quad beyond{0, 0, 0, 0};
    if (UNUSUAL && b.quads > 4) { // All that surrounds this span is off chip.
      i32 n = i32(b.lanes);
      ROLLED for (u32 x = 0; x < 4 * s.quads; x++) {
        DEVICE const Quad* above = up + (x & ~3u) * b.lanes;
        l.cells[x][0].a = word(above[0], x % 4) << 7;
        l.cells[x][0].b = word(above[n], x % 4) << 7;
      }
      if (first) {
        left_sig = tall_cell(b, s, -4 * n, 3);
        left_neg = tall_cell(b, s, -3 * n, 3);
      }
      if (first + 4 < b.quads) {
        beyond.a = tall_cell(b, s, 16 * n, 0);
        beyond.b = tall_cell(b, s, 17 * n, 0);
      }
    }
    stage<KIND>(l, b, s);
    if (survey<KIND>(l, b, s, coded, left_sig, beyond)) {
      if (KIND == PROPAGATE) propagate(l, left_sig >> 18, left_neg >> 18);
      if (KIND == REFINE) refine(l);
      if (KIND == CLEANUP) clean_up(l, left_sig >> 18, left_neg >> 18);
    }
    write_back<KIND>(l, b, s, plane, last);
    first = UNUSUAL && first + 4 < b.quads ? first + 4 : 0;
    y += first ? 0 : 1;
  }
}

FN void skip_segmentation_symbols(THREAD Lane& l) {
  store_window(l, load_window(l));
  ROLLED for (u32 i = 0; i < 4; i++) {
    peek(l);
    decide(l, context(initial_state(UNIFORM), 0));
  }
}

// `planes` is the most in the group, whose blocks all end together.
template <bool UNUSUAL>
FN void decode_block(
    Call call, THREAD Lane& l, ClassicJob job, BlockState b, u32 planes) {
  u32 style = UNUSUAL ? job.style : 0, passes = job.passes;
  u32 steps = 3 * planes - 2, delay = 3 * (planes - (passes + 4) / 3);
  u32 stripes = (b.height + 3) / 4;
  for (u32 i = 0; i < 4 * b.quads * (stripes + 2); i++) {
    b.state[i * b.lanes] = Quad{0, 0, 0, 0};
  }
  DEVICE const Quad* coded = call.tables + job.coded;
  DEVICE const u32* sizes = (DEVICE const u32*)coded;
  bool several = style & (BYPASS | TERMINATE);
  if (several) coded += segment_of(style, passes - 1) / 4 + 1;

  for (u32 step = 0; step < steps; step++) {
    u32 i = step - delay, kind = step % 3;
    bool started = step >= delay, wanted = started && i < passes;
    bool raw = wanted && is_raw(style, i);
    // Every lane starts at step 0, since lanes that unstuff apart take turns.
    u32 segment = wanted ? segment_of(style, i) : 0;
    if (!step || (style & RESET)) reset_contexts(l);
    if (!step || (segment && segment != segment_of(style, i - 1))) {
      u32 bytes = several ? sizes[segment] : job.bytes;
      start_segment(l, coded, bytes, raw, (DEVICE Quad*)call.out + job.stream);
      coded += bytes / 16 + 1;
    }
    if (!wanted && !(started && kind == CLEANUP)) continue;
    DEVICE Quad* plane = b.signs + (i / 3 + 1) * b.quads * stripes;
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
  DEVICE const Launch* launch = call.launch;
  ClassicGroup group =
      jobs_of<ClassicGroup>(call, launch->sections[0])[call.id / LANES];
  if (!group.count) return; // the launch is sized before the groups are known
  fill_tables(chip, lane);
  group_barrier();
  DEVICE const u32* order =
      (DEVICE const u32*)(call.tables + launch->constants);
  u32 index = order[group.first + min(lane, group.count - 1)];
  ClassicJob job = jobs_of<ClassicJob>(call, launch->sections[1])[index];
  u32 planes = (job.passes + 4u) / 3;
  UNROLL for (u32 distance = 1; distance < LANES; distance *= 2) {
    planes = max(planes, lane_read(planes, lane ^ distance));
  }
  if (lane >= group.count) return;

  Lane l;
  l.chip = &chip;
  l.zero = chip.zero + 512 * job.orientation;
  l.flip = chip.flip;
  l.cells = (SHARED LaneQuads*)(chip.cells[0] + lane);
  l.window = (SHARED LaneWords*)(chip.window[0] + lane);
  l.contexts = (SHARED LaneWords*)(chip.contexts[0] + lane);
  DEVICE Quad* out = (DEVICE Quad*)call.out;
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
