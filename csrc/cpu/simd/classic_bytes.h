// Vectors of bytes: all that the classic lanes need beyond the operators.
#pragma once

#include <array>
#include <utility>

#include "cpu/simd/vector.h"

#define J2K_LAMBDA __attribute__((always_inline))

namespace j2k::cpu::J2K_SIMD::classic {

using Bytes = Vector<u8>;
using Words = Vector<u16>;
using Longs = Vector<u32>;

// Constants and tables are never written, but are not const either: there are
// more of them than registers, and GCC would keep rebuilding or spilling them
// instead of reading them where they are.
template <int BYTE>
inline constinit Bytes kAll = Bytes{} + u8(BYTE);

// Likewise, makes the compiler forget what it has loaded.
J2K_INLINE void forget_loads() {
  asm volatile("" ::: "memory");
}

// A table for lookup(), in slices of 16 bytes. x86 looks in all the slices up
// to that of the index, so there each holds its difference from the one before.
template <u32 SLICES>
struct Table {
  alignas(kVectorBytes) u8 bytes[SLICES * kVectorBytes]{};

  template <class F>
  constexpr explicit Table(F entry) {
    for (u32 i = 0; i < sizeof bytes; ++i) {
#if defined(__AVX512VBMI__)
      u32 index = SLICES > 1 ? i % (16 * SLICES) : i % 16;
#else
      u32 index = i / kVectorBytes * 16 + i % 16;
#endif
      bytes[i] = u8(entry(index));
#if defined(J2K_AVX2) || (defined(J2K_AVX512) && !defined(__AVX512VBMI__))
      if (index >= 16) bytes[i] ^= u8(entry(index - 16));
#endif
    }
  }
  constexpr Table(std::initializer_list<u8> list)
      : Table([=](u32 i) { return i < list.size() ? list.begin()[i] : 0; }) {}

  J2K_INLINE Bytes slice(u32 i) const {
    return load<Bytes>(bytes + i * kVectorBytes);
  }
};

// A Mask says yes or no for each byte. With it, each level defines:
//   equal(a, b), top_bit(a), has(a, bit), select(mask, yes, no), any(mask)
//   any_bits(a)
//   shuffle(slice, index)  for indices below 16
//   low_nibble(a)          as an index for that, if a < 128
//   narrow(low, high)      words from -128 to 127 as bytes; undoes zip()
//   narrow(low, high)      longs as their low words; undoes zip()
//   gather(base, offsets)  big-endian longs

#if defined(J2K_AVX512)

using Mask = __mmask64;

J2K_INLINE Mask equal(Bytes a, Bytes b) {
  return _mm512_cmpeq_epi8_mask(__m512i(a), __m512i(b));
}
J2K_INLINE Mask top_bit(Bytes a) {
  return _mm512_movepi8_mask(__m512i(a));
}
J2K_INLINE Mask has(Bytes a, Bytes bit) {
  return _mm512_test_epi8_mask(__m512i(a), __m512i(bit));
}
J2K_INLINE Bytes select(Mask mask, Bytes yes, Bytes no) {
  return Bytes(_mm512_mask_mov_epi8(__m512i(no), mask, __m512i(yes)));
}
J2K_INLINE Bytes keep(Mask mask, Bytes a) {
  return Bytes(_mm512_maskz_mov_epi8(mask, __m512i(a)));
}
J2K_INLINE bool any(Mask mask) {
  return mask;
}
J2K_INLINE bool any_bits(Bytes a) {
  return has(a, a);
}
J2K_INLINE bool any_top_bit(Bytes a) {
  return top_bit(a);
}
J2K_INLINE Bytes shuffle(Bytes slice, Bytes index) {
  return Bytes(_mm512_shuffle_epi8(__m512i(slice), __m512i(index)));
}
J2K_INLINE Bytes narrow(Words low, Words high) {
  return Bytes(_mm512_packs_epi16(__m512i(low), __m512i(high)));
}
J2K_INLINE Words narrow(Longs low, Longs high) {
  return Words(_mm512_packus_epi32(__m512i(low), __m512i(high)));
}
J2K_INLINE Words multiply_high(Words a, Words b) {
  return Words(_mm512_mulhi_epu16(__m512i(a), __m512i(b)));
}
J2K_INLINE Longs gather(const u8* base, Longs offsets) {
  return Longs(_mm512_mask_i32gather_epi32(
      __m512i{}, 0xFFFF, __m512i(offsets), base, 1));
}

#else

using Mask = Vector<i8>;

J2K_INLINE Mask equal(Bytes a, Bytes b) {
  return a == b;
}
J2K_INLINE Mask top_bit(Bytes a) {
  return Mask(a) < 0;
}
J2K_INLINE Bytes keep(Mask mask, Bytes a) {
  return Bytes(mask) & a;
}

#endif
#if defined(J2K_AVX2)

J2K_INLINE Mask has(Bytes a, Bytes bit) {
  return (a & bit) == bit;
}
J2K_INLINE Bytes select(Mask mask, Bytes yes, Bytes no) {
  return Bytes(_mm256_blendv_epi8(__m256i(no), __m256i(yes), __m256i(mask)));
}
J2K_INLINE bool any(Mask mask) {
  return _mm256_movemask_epi8(__m256i(mask));
}
J2K_INLINE bool any_bits(Bytes a) {
  return !_mm256_testz_si256(__m256i(a), __m256i(a));
}
J2K_INLINE bool any_top_bit(Bytes a) {
  return any(Mask(a));
}
J2K_INLINE Bytes shuffle(Bytes slice, Bytes index) {
  return Bytes(_mm256_shuffle_epi8(__m256i(slice), __m256i(index)));
}
J2K_INLINE Bytes narrow(Words low, Words high) {
  return Bytes(_mm256_packs_epi16(__m256i(low), __m256i(high)));
}
J2K_INLINE Words narrow(Longs low, Longs high) {
  return Words(_mm256_packus_epi32(__m256i(low), __m256i(high)));
}
J2K_INLINE Words multiply_high(Words a, Words b) {
  return Words(_mm256_mulhi_epu16(__m256i(a), __m256i(b)));
}
J2K_INLINE Longs gather(const u8* base, Longs offsets) {
  auto* longs = reinterpret_cast<const int*>(base);
  return Longs(_mm256_i32gather_epi32(longs, __m256i(offsets), 1));
}

#elif defined(J2K_NEON)

J2K_INLINE Mask has(Bytes a, Bytes bit) {
  return Mask(vtstq_u8(a, bit));
}
J2K_INLINE Bytes select(Mask mask, Bytes yes, Bytes no) {
  return vbslq_u8(Bytes(mask), yes, no);
}
J2K_INLINE bool any_bits(Bytes a) {
  return Vector<u64>(vpmaxq_u32(Longs(a), Longs(a)))[0];
}
J2K_INLINE bool any(Mask mask) {
  return any_bits(Bytes(mask));
}
J2K_INLINE bool any_top_bit(Bytes a) {
  return Vector<u64>(vpmaxq_u8(a, a))[0] & 0x8080808080808080;
}
J2K_INLINE Bytes shuffle(Bytes slice, Bytes index) {
  return vqtbl1q_u8(slice, index);
}
J2K_INLINE Bytes narrow(Words low, Words high) {
  return vuzp1q_u8(Bytes(low), Bytes(high));
}
J2K_INLINE Words narrow(Longs low, Longs high) {
  return vuzp1q_u16(Words(low), Words(high));
}
J2K_INLINE Longs gather(const u8* base, Longs offsets) {
  auto at = [&](u32 i) { return load<u32>(base + offsets[i]); };
  return Longs{at(0), at(1), at(2), at(3)};
}

#endif

J2K_INLINE Bytes lookup(const Table<1>& table, Bytes index) {
  return shuffle(table.slice(0), index);
}

J2K_INLINE Bytes lookup(const Table<3>& table, Bytes index) {
#if defined(J2K_NEON)
  return vqtbl3q_u8(vld1q_u8_x3(table.bytes), index);
#elif defined(__AVX512VBMI__)
  return Bytes(_mm512_maskz_permutexvar_epi8(
      ~0ull, __m512i(index), __m512i(table.slice(0))));
#else
  return shuffle(table.slice(0), index) ^
         shuffle(table.slice(1), index - kAll<16>) ^
         shuffle(table.slice(2), index - kAll<32>);
#endif
}

J2K_INLINE Bytes low_nibble(Bytes a) {
#if defined(J2K_NEON)
  return a & 15;
#else
  return a;
#endif
}

// A vector of T from as many bytes.
template <class T>
J2K_INLINE Vector<T> widen(const u8* from) {
#if defined(J2K_AVX512)
  if (sizeof(T) == 2)
    return Vector<T>(_mm512_cvtepu8_epi16(load<__m256i>(from)));
  return Vector<T>(_mm512_maskz_cvtepu8_epi32(0xFFFF, load<__m128i>(from)));
#elif defined(J2K_AVX2)
  if (sizeof(T) == 2)
    return Vector<T>(_mm256_cvtepu8_epi16(load<__m128i>(from)));
  return Vector<T>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
#else
  if (sizeof(T) == 2) return Vector<T>(vmovl_u8(vld1_u8(from)));
  return Vector<T>(
      vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(load<u32>(from))))));
#endif
}

// Interleaves the low or the high half of each 16 bytes of `a` and of `b`.
template <u32 HALF, class V>
J2K_INLINE V zip(V a, V b) {
  constexpr u32 kCount = sizeof a / sizeof a[0], kPart = 16 / sizeof a[0];
  return [&]<u32... I>(std::integer_sequence<u32, I...>) {
    return __builtin_shufflevector(
        a, b,
        (I / kPart * kPart + (HALF * kPart + I % kPart) / 2 +
         I % 2 * kCount)...);
  }(std::make_integer_sequence<u32, kCount>());
}

// Calls step(i) for each i below N, as a constant.
template <u32 N, class F>
J2K_INLINE void unroll(F step) {
  [&]<u32... I>(std::integer_sequence<u32, I...>) J2K_LAMBDA {
    (step(std::integral_constant<u32, I>()), ...);
  }(std::make_integer_sequence<u32, N>());
}

} // namespace j2k::cpu::J2K_SIMD::classic
