// The parallel half of the HT cleanup pass (T.814 7.3.7 and 7.3.8): from the
// records of ht.h and the MagSgn stream to coefficients. A team of 8 or 16
// lanes takes a block, row by row, and each lane takes two quads. It works out
// how many bits they have, and a running sum over the team says where those
// start.
#pragma once

#include "gpu/kernels/common.h"

namespace j2k {

// A block's unstuffed bits are in a ring of 256 words. Two more repeat the
// first two, so that reading three never wraps.
enum : u32 { MAGSGN_RING = 256 + 2 };

// For one SIMD group, of up to four teams.
struct MagSgnShared {
  Vec4 records[128]; // of 16 rows of quads
  u32 rings[4 * MAGSGN_RING];
};

// The sum of v over this member of a team and all before it.
template <u32 TEAM>
FN u32 running_sum(u32 v, u32 member) {
  UNROLL for (u32 d = 1; d < TEAM; d *= 2) {
    u32 t = lane_up(v, d);
    if (member >= d) v += t;
  }
  return v;
}

// The top bit of each byte that is FF. The next byte has a stuffed bit there.
FN u32 ff_flags(u32 x) {
  return ((x & 0x7F7F7F7F) + 0x01010101) & x & 0x80808080;
}

// In each step, every lane of a team unstuffs 8 bytes into the ring.
template <u32 TEAM>
struct MagSgnReader {
  Pack<u32, 2> next;         // loaded a step ahead
  u32 at, end;               // in bytes
  u32 filled, pos;           // bits written and read
  u32 last_flags, last_bits; // of the team's last lane, in the previous step

  FN void load(DEVICE const u8* bytes) THREAD {
    if (at < end) next = *(DEVICE const Pack<u32, 2>*)(bytes + at);
  }

  FN void start(DEVICE const u8* bytes, HtJob job, u32 member) THREAD {
    at = job.coded + 8 * member;
    end = job.coded + (job.sizes & 0xFFFF) - (job.sizes >> 16);
    next.v[0] = next.v[1] = filled = pos = last_flags = last_bits = 0;
    load(bytes);
  }

  // A team whose ring is full takes part in the shuffles and changes nothing.
  FN void step(DEVICE const u8* bytes, SHARED u32* ring, u32 lane) THREAD {
    u32 member = lane % TEAM, before = lane - member + (lane - 1) % TEAM;
    bool room = filled + 64 * TEAM + 32 <= pos + 32 * 256;
    u32 lo = next.v[0], hi = next.v[1], n = 64;
    i32 rest = i32(end - at);
    if (rest < 8) {
      lo |= ~low_bytes(rest);
      hi |= ~low_bytes(rest - 4);
    }
    u32 flags = lane_read(ff_flags(hi), before);
    u32 drop_hi = funnel_up(ff_flags(lo), ff_flags(hi), 8);
    u32 drop_lo = funnel_up(member ? flags : last_flags, ff_flags(lo), 8);
    if (rest < 8) { // past the end all bits are ones, so none need be dropped
      drop_lo &= low_bytes(rest);
      drop_hi &= low_bytes(rest - 4);
    }
    if (room) {
      at += 8 * TEAM;
      load(bytes);
    }
    for (; drop_hi; drop_hi = (drop_hi & (drop_hi - 1)) >> 1, --n) {
      u32 keep = ~drop_hi & (drop_hi - 1);
      hi = (hi & keep) | (hi >> 1 & ~keep);
    }
    for (; drop_lo; drop_lo = (drop_lo & (drop_lo - 1)) >> 1, --n) {
      u32 keep = ~drop_lo & (drop_lo - 1);
      lo = (lo & keep) | (funnel_down(lo, hi, 1) & ~keep);
      hi >>= 1;
    }
    // A lane writes the one or two words that end among its bits, so no two
    // lanes write the same word.
    u32 sum = running_sum<TEAM>(n, member);
    u32 total = lane_read(sum, lane | (TEAM - 1)), p = filled + sum - n;
    u32 bits = lane_read(funnel_up(lo, hi, 64 - n), before);
    if (room) {
      ring[p / 32 % 256] = funnel_up(member ? bits : last_bits, lo, p);
      if (p % 32 + n >= 64) ring[(p / 32 + 1) % 256] = funnel_up(lo, hi, p);
      filled += total, last_flags = flags, last_bits = bits;
    }
  }

  FN void fill(
      DEVICE const u8* bytes, SHARED u32* ring, u32 lane, u32 until) THREAD {
    if (!lane_any((filled & ~31u) < until)) return;
    do {
      lane_barrier();
      step(bytes, ring, lane);
    } while (lane_any((filled & ~31u) < until));
    lane_barrier();
    if (lane % TEAM < 2) ring[256 + lane % TEAM] = ring[lane % TEAM];
    lane_barrier();
  }
};

// One row of a quad: its left sample in the low half of each word, its right
// sample in the high half.
struct QuadRow {
  u32 significant, known, ones; // rho, e_k, e_1

  FN void set(u32 state) THREAD {
    known = state >> 4 & 0x10001;
    ones = state & known;
    significant = (state & 0x10001) | known;
  }
  // How many bits each sample has in the stream, given the quad's bound U.
  FN u32 sizes(u32 bound) const THREAD { return significant * bound - known; }
  // Each sample's value v, which is 2 * (magnitude - 1) + sign. Each half of
  // `bits` starts with its sample's bits, and `top` is 2^(U - 1).
  FN u32 values(u32 bits, u32 top) const THREAD {
    return (bits & ((2 * significant - known) * top - significant)) +
           ones * top;
  }
};

// The signed coefficient of a value v, at the middle of its range. This is for
// one sample (UNIT 1), or for two of 16 bits side by side (UNIT 0x10001).
template <u32 UNIT>
FN u32 coefficient(u32 v, u32 significant, u32 scale) {
  u32 sign = v & UNIT;
  u32 m = ((v - sign) >> 1) * scale + significant * (scale + scale / 2);
  return (m ^ sign * (UNIT == 1 ? ~0u : 0xFFFF)) + sign;
}

// A lane's two quads of a row. C is i32, or i16 for up to 14 planes.
template <class C>
struct QuadPair {
  QuadRow upper[2], lower[2];
  u32 bound[2], size[2];
  u32 above[4]; // v of the sample row above
  Pack<u32, sizeof(C)> top_row, bottom_row;

  // Finds the exponent bound U of quad q, and its size in bits (T.814 7.3.7).
  // `outer` is the value above it that another lane holds. Returns false if U
  // is over the limit, which means that the block is corrupt.
  FN bool measure(u32 q, u32 record, u32 outer, u32 limit) THREAD {
    u32 state = (record & 255) * 0x4001;
    upper[q].set(state);
    lower[q].set(state >> 1);
    // The largest of four exponents is the length of their values' OR.
    u32 around = above[1] | above[2] | above[3 * q] | outer;
    u32 count = (upper[q].significant + lower[q].significant) * 0x10001;
    u32 u = (record >> 8 & 255) + 31 - clz32(count >= 0x20000 ? around | 2 : 2);
    bound[q] = min(u, limit);
    size[q] =
        (upper[q].sizes(bound[q]) + lower[q].sizes(bound[q])) * 0x10001 >> 16;
    return u <= limit;
  }

  // Reads quad q from bit p of the ring.
  FN void read(u32 q, SHARED const u32* ring, u32 p, u32 scale) THREAD {
    u32 top = shl(1, bound[q] - 1);
    u32 mu = upper[q].sizes(bound[q]), ml = lower[q].sizes(bound[q]);
    if (sizeof(C) == 2) { // U <= 15, so a word holds a column of the quad
      SHARED const u32* w = ring + p / 32 % 256;
      u32 x0 = funnel_down(w[0], w[1], p);
      u32 x1 = funnel_down(x0, funnel_down(w[1], w[2], p), mu + ml);
      u32 vu = upper[q].values(low_halves(x0, x1), top);
      u32 vl = lower[q].values(low_halves(shr(x0, mu), shr(x1, mu >> 16)), top);
      above[2 * q] = vl & 0xFFFF, above[2 * q + 1] = vl >> 16;
      top_row.v[q] = coefficient<0x10001>(vu, upper[q].significant, scale);
      bottom_row.v[q] = coefficient<0x10001>(vl, lower[q].significant, scale);
      return;
    }
    UNROLL for (u32 j = 0; j < 4; ++j) {
      QuadRow r = j & 1 ? lower[q] : upper[q];
      u32 x = 2 * q + j / 2, side = j / 2 * 16,
          m = (j & 1 ? ml : mu) >> side & 31;
      SHARED const u32* w = ring + p / 32 % 256;
      u32 v = (funnel_down(w[0], w[1], p) & ~shl(~0u, m)) +
              (r.ones >> side & 1) * top;
      u32 value = coefficient<1>(v, r.significant >> side & 1, scale);
      if (j & 1) {
        bottom_row.v[x % sizeof(C)] = value, above[x] = v;
      } else {
        top_row.v[x % sizeof(C)] = value;
      }
      p += m;
    }
  }
};

// Writes a block's status byte.
FN void report(Call call, u32 kind, u32 block, bool corrupt) {
  if (!corrupt && STATUS_IS_CLEARED) return;
  call.status[call.launch->first_status[kind] + block] = corrupt;
}

// TEAM is a quarter of the widest block.
template <class C, u32 TEAM>
FN void magsgn(
    Call call, u32 kind, Section section, SHARED MagSgnShared& shared) {
  static_assert(TEAM * (8 * 31 + 64) + 64 <= 32 * 256, "a row and a step fit");
  u32 lane = call.id % 32, member = lane % TEAM;
  u32 index = (call.id - 32 * section.first_group) / TEAM;
  SHARED Vec4* window = shared.records + lane / TEAM * 4 * TEAM;
  SHARED u32* ring = shared.rings + lane / TEAM * MAGSGN_RING;
  DEVICE const u8* bytes = (DEVICE const u8*)call.tables;
  HtJob job = jobs_of<HtJob>(call, section)[min(index, section.count - 1)];
  DEVICE const Vec4* all_records =
      (DEVICE const Vec4*)call.second + job.records;
  u32 scale = shl(job.flags & HT_REVERSIBLE ? 1 : 2, job.low);
  u32 limit = job.planes - job.low + 1u;
  u32 row_vec4s = (job.place.width + 15) / 16;
  u32 height = (job.place.height + 1) / 2;
  u32 rows = index < section.count && 4 * member < job.place.width ? height : 0;
  MagSgnReader<TEAM> reader;
  reader.start(bytes, job, member);
  QuadPair<C> pair = {};
  bool valid = job.sizes;

  for (u32 y = 0; lane_any(y < rows); ++y) {
    if (y % 16 == 0) {
      u32 end = job.sizes ? min(y + 16, height) * row_vec4s : 0;
      Array<Vec4, 4> loaded = {};
      UNROLL for (u32 i = 0; i < 4; ++i) {
        u32 at = y * row_vec4s + i * TEAM + member;
        if (at < end) loaded.v[i] = all_records[at];
      }
      lane_barrier();
      UNROLL for (u32 i = 0; i < 4; ++i) window[i * TEAM + member] =
          loaded.v[i];
      lane_barrier();
    }
    u32 at = y % 16 * 4 * row_vec4s + member;
    u32 records = y < rows ? ((SHARED u32*)window)[at] : 0;
    if (lane_any(records)) {
      u32 west = lane_up(pair.above[3], 1), east = lane_down(pair.above[0], 1);
      valid &= pair.measure(0, records, member ? west : 0, limit);
      valid &=
          pair.measure(1, records >> 16, member < TEAM - 1 ? east : 0, limit);
      u32 sum = running_sum<TEAM>(pair.size[0] + pair.size[1], member);
      u32 second = reader.pos + sum - pair.size[1];
      u32 until = reader.pos + lane_read(sum, lane | (TEAM - 1));
      reader.fill(bytes, ring, lane, until);
      reader.pos = until;
      pair.read(0, ring, second - pair.size[0], scale);
      pair.read(1, ring, second, scale);
      // A damaged block of odd width may claim a sample beyond its edge.
      if (4 * member + 1 >= job.place.width) pair.above[1] = 0;
      if (4 * member + 3 >= job.place.width) pair.above[3] = 0;
    } else {
      pair = QuadPair<C>{};
    }
    if (y < rows) {
      store_four<C>(call.out, job.place, 4 * member, 2 * y, pair.top_row);
      if (2 * y + 1 < job.place.height) {
        store_four<C>(
            call.out, job.place, 4 * member, 2 * y + 1, pair.bottom_row);
      }
    }
  }
  u32 faults = running_sum<TEAM>(valid ? 0 : 1, member);
  if (member == TEAM - 1 && index < section.count) {
    report(call, kind, index, faults);
  }
}

} // namespace j2k
