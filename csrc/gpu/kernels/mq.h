// The MQ decoder of one lane: its input, its contexts and one decision.
#pragma once

#include "gpu/kernels/common.h"
#include "portable/classic_contexts.h"
#include "portable/mq_states.h"

namespace j2k {

enum : u32 {
  LANES = 32,
  WINDOW = 4,                // Quads of the stream that are kept on chip
  LIMIT = WINDOW * 128 - 64, // a turn of a loop looks at 64 bits
};

// The contexts for magnitudes stay in registers, so this takes one's place.
// Deciding with it (Qe = 0) yields 0 and changes nothing.
enum : u32 { IDLE = MAGNITUDE };

// With Qe = 1/2 in a state that never changes, a decision is just the next bit.
// So bypassed passes need no loops of their own, only contexts like this.
enum : u32 { RAW_STATE = 47 };

struct alignas(8) Successors {
  u32 after_mps, after_lps;
};
using LaneWords = u32[LANES];
using LaneQuads = Quad[LANES];

// 21 KB. The lane is the last index, so lanes never share a bank.
struct ClassicShared {
  LaneQuads cells[19];
  LaneWords window[4 * WINDOW];
  LaneWords contexts[2 * CONTEXTS + 3];       // and those set aside
  Successors next[128];                       // by MPS and state
  u8 zero[4 * 512], sign[512], flip[2 * 512]; // raw signs are never flipped
};

FN u32 mq_state(u32 state) {
  return state < RAW_STATE ? MQ_STATES[state]
                           : 0x40000000 | RAW_STATE << 8 | RAW_STATE << 1;
}
FN u32 context(u32 state, u32 mps) {
  return mps << 31 | state << 25 | mq_state(state) >> 16;
}
FN u32 word(Quad q, u32 i) {
  return i == 0 ? q.a : i == 1 ? q.b : i == 2 ? q.c : q.d;
}

// Table indices from a sample's neighbourhood, whose three columns are bits
// 0-2, 6-8 and 12-14.
FN u32 zero_index(u32 sig) {
  return (sig & 0x7147) * (513u << 14) >> 23;
}
FN u32 sign_index(u32 sig, u32 neg) {
  return ((sig & 0x2142) + 2 * (neg & 0x2142)) * (1025u << 12) >> 23;
}
FN int signum(u32 pair) {
  return int(pair & 1) - int(pair & 2);
}

FN void fill_tables(SHARED ClassicShared& chip, u32 lane) {
  for (u32 i = lane; i < 128; i += LANES) {
    u32 s = mq_state(i & 63), mps = i >> 6;
    chip.next[i] = Successors{
        context(s >> 8 & 63, mps), context(s >> 1 & 63, mps ^ (s & 1))};
  }
  for (u32 i = lane; i < 512; i += LANES) {
    u32 h = (i >> 1 & 1) + (i >> 4 & 1), v = (i >> 6 & 1) + (i >> 8 & 1);
    u32 d = (i & 1) + (i >> 2 & 1) + (i >> 3 & 1) + (i >> 5 & 1);
    UNROLL for (u32 band = 0; band < 4; band++) {
      chip.zero[512 * band + i] = u8(zero_context(band, h, v, d));
    }
    SignContext sign = sign_context(
        signum(i) + signum(i >> 2), signum(i >> 5) + signum(i >> 7));
    chip.sign[i] = sign.context;
    chip.flip[i] = sign.flip;
    chip.flip[512 + i] = 0;
  }
}

// Writes a segment as a plain binary fraction: a 0, the bits by the rule of
// cpu/unstuff.h, then ones. Returns the index of a Quad that is all ones.
FN u32 unstuff(DEVICE const Quad* in, u32 bytes, bool raw, DEVICE u32* out) {
  u32 quads = bytes / 16 + 1, n = 0, sum = 0, have = 1, last = 0, ended = 0;
  u32 stuffed_mask = raw ? 127 : 255;
  Quad next = in[0];
  for (u32 i = 0; i < quads + 2; i++) {
    Quad q = next;
    next = Quad{~0u, ~0u, ~0u, ~0u};
    if (i + 1 < quads) next = in[i + 1];
    UNROLL for (u32 j = 0; j < 16; j += 2) {
      u32 value = 0;
      UNROLL for (u32 k = j; k < j + 2; k++) {
        u32 byte = (word(q, k / 4) >> k % 4 * 8 & 255) | ended;
        bool stuffed = last == 255 && byte < 0x90;
        ended = last == 255 && !stuffed ? 255 : 0;
        last = byte | ended;
        // The top bit of a 7-bit byte is a carry.
        value = stuffed ? (value << 7) + (byte & stuffed_mask)
                        : (value << 8) + last;
        have += stuffed ? 7 : 8;
      }
      u32 part = have > 32 ? value >> (have - 32) : value << (32 - have);
      sum += part;
      if (sum < part) {
        for (u32 k = n; k > 0 && ++out[k - 1] == 0;) k--;
      }
      if (have > 32) {
        out[n++] = sum;
        have -= 32;
        sum = value << (32 - have);
      }
    }
  }
  return n / 4 - 1;
}

struct Lane {
  // The MQ registers, at the top of the word. The rest of c is the stream.
  u32 a, c;
  u32 bits, position;     // the 32 bits after c; where in the window they start
  u32 quad, last_quad;    // where in the stream the window starts
  u32 alone, beside, old; // the three refinement contexts
  DEVICE const Quad* stream;
  SHARED const ClassicShared* chip;
  SHARED const u8* zero; // this band's table
  SHARED const u8* flip;
  // These are offset by the lane: index them as x[i][0].
  SHARED LaneQuads* cells;
  SHARED LaneWords* window;
  SHARED LaneWords* contexts;
};

FN void set_contexts(THREAD Lane& l, u32 cx) {
  ROLLED for (u32 i = 0; i < CONTEXTS; i++) l.contexts[i][0] = cx;
  l.contexts[IDLE][0] = 0;
  l.alone = l.beside = l.old = cx;
}

FN void reset_contexts(THREAD Lane& l) {
  set_contexts(l, context(0, 0));
  l.contexts[0][0] = context(initial_state(0), 0);
  l.contexts[RUN][0] = context(initial_state(RUN), 0);
  l.contexts[UNIFORM][0] = context(initial_state(UNIFORM), 0);
}

// A bypassed pass leaves the contexts as it found them.
FN void enter_raw(THREAD Lane& l) {
  SHARED LaneWords* saved = l.contexts + CONTEXTS;
  saved[0][0] = l.alone, saved[1][0] = l.beside, saved[2][0] = l.old;
  ROLLED for (u32 i = 0; i < CONTEXTS; i++) saved[3 + i][0] = l.contexts[i][0];
  set_contexts(l, context(RAW_STATE, 1));
  l.flip += 512;
}
FN void leave_raw(THREAD Lane& l) {
  SHARED LaneWords* saved = l.contexts + CONTEXTS;
  l.alone = saved[0][0], l.beside = saved[1][0], l.old = saved[2][0];
  ROLLED for (u32 i = 0; i < CONTEXTS; i++) l.contexts[i][0] = saved[3 + i][0];
  l.flip -= 512;
}

FN void start_segment(
    THREAD Lane& l, DEVICE const Quad* in, u32 bytes, bool raw,
    DEVICE Quad* scratch) {
  l.last_quad = unstuff(in, bytes, raw, (DEVICE u32*)scratch);
  l.stream = scratch;
  l.a = 0x80000000;
  l.c = scratch->a & 0x7FFFFFFF;
  l.position = 32;
  l.quad = 0;
}

using Window = Array<Quad, WINDOW>;
FN Window load_window(THREAD Lane& l) {
  l.quad += l.position >> 7;
  l.position &= 127;
  Window w;
  UNROLL for (u32 i = 0; i < WINDOW; i++) {
    w.v[i] = l.stream[min(l.quad + i, l.last_quad)];
  }
  return w;
}
FN void store_window(THREAD Lane& l, Window w) {
  UNROLL for (u32 i = 0; i < 4 * WINDOW; i++) {
    l.window[i][0] = word(w.v[i / 4], i % 4);
  }
}

// Enough input for two decisions.
FN void peek(THREAD Lane& l) {
  SHARED LaneWords* w = l.window + (l.position >> 5);
  l.bits = funnel_up(w[1][0], w[0][0], l.position);
}

struct Decision {
  bool bit, moved;
  u32 next;
};

// It has no branch, and both successors are fetched while it is made.
FN Decision decide(THREAD Lane& l, u32 cx) {
  SHARED const u8* table = (SHARED const u8*)l.chip->next;
  Successors next = *(SHARED const Successors*)(table + (cx >> 22));
  u32 qe = cx << 16, rest = l.a - qe;
  bool low = l.c < qe, lps = low != (rest < qe);
  u32 a = low ? qe : rest, n = clz32(a);
  l.a = a << n;
  l.c = funnel_up(l.bits, min(l.c, l.c - qe), n);
  l.bits <<= n;
  l.position += n;
  bool mps = cx >= 0x70000000; // not cx >> 31, which compiles worse
  return Decision{
      lps != mps, int(a) >= 0, lps ? next.after_lps : next.after_mps};
}
FN bool decide(THREAD Lane& l, u32 cx, SHARED u32* home) {
  Decision d = decide(l, cx);
  if (d.moved) *home = d.next;
  return d.bit;
}

} // namespace j2k
