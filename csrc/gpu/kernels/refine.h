// The SigProp and MagRef passes of an HT block (T.814 7.4 and 7.5), which
// update the coefficients of its cleanup pass in place. A team of 16 lanes
// takes a block, stripe by stripe, and each lane takes the cell that it wrote
// in magsgn.h. See ROW in common.h for a cell's masks.
#pragma once

#include "gpu/kernels/common.h"
#include "portable/ht_block.h"

namespace j2k {

// What the two passes say of one cell: the samples that SigProp found to be
// significant, their signs, and the MagRef bits. The last two are in scan
// order.
struct Refinement {
  u32 found, signs, bits;
};

// The streams are serial, so every lane of a team reads all of both.
struct RefinementReader {
  HtReader<SIGPROP> sigprop;
  HtReader<MAGREF> magref;
  u32 left; // the previous cell's last column, with its border

  // `tall` is the cell's significance with the rows above and below, and
  // `right` the next cell's. `both` says that the block has MagRef too.
  FN Refinement read(u32 tall, u32 right, u32 inside, bool both) THREAD {
    u64 patch = left | u64(tall) << 6 | u64(right & 63) << 30;
    u64 three = patch | patch >> 1 | patch >> 2;
    u32 own = tall >> 1 & inside, open = inside & ~own, found = 0;
    u32 todo = u32(three | three >> 6 | three >> 12) & open;
    while (todo) {
      u32 b = lowest(todo);
      todo ^= b;
      if (sigprop.take(1)) found |= b, todo |= b * LATER_NEIGHBOURS & open;
    }
    left = (tall | found << 1) >> 18;
    u32 signs = sigprop.take(popcount32(found));
    return Refinement{found, signs, magref.take(both ? popcount32(own) : 0)};
  }
};

// The samples of a block in the cell at (x, y).
FN u32 inside_mask(BlockTarget place, u32 x, u32 y) {
  if (x >= place.width || y >= place.height) return 0;
  u32 rows = 15u >> (4 - min(place.height - y, 4u));
  return rows * ROW & 0xFFFFFFu >> 6 * (4 - min(place.width - x, 4u));
}

template <class C>
FN u32 significance(DEVICE const C* cell, u32 pitch, u32 inside) {
  u32 mask = 0;
  UNROLL for (u32 i = 0; i < 16; ++i) {
    u32 b = 1u << (i / 4 * 6 + i % 4);
    if ((inside & b) && cell[i % 4 * pitch + i / 4]) mask |= b;
  }
  return mask;
}

// `changed` are the samples that were found or have a MagRef bit.
template <class C>
FN void update(DEVICE C* cell, HtJob job, Refinement r, u32 changed) {
  u32 halve = job.flags / HT_REVERSIBLE, unit = 1u << (job.low - 1);
  for (; changed; changed &= changed - 1) {
    u32 b = lowest(changed), bit = 31 - clz32(b);
    DEVICE C* sample = cell + (bit % 6 * job.place.pitch + bit / 6);
    u32 old = u32(i32(*sample)), doubled = 3 * unit;
    bool negative = i32(old) < 0;
    if (r.found & b) {
      negative = r.signs & 1, r.signs >>= 1;
    } else { // It moves to the middle of the upper or lower half of its range.
      doubled = ((negative ? 0 - old : old) << halve) +
                (r.bits & 1 ? unit : 0 - unit);
      r.bits >>= 1;
    }
    *sample = C(negative ? 0 - (doubled >> halve) : doubled >> halve);
  }
}

// An HT job with refinement passes has their length in the Vec4 before it.
FN u32 refinement_bytes(Call call, HtJob job) {
  return call.tables[job.coded / 16 - 1].x;
}

template <class C>
FN void refine_ht(Call call, Section section) {
  u32 lane = call.id % 32, member = lane % 16, team = lane - member;
  u32 index = (call.id - 32 * section.first_group) / 16;
  HtJob job = jobs_of<HtJob>(call, section)[min(index, section.count - 1)];
  if (index >= section.count) job.place.height = 0;
  BlockTarget place = job.place;
  bool both = (job.flags & HT_PASSES) == 3, causal = job.flags & HT_CAUSAL;
  DEVICE const u8* bytes =
      (DEVICE const u8*)call.tables + (job.coded + (job.sizes & 0xFFFF));
  RefinementReader reader;
  reader.sigprop.start(bytes, refinement_bytes(call, job));
  reader.magref.start(bytes, refinement_bytes(call, job));
  u32 x = 4 * member, above = 0, at = place.out + x;
  DEVICE C* out = (DEVICE C*)call.out;
  u32 own = significance(out + at, place.pitch, inside_mask(place, x, 0));

  for (u32 y = 0; lane_any(y < place.height); y += 4) {
    u32 next = at + 4 * place.pitch;
    u32 below =
        significance(out + next, place.pitch, inside_mask(place, x, y + 4));
    u32 tall =
        (above >> 3 & ROW) | own << 1 | (causal ? 0 : (below & ROW) << 5);
    u32 cell = lane_read(tall, team);
    Refinement mine{0, 0, 0};
    reader.left = 0;
    for (u32 i = 0; lane_any(4 * i < place.width); ++i) {
      u32 right = lane_read(tall, team + (i + 1) % 16);
      Refinement r = reader.read(
          cell, i < 15 ? right : 0, inside_mask(place, 4 * i, y), both);
      if (i == member) mine = r;
      cell = right;
    }
    update(out + at, job, mine, mine.found | (both ? own : 0));
    above = own | mine.found, own = below, at = next;
  }
}

} // namespace j2k
