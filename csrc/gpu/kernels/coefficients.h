// The coefficients kernel. A launch can only write fresh buffers, so this one
// finishes every kind of block: `first` has the classic kernel's masks, and
// `second` the HT kernel's records.
#pragma once

#include "gpu/kernels/magsgn.h"
#include "gpu/kernels/refine.h"

namespace j2k {

template <int GROUP>
struct CoefficientsShared {
  MagSgnShared groups[GROUP / 32];
};

using CellValues = Array<u32, 16>; // row by row

FN void store_cell(
    Call call, bool narrow, BlockTarget place, u32 x, u32 y, CellValues cell) {
  UNROLL for (u32 r = 0; r < 4; ++r) {
    if (y + r >= place.height) break;
    u32 a = cell.v[4 * r], b = cell.v[4 * r + 1];
    u32 c = cell.v[4 * r + 2], d = cell.v[4 * r + 3];
    if (narrow) {
      Pack<u32, 2> four{{low_halves(a, b), low_halves(c, d)}};
      store_four<i16>(call.out, place, x, y + r, four);
    } else {
      store_four<i32>(call.out, place, x, y + r, Pack<u32, 4>{{a, b, c, d}});
    }
  }
}

// Appends bit-planes [first, end) to the magnitudes of a cell, except for the
// samples that `frozen` marks. The samples of a row are six bits apart in a
// mask, so one word can gather six planes of a row at once.
FN void append_planes(
    THREAD CellValues& cell, DEVICE const u32* masks, u32 pitch, u32 first,
    u32 end, u32 frozen) {
  for (; first < end; first += 6) {
    u32 count = min(end - first, 6u);
    Array<u32, 4> rows = {};
    UNROLL for (u32 k = 0; k < 6; ++k) {
      u32 bits = k < count ? masks[(first + k) * pitch] : 0;
      UNROLL for (u32 r = 0; r < 4; ++r) {
        rows.v[r] = 2 * rows.v[r] + (bits >> r & ROW);
      }
    }
    UNROLL for (u32 i = 0; i < 16; ++i) {
      u32 six = rows.v[i / 4] >> i % 4 * 6 << 26;
      if (!(frozen >> i & 1)) cell.v[i] = funnel_up(six, cell.v[i], count);
    }
  }
}

// Makes the coefficients of a classic block from its masks. A `team` of lanes
// takes the block, and each lane a cell at a time. A magnitude is put at the
// middle of the range that its bits leave open (T.800 E.1.1), and an ROI's
// shift is undone (H.1). See Block in plan/plan.h for the result's units.
FN void assemble(Call call, bool narrow, u32 team, ClassicJob job) {
  BlockTarget place = job.place;
  u32 across = (place.width + 15) / 16 * 4,
      cells = across * ((place.height + 3) / 4);
  u32 planes = job.planes, roi = job.roi, count = coded_planes(job.passes);
  u32 low = planes - count, above_roi = min(max(planes, roi) - roi, count);
  u32 shift = low >= roi ? low - roi : low;
  for (u32 i = call.id & (team - 1); i < cells; i += team) {
    u32 x = i % across * 4, y = i / across * 4;
    if (x >= place.width) continue;
    DEVICE const u32* masks = call.first + (4 * job.masks + i);
    u32 negative = masks[0], in_roi = 0;
    CellValues cell = {};
    append_planes(cell, masks + cells, cells, 0, above_roi, 0);
    if (above_roi < count) { // Only the background has bits below the shift.
      UNROLL for (u32 j = 0; j < 16; ++j) in_roi |= (cell.v[j] ? 1u : 0u) << j;
      append_planes(cell, masks + cells, cells, above_roi, count, in_roi);
    }
    UNROLL for (u32 j = 0; j < 16; ++j) {
      // If the last pass is propagation, samples that were already significant
      // have no bit in the last plane, so their range is twice as wide.
      u32 m = cell.v[j], middle = job.passes % 3u == 2 && m > 1 ? 2 : 1;
      u32 doubled = in_roi >> j & 1 ? 2 * m + 1 : (2 * m + middle) << shift;
      u32 value = m ? doubled >> job.reversible : 0;
      cell.v[j] = negative >> (j % 4 * 6 + j / 4) & 1 ? 0 - value : value;
    }
    store_cell(call, narrow, place, x, y, cell);
  }
}

FN void clear(Call call, bool narrow, u32 team, BlockTarget place) {
  u32 across = (place.width + 3) / 4, cells = across * ((place.height + 3) / 4);
  for (u32 i = call.id & (team - 1); i < cells; i += team) {
    store_cell(
        call, narrow, place, i % across * 4, i / across * 4, CellValues{});
  }
}

// An HT block with an ROI or more than 64 columns. One thread decodes it all.
FN void general_ht(Call call, Section section) {
  u32 lanes = call.launch->general_ht_lanes, lane = call.id % 32;
  u32 index = (call.id / 32 - section.first_group) * lanes + lane;
  if (lane >= lanes || index >= section.count) return;
  HtJob job = jobs_of<HtJob>(call, section)[index];
  HtBlock<u32> b;
  b.cleanup = (DEVICE const u8*)call.tables + job.coded;
  b.cleanup_bytes = job.sizes & 0xFFFF;
  b.refinement = b.cleanup + b.cleanup_bytes;
  b.refinement_bytes =
      (job.flags & HT_PASSES) > 1 ? refinement_bytes(call, job) : 0;
  b.width = job.place.width, b.height = job.place.height;
  b.planes = job.planes, b.low = job.low, b.roi = job.roi;
  b.passes = job.flags & HT_PASSES;
  b.causal = job.flags & HT_CAUSAL;
  b.reversible = job.flags & HT_REVERSIBLE;
  b.out = (DEVICE u32*)call.out + job.place.out;
  b.pitch = job.place.pitch;
  DEVICE const Vec4* table =
      call.tables + call.launch->constants + HT_TABLE_WORDS / 4;
  report(
      call, GENERAL_HT, index, !decode_ht_block(b, (DEVICE const u16*)table));
}

template <u32 KINDS, class C>
FN void fast_ht(
    Call call, u32 kind, Section section, SHARED MagSgnShared& shared) {
  if (kind == MAGSGN_SLIM) return magsgn<C, 8>(call, kind, section, shared);
  magsgn<C, 16>(call, kind, section, shared);
  if (is<KINDS>(kind, REFINED_HT)) refine_ht<C>(call, section);
}

template <int KINDS, int GROUP, class NARROW>
FN void coefficients(Call call, SHARED CoefficientsShared<GROUP>& shared) {
  u32 kind = kind_of<KINDS, BLOCK_KINDS>(call);
  Section section = call.launch->sections[kind];
  u32 shift = call.launch->team_shift, team = 1u << shift;
  u32 index = (call.id - 32 * section.first_group) >> shift;
  bool narrow = sizeof(NARROW) == 2 && call.launch->narrow;
  SHARED MagSgnShared& own = shared.groups[call.id % GROUP / 32];
  bool is_fast_ht = (KINDS >> MAGSGN_WIDE & 1) && kind <= REFINED_HT;
  if (is_fast_ht && narrow) {
    fast_ht<KINDS, NARROW>(call, kind, section, own);
  } else if (is_fast_ht) {
    fast_ht<KINDS, i32>(call, kind, section, own);
  } else if (is<KINDS>(kind, ASSEMBLE) && index < section.count) {
    assemble(call, narrow, team, jobs_of<ClassicJob>(call, section)[index]);
  } else if (is<KINDS>(kind, CLEAR) && index < section.count) {
    clear(call, narrow, team, jobs_of<BlockTarget>(call, section)[index]);
  } else if (is<KINDS>(kind, GENERAL_HT)) {
    general_ht(call, section);
  }
}

} // namespace j2k
