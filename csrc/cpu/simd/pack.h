// Two vectors to one, with lanes of half the width. This goes section by
// section, as on x86: in_order() puts that right, once for any number of steps.
#pragma once

#include "cpu/simd/shuffle.h"

namespace j2k::cpu::J2K_SIMD {

using Chars = Vector<i8>;

// For a vector that was made from SOURCES others.
template <u32 SOURCES, class V>
J2K_INLINE V in_order(V v) {
  if constexpr (SOURCES < 2) {
    return v;
  } else {
    using Runs = std::conditional_t<SOURCES == 2, Longs, Words>;
    return V(permute(Runs(v), Runs(v), [](u32 i) {
      return i % kSections * SOURCES + i / kSections;
    }));
  }
}

// The low halves of the lanes of `a` and `b`.
J2K_INLINE Chars truncated(Shorts a, Shorts b) {
#ifdef J2K_X86
  return Chars(J2K_X86(packus_epi16)(Native(a & 255), Native(b & 255)));
#else
  return permute(Chars(a), Chars(b), [](u32 i) { return 2 * i; });
#endif
}
J2K_INLINE Shorts truncated(Ints a, Ints b) {
#ifdef J2K_X86
  return Shorts(J2K_X86(packus_epi32)(Native(a & 0xFFFF), Native(b & 0xFFFF)));
#else
  return permute(Shorts(a), Shorts(b), [](u32 i) { return 2 * i; });
#endif
}

J2K_INLINE Shorts saturated(Ints a, Ints b) {
#if defined(J2K_X86)
  return Shorts(J2K_X86(packs_epi32)(Native(a), Native(b)));
#elif defined(J2K_NEON)
  return Shorts(vqmovn_high_s32(vqmovn_s32(int32x4_t(a)), int32x4_t(b)));
#else
  auto limit = [](Ints x) {
    return lesser(greater(x, splat(-32768)), splat(32767));
  };
  return truncated(limit(a), limit(b));
#endif
}

J2K_INLINE Chars saturated(Shorts a, Shorts b) {
#if defined(J2K_X86)
  return Chars(J2K_X86(packs_epi16)(Native(a), Native(b)));
#elif defined(J2K_NEON)
  return Chars(vqmovn_high_s16(vqmovn_s16(int16x8_t(a)), int16x8_t(b)));
#else
  auto limit = [](Shorts x) {
    return lesser(greater(x, splat<i16>(-128)), splat<i16>(127));
  };
  return Chars(truncated(limit(a), limit(b)));
#endif
}

} // namespace j2k::cpu::J2K_SIMD
