// Masks and tables for vectors of bytes, as the classic lanes use them.
#pragma once

#include "cpu/simd/pack.h"

namespace j2k::cpu::J2K_SIMD::classic {

// Constants and tables are never written, but are not const either: there are
// more of them than registers, and GCC would keep rebuilding or spilling them
// instead of reading them where they are. Being hidden saves an indirection.
template <int BYTE>
[[gnu::visibility("hidden")]] inline constinit Bytes kAll = Bytes{} + u8(BYTE);

// Likewise, makes the compiler forget what it has loaded.
J2K_INLINE void forget_loads() {
  asm volatile("" ::: "memory");
}

// A byte shifted as part of a wider lane, where no stray bit matters.
J2K_INLINE Bytes up(Bytes a, u32 count) {
  return Bytes(UShorts(a) << count);
}
J2K_INLINE Bytes down(Bytes a, u32 count) {
  return Bytes(UShorts(a) >> count);
}

// A Mask says yes or no for each byte, and has the operators &, | and ^.
#if defined(J2K_AVX512)

using Mask = __mmask64;

J2K_INLINE Mask is_zero(Bytes a) {
  return _mm512_testn_epi8_mask(Native(a), Native(a));
}
J2K_INLINE Mask top_bit(Bytes a) {
  return _mm512_movepi8_mask(Native(a));
}
template <u8 BIT>
J2K_INLINE Mask has(Bytes a) {
  return _mm512_test_epi8_mask(Native(a), Native(kAll<BIT>));
}
J2K_INLINE Bytes select(Mask mask, Bytes yes, Bytes no) {
  return Bytes(_mm512_mask_mov_epi8(Native(no), mask, Native(yes)));
}
J2K_INLINE bool any(Mask mask) {
  return mask;
}
J2K_INLINE bool any_bits(Bytes a) {
  return _mm512_test_epi8_mask(Native(a), Native(a));
}

#elif defined(J2K_AVX2)

using Mask = Bytes;

J2K_INLINE Mask is_zero(Bytes a) {
  return Mask(a == 0);
}
J2K_INLINE Mask top_bit(Bytes a) {
  return Mask(Vector<i8>(a) < 0);
}
template <u8 BIT>
J2K_INLINE Mask has(Bytes a) {
  return top_bit(up(a, std::countl_zero(BIT)));
}
// GCC takes the intrinsic apart, and often puts a comparison before it.
J2K_INLINE Bytes select(Mask mask, Bytes yes, Bytes no) {
  Bytes result;
#if defined(__clang__)
  result = Bytes(_mm256_blendv_epi8(Native(no), Native(yes), Native(mask)));
#else
  asm("vpblendvb %3, %2, %1, %0"
      : "=x"(result)
      : "x"(no), "xm"(yes), "x"(mask));
#endif
  return result;
}
J2K_INLINE bool any(Mask mask) {
  return _mm256_movemask_epi8(Native(mask));
}
J2K_INLINE bool any_bits(Bytes a) {
  return !_mm256_testz_si256(Native(a), Native(a));
}

#else

using Mask = Bytes;

J2K_INLINE Mask is_zero(Bytes a) {
  return vceqzq_u8(a);
}
J2K_INLINE Mask top_bit(Bytes a) {
  return vcltzq_s8(Vector<i8>(a));
}
// Clang makes two instructions of the intrinsic.
template <u8 BIT>
J2K_INLINE Mask has(Bytes a) {
  Mask mask;
  asm("cmtst %0.16b, %1.16b, %2.16b" : "=w"(mask) : "w"(a), "w"(kAll<BIT>));
  return mask;
}
// And four of this one, when it meets the mask again after a branch.
J2K_INLINE Bytes select(Mask mask, Bytes yes, Bytes no) {
  asm("bit %0.16b, %1.16b, %2.16b" : "+w"(no) : "w"(yes), "w"(mask));
  return no;
}
J2K_INLINE bool any_bits(Bytes a) {
  return Longs(vpmaxq_u32(Words(a), Words(a)))[0];
}
J2K_INLINE bool any(Mask mask) {
  return any_bits(mask);
}

#endif

// A bit for each lane that says yes.
J2K_INLINE u64 lanes_in(Mask a) {
#if defined(J2K_AVX512)
  return a;
#elif defined(J2K_AVX2)
  return u32(_mm256_movemask_epi8(Native(a)));
#else
  a &= generate<Bytes>([](u32 i) { return u8(1 << i % 8); });
  return vaddv_u8(vget_low_u8(a)) | vaddv_u8(vget_high_u8(a)) << 8;
#endif
}

J2K_INLINE Bytes keep(Mask mask, Bytes a) {
#if defined(J2K_AVX512)
  return select(mask, a, Bytes{});
#else
  return mask & a;
#endif
}

J2K_INLINE Bytes drop(Mask mask, Bytes a) {
#if defined(J2K_AVX512)
  return select(mask, Bytes{}, a);
#else
  return ~mask & a;
#endif
}

// select() and drop() by top_bit(by), for which AVX2 needs no Mask.
J2K_INLINE Bytes select_by_top(Bytes by, Bytes yes, Bytes no) {
#if defined(J2K_AVX2)
  return select(by, yes, no);
#else
  return select(top_bit(by), yes, no);
#endif
}
J2K_INLINE Bytes drop_by_top(Bytes by, Bytes a) {
#if defined(J2K_AVX2)
  return select(by, Bytes{}, a);
#else
  return drop(top_bit(by), a);
#endif
}

// SIZE bytes to look up: 16 or 48. Those before FIRST, which is 0 or 32, are 0.
template <u32 SIZE = 16, u32 FIRST = 0>
class ByteTable {
 public:
  template <class F>
  constexpr explicit ByteTable(F entry) {
    for (u32 i = 0; i < SIZE; ++i) entries_[i] = u8(entry(i));
    for (u32 i = 0; i < sizeof slices_; ++i) {
      u32 at = i / kVectorBytes * 16 + i % 16;
      slices_[i] = entries_[at] ^ (at < 16 ? 0 : entries_[at - 16]);
    }
  }
  constexpr ByteTable(std::initializer_list<u8> list)
      : ByteTable(
            [=](u32 i) { return i < list.size() ? list.begin()[i] : 0; }) {}

  J2K_INLINE Bytes operator[](Bytes index) const {
    if constexpr (SIZE == 16) {
      return slice(0, index);
    } else if constexpr (FIRST == 32) {
      return slice(2, index - kAll<32>);
    } else {
#if defined(J2K_X86)
      return slice(0, index) ^ slice(1, index - kAll<16>) ^
             slice(2, index - kAll<32>);
#else
      return vqtbl3q_u8(vld1q_u8_x3(entries_), index);
#endif
    }
  }

#if defined(J2K_AVX512)
  // The same, by an index's low 6 bits, for a processor that also has VBMI.
  J2K_INLINE Bytes at_once(Bytes index) const {
    Bytes found;
    asm volatile("vpermb %2, %1, %0" : "=v"(found) : "v"(index), "m"(entries_));
    return found;
  }
#endif

 private:
  J2K_INLINE Bytes slice(u32 i, Bytes index) const {
    return shuffled(load<Bytes>(slices_ + i * kVectorBytes), index);
  }

  // x86 has the entries in slices of 16, and looks in all up to that of the
  // index. So each holds its difference from the one before.
  alignas(kVectorBytes) u8 slices_[SIZE * kSections]{};
  alignas(kVectorBytes) u8 entries_[64]{};
};

// As an index for a ByteTable<16>, where `a` is below 128.
J2K_INLINE Bytes low_nibble(Bytes a) {
#if defined(J2K_X86)
  return a;
#else
  return a & kAll<15>;
#endif
}

// Like zip(), but within each section.
template <u32 HALF, class V>
J2K_INLINE V interleave(V a, V b) {
  return permute(a, b, [](u32 i) {
    constexpr u32 n = kLanesOf<V> / kSections;
    return i / n * n + (HALF * n + i % n) / 2 + i % 2 * kLanesOf<V>;
  });
}

// This undoes interleave(), and keeps only each lane's top bit for certain.
J2K_INLINE Bytes tops(UShorts low, UShorts high) {
#if defined(J2K_X86)
  return Bytes(saturated(Shorts(low), Shorts(high)));
#else
  return vuzp2q_u8(Bytes(low), Bytes(high));
#endif
}

// A vector of u16 or u32, from as many bytes. It reads at least 16.
template <class T>
J2K_INLINE Vector<T> widen(const u8* from) {
#if defined(J2K_X86)
  if (sizeof(T) == 4)
    return Vector<T>(J2K_X86(cvtepu8_epi32)(load<__m128i>(from)));
  return Vector<T>(
      J2K_X86(cvtepu8_epi16)(load<Vector<long long, kSections>>(from)));
#else
  UShorts shorts = vmovl_u8(vld1_u8(from));
  if (sizeof(T) == 2) return Vector<T>(shorts);
  return Vector<T>(vmovl_u16(vget_low_u16(shorts)));
#endif
}

} // namespace j2k::cpu::J2K_SIMD::classic
