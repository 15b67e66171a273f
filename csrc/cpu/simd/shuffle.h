// The operations that the compiler's vectors lack, each in every level's way.
// A vector consists of one, two or four 16-byte sections.
#pragma once

#include <utility>

#include "cpu/simd/vector.h"

// An intrinsic that differs between the two x86 levels only in its prefix.
#if defined(J2K_AVX512)
#define J2K_X86(name) _mm512_##name
#elif defined(J2K_AVX2)
#define J2K_X86(name) _mm256_##name
#endif

namespace j2k::cpu::J2K_SIMD {

using Bytes = Vector<u8>;
using Shorts = Vector<i16>;
using UShorts = Vector<u16>;
using Ints = Vector<i32>;
using Words = Vector<u32>;
using Longs = Vector<u64>;
using Floats = Vector<float>;
#ifdef J2K_X86
using Native = Vector<long long>;
#endif

inline constexpr u32 kSections = kVectorBytes / 16;

template <class V>
inline constexpr u32 kLanesOf = sizeof(V) / sizeof(V{}[0]);

template <class V>
using LaneOf = std::remove_cvref_t<decltype(V{}[0])>;
template <class V>
using Unsigned = Vector<std::make_unsigned_t<LaneOf<V>>>; // for sums that wrap

// Calls f(0) to f(N - 1), with arguments that are constant expressions.
template <u32 N, class F>
J2K_INLINE void unrolled(F&& f) {
  [&]<u32... I>(std::integer_sequence<u32, I...>)
      __attribute__((always_inline)) {
        (f(std::integral_constant<u32, I>()), ...);
      }(std::make_integer_sequence<u32, N>());
}
#define J2K_LAMBDA __attribute__((always_inline))

// Lane i is f(i).
template <class V, class F>
J2K_INLINE V generate(F&& f) {
  return [&]<u32... I>(std::integer_sequence<u32, I...>) J2K_LAMBDA {
    return V{f(I)...};
  }(std::make_integer_sequence<u32, kLanesOf<V>>());
}

template <class T>
J2K_INLINE Vector<T> splat(T x) {
  return x - Vector<T>{};
}

// Lane i is lane index(i) of `a` followed by `b`.
template <class V, class Index>
J2K_INLINE V permute(V a, V b, Index) {
  return [&]<u32... I>(std::integer_sequence<u32, I...>) J2K_LAMBDA {
    return __builtin_shufflevector(a, b, int(Index()(I))...);
  }(std::make_integer_sequence<u32, kLanesOf<V>>());
}

template <class V>
J2K_INLINE V lesser(V a, V b) {
  return a < b ? a : b;
}
template <class V>
J2K_INLINE V greater(V a, V b) {
  return a > b ? a : b;
}

// The last lane of `before`, then all but the last of `v`.
template <class V>
J2K_INLINE V shift_in(V before, V v) {
#if defined(J2K_AVX2)
  Native middle = _mm256_permute2x128_si256(Native(before), Native(v), 0x21);
  return V(_mm256_alignr_epi8(Native(v), middle, 16 - sizeof(v[0])));
#else
  return permute(before, v, [](u32 i) { return kLanesOf<V> - 1 + i; });
#endif
}

// One half of a0 b0 a1 b1 ...
template <u32 HALF, class V>
J2K_INLINE V zip(V a, V b) {
  return permute(a, b, [](u32 i) {
    return i % 2 * kLanesOf<V> + (HALF * kLanesOf<V> + i) / 2;
  });
}

// Stores a0 b0 a1 b1 ...
template <class V>
J2K_INLINE void store_zipped(LaneOf<V>* to, V a, V b) {
  V low = zip<0>(a, b), high = zip<1>(a, b);
#if defined(J2K_NEON) // or Clang makes an ST2 of just one half
  asm("" : "+w"(low));
#endif
  store(to, low), store(to + kLanesOf<V>, high);
}

template <class V>
J2K_INLINE V reversed(V v) {
  constexpr u32 n = 16 / sizeof(v[0]);
  auto sections = Longs(permute(v, v, [](u32 i) { return i ^ (n - 1); }));
  return V(permute(
      sections, sections, [](u32 i) { return i ^ (2 * kSections - 2); }));
}

// Transposes the 4 by 4 words in each section.
J2K_INLINE void transpose(Words (&v)[4]) {
  constexpr u32 n = kLanes<u32>;
  auto low = [](u32 i) { return i / 4 * 4 + i % 2 * n + i % 4 / 2; };
  auto high = [](u32 i) { return i / 4 * 4 + i % 2 * n + i % 4 / 2 + 2; };
  auto front = [](u32 i) { return i / 4 * 4 + i % 4 / 2 * n + i % 2; };
  auto back = [](u32 i) { return i / 4 * 4 + i % 4 / 2 * n + i % 2 + 2; };
  Words a = permute(v[0], v[1], low), b = permute(v[2], v[3], low);
  Words c = permute(v[0], v[1], high), d = permute(v[2], v[3], high);
  v[0] = permute(a, b, front), v[1] = permute(a, b, back);
  v[2] = permute(c, d, front), v[3] = permute(c, d, back);
}

template <u32 P>
J2K_INLINE void store_section(void* to, Words v) {
#if defined(J2K_AVX512)
  store(to, _mm512_extracti32x4_epi32(Native(v), P));
#elif defined(J2K_AVX2)
  store(to, _mm256_extracti128_si256(Native(v), P));
#else
  store(to, v);
#endif
}

// Section p comes from `from + p * stride`.
J2K_INLINE Words
load_sections(const float* from, [[maybe_unused]] size_t stride) {
#if defined(J2K_X86)
  auto two = [&](const float* p) { return _mm256_loadu2_m128(p + stride, p); };
#endif
#if defined(J2K_AVX512)
  return Words(_mm512_insertf32x8(
      _mm512_castps256_ps512(two(from)), two(from + 2 * stride), 1));
#elif defined(J2K_AVX2)
  return Words(two(from));
#else
  return load<Words>(from);
#endif
}

J2K_INLINE Ints load_ints(const i32* from) {
  return load<Ints>(from);
}
J2K_INLINE Ints load_ints(const i16* from) {
  auto half = load<Vector<i16, kLanes<i32>>>(from);
#if defined(J2K_X86)
  return Ints(J2K_X86(cvtepi16_epi32)(Vector<long long, kSections>(half)));
#elif defined(J2K_NEON)
  return Ints(vmovl_s16(int16x4_t(half)));
#else
  return __builtin_convertvector(half, Ints);
#endif
}

J2K_INLINE Floats to_floats(Ints x) {
  return __builtin_convertvector(x, Floats);
}

// a * b + c, fused. The baseline rounds twice, first to a double, which changes
// about one result in 2^29.
J2K_INLINE Floats fused(Floats a, Floats b, Floats c) {
#if defined(J2K_X86)
  return J2K_X86(fmadd_ps)(a, b, c);
#elif defined(J2K_NEON)
  return Floats(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b)));
#else
  using Doubles = Vector<double, kLanes<float>>;
  auto wide = [](Floats x) { return __builtin_convertvector(x, Doubles); };
  return __builtin_convertvector(wide(a) * wide(b) + wide(c), Floats);
#endif
}

// The index of the first lane that is set in a mask, or kVectorBytes.
J2K_INLINE u32 first_set(Vector<i8> mask) {
#if defined(J2K_AVX512)
  return std::countr_zero(u64(_mm512_movepi8_mask(Native(mask))));
#elif defined(J2K_AVX2)
  return std::countr_zero(u32(_mm256_movemask_epi8(Native(mask))));
#elif defined(J2K_NEON)
  return std::countr_zero(u64(vshrn_n_u16(uint16x8_t(mask), 4))) / 4;
#else
  Longs halves = Longs(mask);
  return halves[0] ? std::countr_zero(halves[0]) / 8
                   : 8 + std::countr_zero(halves[1]) / 8;
#endif
}
J2K_INLINE bool any(Ints mask) {
  return first_set(Vector<i8>(mask)) < kVectorBytes;
}

// Each section's bytes by their indices. An index of 128 gives 0.
J2K_INLINE Bytes shuffled(Bytes v, Bytes index) {
#if defined(J2K_X86)
  return Bytes(J2K_X86(shuffle_epi8)(Native(v), Native(index)));
#elif defined(J2K_NEON)
  return Bytes(vqtbl1q_u8(uint8x16_t(v), uint8x16_t(index)));
#else
  return generate<Bytes>(
      [&](u32 i) { return u8(index[i] < 16 ? v[index[i]] : 0); });
#endif
}

// table(index) for each lane, where index < 16 and table(0) is 0.
template <class F>
J2K_INLINE Words lookup(F table, Words index) {
  Bytes entries =
      generate<Bytes>([&](u32 i) J2K_LAMBDA { return u8(table(i % 16)); });
#if defined(J2K_BASELINE)
  return generate<Words>([&](u32 i) { return u32(entries[index[i]]); });
#else
  return Words(shuffled(entries, Bytes(index)));
#endif
}

// Asks for the lines of `bytes` at base + offset, which need not exist.
J2K_INLINE void prefetch(const void* base, i64 offset, u32 bytes) {
  for (u32 i = 0; i < bytes; i += 64) {
    __builtin_prefetch(reinterpret_cast<void*>(uintptr_t(base) + offset + i));
  }
}

// Keeps the branch that this is in. Clang would rather do its work always, and
// then select.
J2K_INLINE void stay_a_branch() {
  asm volatile("");
}

// Keeps an array in memory, where its elements are cheaper to get at than in a
// vector.
template <class T>
J2K_INLINE void spill(T& array) {
  asm("" : "+m"(array));
}

// The word at base + SCALE * index for each lane. Gather instructions are
// slower than this on most processors that have only AVX2.
template <u32 SCALE = 4>
J2K_INLINE Words gather(const void* base, Words index) {
#if defined(J2K_AVX512)
  return Words(_mm512_i32gather_epi32(Native(index), base, SCALE));
#else
  u32 at[kLanes<u32>];
  store(at, index);
  spill(at);
  auto word = [&](u32 i) J2K_LAMBDA {
    return load<u32>(static_cast<const u8*>(base) + SCALE * size_t(at[i]));
  };
#if defined(J2K_AVX2)
  auto two = [&](u32 i) J2K_LAMBDA {
    return _mm256_blend_epi32(
        Native(splat(word(i))), Native(splat(word(i + 1))), 0xAA);
  };
  auto four = [&](u32 i) J2K_LAMBDA {
    return _mm256_blend_epi32(two(i), two(i + 2), 0xCC);
  };
  return Words(_mm256_blend_epi32(four(0), four(4), 0xF0));
#else
  return generate<Words>(word);
#endif
#endif
}

} // namespace j2k::cpu::J2K_SIMD
