// The whole HT block decoder (T.814 clause 7), plainly and for any block. It is
// the CPU's reference, and the kernels' way with blocks that are out of the
// ordinary. It keeps no state per sample but its output.
#pragma once

#include "portable/style.h"

namespace j2k {

// See Block in plan/plan.h. Word is u32, or u64 for a block of a deep Piece.
template <class Word>
struct HtBlock {
  DEVICE const u8* cleanup;
  DEVICE const u8* refinement;
  u32 cleanup_bytes, refinement_bytes;
  u32 width, height, passes, planes, low, roi;
  bool causal, reversible;
  DEVICE Word* out; // in two's complement
  u32 pitch;
};

// Scup, the length of the MEL and VLC bytes; 0 if the segment is invalid.
FN u32 ht_suffix(DEVICE const u8* cleanup, u32 bytes) {
  if (bytes < 2 || bytes > 65534) return 0;
  u32 suffix = 16 * u32(cleanup[bytes - 1]) + (cleanup[bytes - 2] & 15);
  return suffix < 2 || suffix > bytes || suffix > 4079 ? 0 : suffix;
}

FN u32 bit_length(u32 x) {
  return 32 - clz32(x);
}
FN u32 bit_length(u64 x) {
  return x >> 32 ? 32 + bit_length(u32(x >> 32)) : bit_length(u32(x));
}

// The coefficient of magnitude q, whose lowest plane is t.
template <class Word>
FN Word reconstruct(Word q, u32 t, u32 roi, bool reversible) {
  if (!q) return 0;
  if (bit_length(q) + t > roi) {
    if (t < roi) q >>= roi - t;
    t = max(t, roi) - roi;
  }
  Word doubled = (2 * q + 1) << t;
  return reversible ? doubled >> 1 : doubled;
}

enum HtStream : u32 { MAGSGN, MEL, VLC, SIGPROP, MAGREF };

template <u32 STREAM>
struct HtReader {
  DEVICE const u8* bytes;
  u32 size, used, last, count;
  u64 bits;

  FN void start(DEVICE const u8* from, u32 length) THREAD {
    bytes = from, size = length, count = 0, bits = 0;
    used = STREAM == VLC ? 1 : 0;
    last = STREAM == VLC || STREAM == MAGREF ? 255 : 0;
    if (STREAM == VLC) take(4);
  }

  FN void next_byte() THREAD {
    const bool backward = STREAM == VLC || STREAM == MAGREF;
    u32 byte = STREAM == MAGSGN || STREAM == MEL ? 255 : 0;
    if (used < size) {
      u32 at = backward ? size - 1 - used : used;
      byte = bytes[at];
      // The twelve bits of Scup read as ones.
      if ((STREAM == MEL || STREAM == VLC) && at + 2 >= size) {
        byte |= at + 2 == size ? 15 : 255;
      }
      ++used;
    }
    bool stuffed = backward ? last > 0x8F && (byte & 127) == 127 : last == 255;
    u32 width = stuffed ? 7 : 8;
    last = byte;
    byte &= stuffed ? 127 : 255;
    bits = STREAM == MEL ? bits << width | byte : bits | u64(byte) << count;
    count += width;
  }

  FN u32 peek(u32 n) THREAD {
    while (count < n) next_byte();
    return u32(STREAM == MEL ? bits >> (count - n) : bits) & ((1u << n) - 1);
  }

  FN u32 take(u32 n) THREAD {
    u32 value = peek(n);
    if (STREAM != MEL) bits >>= n;
    count -= n;
    return value;
  }
};

FN constexpr u32 mel_exponent(u32 state) {
  return state < 11 ? state / 3 : state - 7;
}

struct MelDecoder {
  HtReader<MEL> reader;
  u32 state, zeros;
  bool one;

  FN bool symbol() THREAD {
    if (!zeros && !one) {
      u32 exponent = mel_exponent(state);
      one = !reader.take(1);
      zeros = one ? reader.take(exponent) : 1u << exponent;
      state = one ? max(state, 1u) - 1 : min(state + 1, 12u);
    }
    bool result = !zeros;
    one = one && !result;
    zeros -= result ? 0 : 1;
    return result;
  }
};

// Until the last step, an output is magnitude << 2 | refinement bit << 1 |
// sign, where the magnitude is the cleanup pass's. Outside the block it is 0.
template <class Word>
FN Word ht_state(THREAD const HtBlock<Word>& b, u32 x, u32 y) {
  return x < b.width && y < b.height ? b.out[y * b.pitch + x] : Word(0);
}
template <class Word>
FN u32 ht_sigma(THREAD const HtBlock<Word>& b, u32 x, u32 y) {
  return ht_state(b, x, y) > 3 ? 1 : 0;
}
template <class Word>
FN u32 ht_exponent(THREAD const HtBlock<Word>& b, u32 x, u32 y) {
  Word magnitude = ht_state(b, x, y) >> 2;
  return magnitude ? bit_length(2 * magnitude - 1) : 0;
}

template <class Word>
struct HtCleanup {
  HtReader<MAGSGN> magsgn;
  HtReader<VLC> vlc;
  MelDecoder mel;
  DEVICE const u16* codewords;
  bool valid;

  // The entry of kCodewords for the quad at (x, y); `left` is the previous one.
  FN u32
  codeword(THREAD const HtBlock<Word>& b, u32 x, u32 y, u32 left) THREAD {
    if (x >= b.width) return 0;
    u32 rho = left >> 12, context = (rho & 3 ? 1 : 0) | rho >> 2 << 1;
    if (y) {
      context = 8 | ht_sigma(b, x - 1, y - 1) | ht_sigma(b, x, y - 1) |
                (rho > 3 ? 2 : 0) |
                (ht_sigma(b, x + 1, y - 1) | ht_sigma(b, x + 2, y - 1)) << 2;
    }
    if (context % 8 == 0 && !mel.symbol()) return 0;
    u32 entry = codewords[context * 128 + vlc.peek(7)];
    vlc.take(entry & 7);
    return entry;
  }

  FN u32 prefix() THREAD {
    return vlc.take(1) ? 1 : vlc.take(1) ? 2 : vlc.take(1) ? 3 : 5;
  }
  FN u32 suffix(u32 base) THREAD {
    return vlc.take(base == 5 ? 5 : base == 3 ? 1 : 0);
  }
  // In 32 bits, the limit rejects any u that has an extension.
  FN u32 extension(u32 u) THREAD {
    return sizeof(Word) > 4 && u > 32 ? 4 * vlc.take(4) : 0;
  }

  // A reader gives up to 31 bits at a time.
  FN Word magsgn_bits(u32 count) THREAD {
    if (sizeof(Word) == 4 || count < 32) return magsgn.take(count);
    Word low = magsgn.take(31);
    return Word(magsgn.take(count - 31)) << 31 | low;
  }

  FN void samples(
      THREAD const HtBlock<Word>& b, u32 x, u32 y, u32 entry, u32 u) THREAD {
    u32 rho = entry >> 12, exponent = 2, limit = b.planes - b.low + 1;
    for (u32 i = 0; i < 4 && popcount32(rho) > 1; ++i) {
      exponent = max(exponent, ht_exponent(b, x + i - 1, y - 1));
    }
    u32 bound = exponent - 1 + u;
    if (bound > limit) valid = false, bound = limit;
    for (u32 j = 0; j < 4; ++j) {
      Word state = 0;
      u32 column = x + j / 2, row = y + j % 2;
      if (rho >> j & 1) {
        u32 m = bound - (entry >> (8 + j) & 1);
        Word v = magsgn_bits(m) + (Word(entry >> (4 + j) & 1) << m);
        state = min(v / 2 + 1, ~Word(0) >> 2) << 2 | (v & 1);
      }
      if (column < b.width && row < b.height) {
        b.out[row * b.pitch + column] = state;
      }
    }
  }

  FN void row(THREAD const HtBlock<Word>& b, u32 y) THREAD {
    for (u32 x = 0, second = 0; x < b.width; x += 4) {
      u32 first = codeword(b, x, y, second);
      second = codeword(b, x + 2, y, first);
      bool paired = y == 0 && (first & second & 8);
      u32 extra = paired && mel.symbol() ? 2 : 0;
      u32 u0 = first & 8 ? prefix() : 0, u1 = 0;
      if (paired && !extra && u0 >= 3) {
        u1 = 1 + vlc.take(1);
      } else if (second & 8) {
        u1 = prefix();
      }
      u0 += suffix(u0);
      u1 += suffix(u1);
      u0 += extension(u0);
      u1 += extension(u1);
      samples(b, x, y, first, u0 + extra);
      samples(b, x + 2, y, second, u1 + extra);
    }
  }
};

template <class Word>
FN bool ht_has_neighbour(THREAD const HtBlock<Word>& b, u32 x, u32 y) {
  Word any = 0;
  u32 rows = b.causal && y % 4 == 3 ? 2 : 3;
  for (u32 i = 0; i < 3 * rows; ++i) {
    any |= ht_state(b, x + i % 3 - 1, y + i / 3 - 1);
  }
  return any > 1;
}

// SigProp and MagRef, which are independent, in groups of 4 by 4 samples.
template <class Word>
FN void ht_refine(THREAD const HtBlock<Word>& b) {
  HtReader<SIGPROP> sigprop;
  HtReader<MAGREF> magref;
  sigprop.start(b.refinement, b.refinement_bytes);
  magref.start(b.refinement, b.refinement_bytes);
  for (u32 top = 0; top < b.height; top += 4) {
    for (u32 left = 0; left < b.width; left += 4) {
      u32 found = 0;
      for (u32 i = 0; i < 16; ++i) {
        u32 x = left + i / 4, y = top + i % 4, bit = 0;
        if (x >= b.width || y >= b.height) continue;
        if (ht_sigma(b, x, y)) {
          bit = b.passes == 3 ? magref.take(1) : 0;
        } else if (ht_has_neighbour(b, x, y)) {
          bit = sigprop.take(1);
          found |= bit << i;
        }
        b.out[y * b.pitch + x] |= bit << 1;
      }
      for (u32 i = 0; found >> i; ++i) {
        u32 at = (top + i % 4) * b.pitch + left + i / 4;
        if (found >> i & 1) b.out[at] |= sigprop.take(1);
      }
    }
  }
}

// False if the block is corrupt. It is written all the same.
template <class Word>
FN bool decode_ht_block(
    THREAD const HtBlock<Word>& b, DEVICE const u16* codewords) {
  u32 suffix = ht_suffix(b.cleanup, b.cleanup_bytes);
  HtCleanup<Word> cleanup;
  cleanup.valid = suffix != 0;
  if (suffix) {
    u32 prefix = b.cleanup_bytes - suffix;
    cleanup.codewords = codewords;
    cleanup.magsgn.start(b.cleanup, prefix);
    cleanup.vlc.start(b.cleanup + prefix, suffix);
    cleanup.mel.reader.start(b.cleanup + prefix, suffix);
    cleanup.mel.state = cleanup.mel.zeros = 0;
    cleanup.mel.one = false;
    for (u32 y = 0; y < b.height; y += 2) cleanup.row(b, y);
    if (b.passes > 1) ht_refine(b);
  }
  for (u32 y = 0; y < b.height; ++y) {
    for (u32 x = 0; x < b.width; ++x) {
      Word state = suffix ? ht_state(b, x, y) : Word(0);
      u32 refined = b.passes > (state > 3 ? 2 : 1) ? 1 : 0;
      Word q = state >> (2 - refined);
      Word value = reconstruct(q, b.low - refined, b.roi, b.reversible);
      b.out[y * b.pitch + x] = state & 1 ? 0 - value : value;
    }
  }
  return cleanup.valid;
}

} // namespace j2k
