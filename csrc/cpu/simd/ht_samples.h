// From a team's records to its coefficients: MagSgn, SigProp and MagRef.
#pragma once

#include "cpu/simd/ht_team.h"

namespace j2k::cpu::J2K_SIMD {

// floor(log2(x)), for 0 < x < 2^31.
J2K_INLINE Words floor_log2(Words x) {
#if defined(J2K_AVX512)
  return 31 - Words(_mm512_lzcnt_epi32(Native(x)));
#elif defined(J2K_NEON)
  return 31 - Words(vclzq_u32(uint32x4_t(x)));
#else
  // Without its second bit, it cannot round up to a power of two.
  return (Words(to_floats(Ints(x & ~(x >> 1)))) >> 23) - 127;
#endif
}

// `magnitude`, negated where `sign` is negative, and 0 where that is 0.
J2K_INLINE Words with_sign(Words magnitude, Words sign) {
#if defined(J2K_AVX2)
  return Words(_mm256_sign_epi32(Native(magnitude), Native(sign)));
#else
  return sign == 0 ? sign : Ints(sign) < 0 ? -magnitude : magnitude;
#endif
}

// The same, negated where `bits` is odd, and 0 where `count` is.
J2K_INLINE Words with_sign(Words magnitude, Words bits, Words count) {
#if defined(J2K_AVX512)
  __m512i value = _mm512_maskz_mov_epi32(
      _mm512_test_epi32_mask(Native(count), Native(count)), Native(magnitude));
  __mmask16 odd = _mm512_test_epi32_mask(Native(bits), Native(splat(1)));
  return Words(_mm512_mask_sub_epi32(value, odd, Native{}, value));
#elif defined(J2K_NEON)
  // Clang makes two instructions of each intrinsic.
  Words odd, present, one = splat(1u);
  asm("cmtst %0.4s, %1.4s, %2.4s" : "=w"(odd) : "w"(bits), "w"(one));
  asm("umin %0.4s, %1.4s, %2.4s" : "=w"(present) : "w"(count), "w"(one));
  return magnitude * (odd | present);
#else
  return with_sign(magnitude, bits << 31 | count);
#endif
}

template <u32 J>
J2K_INLINE Words byte_of(Words v) {
#if defined(J2K_BASELINE)
  return v >> 8 * J & 255;
#else
  if (J == 0 || J == 3) return v >> 8 * J & 255;
  Bytes index =
      generate<Bytes>([](u32 i) { return u8(i % 4 ? 128 : i % 16 + J); });
  return Words(shuffled(Bytes(v), index));
#endif
}

// Each lane's value in all four of its bytes.
J2K_INLINE Bytes spread(Words v) {
#if defined(J2K_X86)
  return shuffled(Bytes(v), generate<Bytes>([](u32 i) { return u8(i & 12); }));
#else
  return Bytes(v * kEachSample);
#endif
}

// The sum of each lane's bytes, which is less than 128.
J2K_INLINE Words byte_sum(Words v) {
#if defined(J2K_X86)
  Native pairs = J2K_X86(maddubs_epi16)(Native(v), Native(splat(kEachSample)));
  return Words(J2K_X86(madd_epi16)(pairs, Native(splat<i16>(1))));
#else
  return v * kEachSample >> 24;
#endif
}

// Finds how many MagSgn bits each sample of the row has, and where they start.
// Returns the largest U.
inline Words measure_quads(Team& team) {
  const Words *records = team.records, *residuals = team.residuals;
  const Words* exponents = team.exponents;
  Words *lengths = team.lengths, *positions = team.positions,
        *bytes = team.bytes;
  Words position = team.magsgn, end = team.magsgn_end, deepest{};
  for (u32 q = 0, quads = team.columns / 2; q < quads; ++q) {
    Words record = records[q];
    Words several = Words(Ints(record << (31 - kSeveralBit)) >> 31);
    Words above = (exponents[q] | exponents[q + 1]) & several;
    Words bound = floor_log2(above | 2) + residuals[q];
    deepest = greater(deepest, bound);
    Bytes each = spread(lesser(bound, splat(kDeepest)));
    each -= Bytes(record >> kKnownBit & kEachSample);
    Words length = Words(each & Bytes(Vector<i8>(record) < 0));
    lengths[q] = length, positions[q] = position, bytes[q] = position >> 3;
    position = lesser(position + byte_sum(length), end);
  }
  team.magsgn = position;
  return deepest;
}

// DEEP if a quad's bits may not fit in TwoWords.
template <bool DEEP>
void read_quads(Team& team, const u8* data, u32 y) {
  const Words *records = team.records, *lengths = team.lengths;
  const Words *positions = team.positions, *bytes = team.bytes;
  Words *top = team.row(y), *bottom = team.row(y + 1),
        *exponents = team.exponents;
  const Words shift = team.shift, offset = team.offset;
  const u32 quads = team.columns / 2;
  Words before{};
  for (u32 q = 0; q < quads; ++q) {
    Words m[4], bits[4], v[4], ones = records[q] >> kOneBit & kEachSample;
    unrolled<4>([&](auto j) J2K_LAMBDA { m[j] = byte_of<j>(lengths[q]); });
    TwoWords left =
        read_bits(data, bytes[q], positions[q] & 7, DEEP ? m[0] : m[0] + m[1]);
    bits[0] = left.first;
    if constexpr (DEEP) {
      TwoWords right = read_bits(data, positions[q] + m[0] + m[1], m[2]);
      bits[1] = left.second, bits[2] = right.first, bits[3] = right.second;
    } else {
      bits[1] = bits[0] >> m[0], bits[2] = left.second,
      bits[3] = bits[2] >> m[2];
    }
    unrolled<4>([&](auto j) J2K_LAMBDA {
      v[j] = (bits[j] & ~(~Words{} << m[j])) | byte_of<j>(ones) << m[j];
      // A significant sample always has a bit.
      (j % 2 ? bottom : top)[2 * q + j / 2] =
          with_sign((v[j] >> 1 << shift) + offset, v[j], m[j]);
    });
    exponents[q] = before | v[1];
    before = v[3];
  }
  exponents[quads] = before;
}

// Rows y and y + 1 of the cleanup pass.
inline void decode_magsgn(Team& team, const u8* data, u32 y) {
  Words deepest = measure_quads(team);
  team.deepest = greater(team.deepest, deepest);
  (any(deepest > 14) ? read_quads<true> : read_quads<false>)(team, data, y);
}

// Both refinement passes, for the stripe at `top`. The row below must be there.
inline void refine_stripe(Team& team, const u8* data, u32 top) {
  Words *rows[6], present[4];
  for (u32 r = 0; r < 6; ++r) rows[r] = team.row(top + r - 1);
  for (u32 r = 0; r < 4; ++r) present[r] = Words(team.height > top + r);
  auto column_at = [&](i32 x, Words(&column)[6]) J2K_LAMBDA {
    unrolled<6>([&](auto r) J2K_LAMBDA { column[r] = rows[r][x]; });
    column[5] &= ~team.causal;
  };
  for (i32 left = 0; left < i32(team.columns); left += 4) {
    Words sigprop = read_bits(data, team.sigprop, Words{}).first;
    Words magref = read_bits(data, team.magref, Words{}).first;
    Words sigprop_used{}, magref_used{}, found[4][4];
    for (i32 i = 0, x = left; i < 4; ++i, ++x) {
      Words before[6], here[6], after[6], sides[6];
      column_at(x - 1, before), column_at(x, here), column_at(x + 1, after);
      unrolled<6>([&](auto r) J2K_LAMBDA { sides[r] = before[r] | after[r]; });
      Words inside = Words(Ints(team.width) > x) & 1;
      unrolled<4>([&](auto r) J2K_LAMBDA {
        Words& sample = here[r + 1];
        Words zero = Words(sample == 0);
        Words near =
            sides[r] | sides[r + 1] | sides[r + 2] | here[r + 2] | here[r];
        Words candidate = zero & inside & present[r] & Words(near != 0);
        found[i][r] = sigprop >> sigprop_used & candidate;
        sigprop_used += candidate;
        Words up = -(magref >> magref_used & 1) & team.refined;
        magref_used += ~zero & 1;
        sample += with_sign(up, sample) | (-found[i][r] & team.found);
        rows[r + 1][x] = sample;
      });
    }
    for (i32 i = 0; i < 4; ++i) {
      unrolled<4>([&](auto r) J2K_LAMBDA {
        Words negative = sigprop >> (sigprop_used & 31) & found[i][r];
        sigprop_used += found[i][r];
        Words& sample = rows[r + 1][left + i];
        sample = (sample ^ -negative) + negative;
      });
    }
    team.sigprop = lesser(team.sigprop + sigprop_used, team.sigprop_end);
    team.magref = lesser(team.magref + magref_used, team.magref_end);
  }
}

} // namespace j2k::cpu::J2K_SIMD
