// The MQ decoder of one lane (T.800 annex C): its input, its contexts and one
// decision.
#pragma once

#include "gpu/kernels/cells.h"
#include "portable/classic_contexts.h"
#include "portable/mq_states.h"

namespace j2k {

enum : u32 {
  LANES = 32,
  WINDOW = 4, // how many Vec4s of the stream are kept on chip
  // The window is reloaded when the reader gets to this bit of it, since one
  // turn of a pass's loop looks at up to 64 bits.
  LIMIT = WINDOW * 128 - 64,
};

// A lane with nothing to decode decides with this context, in place of a
// branch. Its Qe is 0, so it yields 0 and changes nothing. It takes the slot of
// the first refinement context, since those three are kept in registers.
enum : u32 { IDLE = MAGNITUDE };

// With Qe = 1/2 in a state that never changes, a decision is just the next bit.
// So bypassed passes (T.800 D.6) need no loops of their own: every context is
// put in this state, which follows the standard's 47.
enum : u32 { RAW_STATE = 47 };

// What a context becomes after the more or the less probable symbol.
struct alignas(8) Successors {
  u32 after_mps, after_lps;
};
using LaneWords = u32[LANES];
using LaneCells = Vec4[LANES];

// A SIMD group's threadgroup memory, 21 KB. The lane is the last index, so that
// lanes never share a memory bank.
struct ClassicShared {
  LaneCells cells[19]; // 16, two that end them, and one that is read ahead
  LaneWords window[4 * WINDOW];
  LaneWords contexts[2 * CONTEXTS + 3]; // then what enter_raw() sets aside
  Successors next[128];                 // by MPS and state
  u8 zero[4 * 512]; // contexts, by the band's orientation and zero_index()
  u8 sign[512];     // contexts, by sign_index()
  u8 flip[2 * 512]; // the bit to XOR with a sign; then zeros, for raw signs
};

FN u32 mq_state(u32 state) {
  return state < RAW_STATE ? MQ_STATES[state]
                           : 0x40000000 | RAW_STATE << 8 | RAW_STATE << 1;
}
// A context is one word, which has its state's Qe in the low half.
FN u32 context(u32 state, u32 mps) {
  return mps << 31 | state << 25 | mq_state(state) >> 16;
}
FN u32 word(Vec4 v, u32 i) {
  return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w;
}

// These multiply the masks of around() so as to gather their scattered bits in
// an index of 9 bits. Here the left column is bits 0-2, the right column 3-5,
// the sample above 6 and the one below 8.
FN u32 zero_index(u32 sig) {
  return (sig & 0x7147) * (513u << 14) >> 23;
}
// Here each neighbour is a pair of bits, significant and negative: the left one
// from bit 0, the right from 2, the one above from 5 and the one below from 7.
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

// Writes a segment as a plain binary fraction, so that decide() never meets a
// stuffed bit: a 0, the bits by the rule of cpu/unstuff.h, then ones.
// Returns the index of a Vec4 that is all ones.
FN u32 unstuff(DEVICE const Vec4* in, u32 bytes, bool raw, DEVICE u32* out) {
  // `sum` is the unfinished word out[n], and `have` counts the bits in it.
  u32 vec4s = bytes / 16 + 1, n = 0, sum = 0, have = 1, last = 0, ended = 0;
  u32 stuffed_mask = raw ? 127 : 255;
  Vec4 next = in[0];
  for (u32 i = 0; i < vec4s + 2; i++) {
    Vec4 coded = next;
    next = Vec4{~0u, ~0u, ~0u, ~0u};
    if (i + 1 < vec4s) next = in[i + 1];
    UNROLL for (u32 j = 0; j < 16; j += 2) {
      u32 value = 0;
      UNROLL for (u32 k = j; k < j + 2; k++) {
        u32 byte = (word(coded, k / 4) >> k % 4 * 8 & 255) | ended;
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
      if (sum < part) { // the carry goes on into words already written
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

// What one lane needs to decode its block.
struct Lane {
  // The registers A and C, at the top of each word. The rest of c is already
  // filled from the stream.
  u32 a, c;
  u32 bits, position;     // the 32 bits after c; where in the window they start
  u32 start, last;        // in Vec4s: the window's start, and the stream's end
  u32 alone, beside, old; // the three refinement contexts (T.800 Table D.4)
  DEVICE const Vec4* stream;
  SHARED const ClassicShared* chip;
  SHARED const u8* zero; // this band's table
  SHARED const u8* flip;
  // These are offset by the lane: index them as x[i][0].
  SHARED LaneCells* cells;
  SHARED LaneWords* window;
  SHARED LaneWords* contexts;
};

FN void set_contexts(THREAD Lane& l, u32 cx) {
  ROLLED for (u32 i = 0; i < CONTEXTS; i++) l.contexts[i][0] = cx;
  l.contexts[IDLE][0] = 0;
  l.alone = l.beside = l.old = cx;
}

// T.800 Table D.7.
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
    THREAD Lane& l, DEVICE const Vec4* in, u32 bytes, bool raw,
    DEVICE Vec4* scratch) {
  l.last = unstuff(in, bytes, raw, (DEVICE u32*)scratch);
  l.stream = scratch;
  l.a = 0x80000000;
  l.c = scratch->x & 0x7FFFFFFF;
  l.position = 32;
  l.start = 0;
}

// Moves the window up to the reader. Loading and storing are apart so that a
// caller can do other work while the load is under way.
using Window = Array<Vec4, WINDOW>;
FN Window load_window(THREAD Lane& l) {
  l.start += l.position >> 7;
  l.position &= 127;
  Window w;
  UNROLL for (u32 i = 0; i < WINDOW; i++) {
    w.v[i] = l.stream[min(l.start + i, l.last)];
  }
  return w;
}
FN void store_window(THREAD Lane& l, Window w) {
  UNROLL for (u32 i = 0; i < 4 * WINDOW; i++) {
    l.window[i][0] = word(w.v[i / 4], i % 4);
  }
}

// Refills l.bits, which is enough for two decisions.
FN void peek(THREAD Lane& l) {
  SHARED LaneWords* w = l.window + (l.position >> 5);
  l.bits = funnel_up(w[1][0], w[0][0], l.position);
}

struct Decision {
  bool bit, moved; // if it has moved, the context is to become `next`
  u32 next;
};

// DECODE (T.800 C.3.2). It has no branch, renormalises with one shift, and
// fetches both of the context's successors before it knows which is wanted.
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
// The same, for a context that was loaded from `home` and is updated there.
FN bool decide(THREAD Lane& l, u32 cx, SHARED u32* home) {
  Decision d = decide(l, cx);
  if (d.moved) *home = d.next;
  return d.bit;
}

} // namespace j2k
