// The HT kernel: the serial half of the cleanup pass (T.814 7.3), which is its
// MEL and VLC streams. A thread takes a block of up to 64 columns, and magsgn.h
// does the other half.
//
// A quad is 2 by 2 samples. For each, this writes a record of 16 bits:
//   (rho & ~e_k | e_1) | e_k << 4 | u << 8
// These are the standard's names. With a bit for each sample, rho says which
// are significant, e_k which have a known top bit, and e_1 what that bit is.
// The residual u gives the quad's number of magnitude bits. Each row of records
// is padded to whole Vec4s.
//
// The loop over quads has no branch and no load from device memory, because the
// streams are unstuffed and decoded ahead, once for each row of quads. The
// entries of its tables are described in gpu/ht_tables.cpp.
#pragma once

#include "gpu/kernels/common.h"

namespace j2k {

using Words = Pack<u32, 4>;

// A SIMD group's unstuffed VLC bits are in a ring of 32 words for each lane, by
// [word][lane]. Word 32 repeats word 0, so that reading two never wraps.
enum : u32 { VLC_RING = 33 * 32 };

template <int GROUP>
struct HtShared {
  Words tables[HT_TABLE_WORDS / 4];
  u32 rings[GROUP / 32 * VLC_RING];
};

// The MEL decoder (T.814 7.3.3). It decodes the symbols of a row of quads
// before the row starts.
struct Mel {
  u32 at, end, word0, word1; // the next byte, and the two words around it
  u32 bits, fill;            // unstuffed bits, from the top down, and how many
  u32 width;                 // of the next byte: 7 bits after an FF, else 8
  u32 state;                 // the standard's k, times 64
  u32 symbols, spill, count; // up to 63 decoded symbols, in spill:symbols
  u32 probe; // the bit of `symbols` to take next; 0 after all 32

  FN void load(DEVICE const u8* bytes) THREAD {
    DEVICE const u32* p = (DEVICE const u32*)bytes + min(at, end) / 4;
    word0 = p[0];
    word1 = p[1];
  }

  FN void start(DEVICE const u8* bytes, u32 from, u32 to) THREAD {
    at = from, end = to, width = 8, probe = 1;
    bits = fill = state = symbols = spill = count = 0;
    load(bytes);
  }

  // Decodes until `want` symbols are ready. Call load() afterwards, if `at` has
  // moved. The same holds for Vlc::top_up.
  FN void top_up(
      DEVICE const u8* bytes, SHARED const u32* table, u32 want) THREAD {
    u32 used = probe ? 31 - clz32(probe) : 32;
    symbols = probe ? funnel_down(symbols, spill, used) : spill;
    spill = probe ? shr(spill, used) : 0;
    count -= used;
    probe = 1;
    while (count < want) { // every look-up adds a symbol
      u32 word = funnel_down(word0, word1, 8 * at), stop = at + 4;
      i32 rest = i32(end - at);
      if (rest < 6) { // Scup, and all after it, reads as ones (T.814 7.1.3).
        word |= ~low_bytes(rest - 1) | (0x0F0F0F0F & ~low_bytes(rest - 2));
      }
      do {
        if (fill < 6) {
          bits |= word << (32 - width) >> fill;
          fill += width;
          width = (word & 255) == 255 ? 7 : 8;
          word >>= 8;
          ++at;
        }
        u32 e = table[MEL_TABLE + state + (bits >> 26)], run = e & 0xFFFF0000;
        bits <<= e & 7;
        fill -= e & 7;
        state = e & 0x3C0;
        count += e >> 10 & 63;
        spill = count < 32 ? 0 : funnel_up(run, 0, count);
        symbols |= count < 32 ? funnel_up(run, 0, count) : shl(run, count);
      } while (count < want && (at != stop || fill >= 6));
      if (count < want) load(bytes);
    }
  }

  // Takes a symbol if `need`, and returns it. Otherwise it returns true.
  FN bool take(bool need) THREAD {
    u32 bit = need ? probe : 0;
    probe += bit;
    return !(bit & ~symbols);
  }
};

// The VLC stream is read backwards, from the end of the segment (T.814 7.1.4).
struct Vlc {
  Mel mel;
  Words chunk0, chunk1; // the next 32 bytes, loaded a quad row ahead
  i32 at, low;          // the address of chunk0; the first byte of the segment
  u32 prev, word;       // the last raw word; the ring's unfinished word
  u32 filled, pos;      // bits written and read
  u32 columns;          // quads in a row
  // Bit q of above32:above is set if column 2q - 1 or 2q of the row of samples
  // above is significant.
  u32 above, above32;
  // A damaged block of odd width may claim a sample beyond its edge. These mask
  // that out of the two above.
  u32 inside, inside32;

  FN void load(DEVICE const u8* bytes) THREAD {
    chunk0 = *(DEVICE const Words*)(bytes + u32(max(at, low & ~15)));
    chunk1 = *(DEVICE const Words*)(bytes + u32(max(at - 16, low & ~15)));
  }

  FN void start(DEVICE const u8* bytes, HtJob job) THREAD {
    u32 end = job.coded + (job.sizes & 0xFFFF);
    low = i32(end - (job.sizes >> 16));
    mel.start(bytes, u32(low), end);
    at = i32((end - 2) & ~15u);
    load(bytes);
    // The chunk may hold bytes from beyond the stream's start. They become
    // 0x90, which is never stuffed and is over 0x8F, as the byte before the
    // first must be. `pos` starts after them.
    i32 top = i32((end - 2) & 15);
    UNROLL for (i32 i = 0; i < 4; ++i) {
      u32 keep = low_bytes(top + 1 - 4 * i);
      u32 nibble = 0x0F0F0F0F & ~low_bytes(top - 4 * i);
      chunk0.v[i] = ((chunk0.v[i] | nibble) & keep) | (0x90909090 & ~keep);
    }
    prev = 0x90000000;
    pos = u32(8 * (15 - top) + 4);
    word = filled = above = above32 = 0;
    columns = (job.place.width + 1) / 2;
    inside = job.place.width % 2 ? ~0u >> (32 - columns) : ~0u;
    inside32 = ~job.place.width & 1;
  }

  // Appends 16 bytes to the ring in reverse order, without their stuffed bits.
  FN void unstuff(Words c, SHARED u32* ring) THREAD {
    if (at < low) {
      UNROLL for (i32 i = 0; i < 4; ++i) c.v[i] &= ~low_bytes(low - at - 4 * i);
    }
    at -= 16;
    UNROLL for (i32 i = 3; i >= 0; --i) {
      u32 w = c.v[i];
      u32 x = w << 24 | (w & 0xFF00) << 8 | (w >> 8 & 0xFF00) | w >> 24;
      u32 p = funnel_up(prev, x, 8), n = 32;
      u32 drop = ((p & 0x70707070) + 0x70707070) & p & // after a byte above 8F
                 ((x & 0x7F7F7F7F) + 0x01010101) & 0x80808080; // seven ones
      prev = x;
      for (; drop; drop = (drop & (drop - 1)) >> 1, --n) {
        u32 keep = ~drop & (drop - 1);
        x = (x & keep) | (x >> 1 & ~keep);
      }
      word |= shl(x, filled);
      ring[filled & 0x3E0] = word;
      if ((filled & 31) + n >= 32) word = funnel_up(x, 0, filled);
      filled += n;
    }
  }

  // Unstuffs enough for a row: 16 pairs of quads take at most 30 bits each, and
  // the reader looks 64 bits further.
  FN void top_up(DEVICE const u8* bytes, SHARED u32* ring) THREAD {
    while (filled < pos + 544) {
      unstuff(chunk0, ring);
      if (filled < pos + 544) unstuff(chunk1, ring);
      if (filled < pos + 544) load(bytes);
    }
    ring[1024] = ring[0];
  }

  // The 32 bits from position p of the ring.
  FN u32 window(SHARED const u32* ring, u32 p) THREAD {
    SHARED const u32* w = ring + (p & 0x3E0);
    return funnel_down(w[0], w[32], p);
  }

  // A quad's entry of the CxtVLC table (T.814 7.3.5). It is 0 if the quad is
  // outside the block, or if MEL says that it is empty.
  FN u32
  codeword(SHARED const u32* codes, u32 context, u32 bits, bool live) THREAD {
    u32 e = codes[context | (bits & 127)];
    return mel.take(live && !context) && live ? e : 0;
  }

  // Decodes a row of quads. The FIRST has its own table and contexts.
  template <bool FIRST>
  FN void row(
      DEVICE const u8* bytes, SHARED const u32* table, SHARED u32* ring,
      DEVICE Words* out) THREAD {
    u32 mel_at = mel.at;
    i32 vlc_at = at;
    top_up(bytes, ring);
    if (!FIRST) mel.top_up(bytes, table, columns);
    // These are for the next row, and the loop below hides their latency.
    if (at != vlc_at) load(bytes);
    if (mel.at != mel_at) mel.load(bytes);
    SHARED const u32* codes = table + (FIRST ? 0 : 1024);
    u32 bits = window(ring, pos), up = above & inside,
        up32 = above32 & inside32, b = 0, below = 0;
    above = 0;
    ROLLED for (u32 q = 0; q < columns; q += 8) {
      if (FIRST) {
        mel.top_up(bytes, table, 12);
        mel.load(bytes);
      }
      Words records;
      i32 rest = i32(columns - q);
      below >>= 8;
      // A pair of quads takes three look-ups, each of which needs the last: the
      // codewords a and b, and then both residuals (T.814 7.3.6).
      UNROLL for (i32 i = 0; i < 4; ++i) {
        u32 more = window(ring, pos + 32);
        u32 context = (b & 0x380) | (up << (7 - 2 * i) & 0x180);
        u32 a = codeword(codes, context, bits, 2 * i < rest), x = shr(bits, a);
        context = (a & 0x380) | (up << (6 - 2 * i) & 0x180);
        b = codeword(codes, context, x, 2 * i + 1 < rest);
        x = shr(x, b);
        u32 mode = (a & 64) + 2 * (b & 64);
        if (FIRST && mode == 192) mode = mel.take(true) ? 256 : 320;
        u32 u = table[UVLC_TABLE + mode + (x & 63)], used = a + b + u;
        bits = funnel_down(bits, more, used);
        pos += used & 31;
        u32 suffixes = low_halves(x << 8 >> (u >> 29), shr(x << 8, u >> 16));
        records.v[i] = (a >> 16 & 0xFF) + (b & 0xFF0000) + (u & 0xE000E0) * 8 +
                       (suffixes & u & 0x1F001F00);
        below |= (a >> 30) << 2 * i | (b >> 30) << (2 * i + 1);
      }
      out[q / 8] = records;
      above |= (below & 255) << q;
      up = funnel_down(up, up32, 8);
      up32 = 0;
    }
    if (columns > 24) {
      above32 = below >> 8;
    } else {
      above |= below >> 8 << ((columns + 7) & 24);
    }
  }
};

// Section 0 has the blocks.
template <int GROUP>
FN void ht(Call call, SHARED HtShared<GROUP>& shared) {
  DEVICE const Words* tables =
      (DEVICE const Words*)(call.tables + call.launch->constants);
  u32 member = call.id % GROUP;
  for (u32 i = member; i < HT_TABLE_WORDS / 4; i += GROUP) {
    shared.tables[i] = tables[i];
  }
  group_barrier();
  Section section = call.launch->sections[0];
  if (call.id >= section.count) return;
  HtJob job = jobs_of<HtJob>(call, section)[call.id];
  if (!job.sizes) return;
  DEVICE const u8* bytes = (DEVICE const u8*)call.tables;
  SHARED const u32* table = (SHARED const u32*)shared.tables;
  SHARED u32* ring = shared.rings + member / 32 * VLC_RING + member % 32;
  DEVICE Words* out = (DEVICE Words*)call.out + job.records;
  Vlc vlc;
  vlc.start(bytes, job);
  vlc.template row<true>(bytes, table, ring, out);
  for (u32 y = 2; y < job.place.height; y += 2) {
    out += (vlc.columns + 7) / 8;
    vlc.template row<false>(bytes, table, ring, out);
  }
}

} // namespace j2k
