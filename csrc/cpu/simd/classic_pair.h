// Two registers as one vector of lanes. A decision is a long chain of results,
// so a processor has time for a second one, if it has the registers. It cannot
// look past a whole decision, so the two must alternate closely.
//
// The classic lanes are written for a type B, which is Bytes or Pair<Bytes>.
#pragma once

#include "cpu/simd/classic_bytes.h"

namespace j2k::cpu::J2K_SIMD::classic {

template <class V>
struct Pair {
  V parts[2];
};

template <class T>
inline constexpr bool kIsPair = false;
template <class V>
inline constexpr bool kIsPair<Pair<V>> = true;

// Whatever is not a Pair serves both registers.
template <class T>
J2K_INLINE auto& part(T& x, [[maybe_unused]] u32 i) {
  if constexpr (kIsPair<std::remove_const_t<T>>) {
    return x.parts[i];
  } else {
    return x;
  }
}

template <class V>
J2K_INLINE Pair<V> pair(V first, V second) {
  return {{first, second}};
}

// The result of `f` on each register of its arguments.
template <class F, class... Args>
J2K_INLINE auto by_register(F f, Args&&... args) {
  if constexpr ((kIsPair<std::remove_cvref_t<Args>> || ...)) {
    auto first = f(part(args, 0)...);
    return pair(first, f(part(args, 1)...));
  } else {
    return f(args...);
  }
}

#define J2K_PAIR_OPERATOR(op)                                           \
  template <class A, class B>                                           \
    requires(kIsPair<A> || kIsPair<B>)                                  \
  J2K_INLINE auto operator op(A a, B b) {                               \
    using V = std::remove_cvref_t<decltype(part(a, 0))>;                \
    return pair<V>(part(a, 0) op part(b, 0), part(a, 1) op part(b, 1)); \
  }                                                                     \
  template <class V, class B>                                           \
  J2K_INLINE void operator op## = (Pair<V> & a, B b) {                  \
    a = a op b;                                                         \
  }
J2K_PAIR_OPERATOR(&)
J2K_PAIR_OPERATOR(|)
J2K_PAIR_OPERATOR(^)
J2K_PAIR_OPERATOR(+)
J2K_PAIR_OPERATOR(-)

J2K_INLINE Pair<Bytes> operator~(Pair<Bytes> a) {
  return pair(~a.parts[0], ~a.parts[1]);
}
J2K_INLINE Pair<Bytes> operator-(Pair<Bytes> a) {
  return Bytes{} - a;
}

#define J2K_PAIR_FUNCTION(f)                               \
  template <class... Args>                                 \
    requires(kIsPair<Args> || ...)                         \
  J2K_INLINE auto f(Args... args) {                        \
    return pair(f(part(args, 0)...), f(part(args, 1)...)); \
  }
J2K_PAIR_FUNCTION(up)
J2K_PAIR_FUNCTION(down)
J2K_PAIR_FUNCTION(is_zero)
J2K_PAIR_FUNCTION(top_bit)
J2K_PAIR_FUNCTION(select)
J2K_PAIR_FUNCTION(keep)
J2K_PAIR_FUNCTION(low_nibble)

using J2K_SIMD::lesser;
J2K_INLINE Pair<Bytes> lesser(Pair<Bytes> a, Pair<Bytes> b) {
  return pair(lesser(a.parts[0], b.parts[0]), lesser(a.parts[1], b.parts[1]));
}
template <u8 BIT>
J2K_INLINE Pair<Mask> has(Pair<Bytes> a) {
  return pair(has<BIT>(a.parts[0]), has<BIT>(a.parts[1]));
}
J2K_INLINE bool any(Pair<Mask> mask) {
  return any(mask.parts[0] | mask.parts[1]);
}
J2K_INLINE bool any_bits(Pair<Bytes> a) {
  return any_bits(a.parts[0] | a.parts[1]);
}

// A T for each register of B.
template <class B, class T>
using Each = std::conditional_t<kIsPair<B>, Pair<T>, T>;
template <class B>
using MaskOf = Each<B, Mask>;

template <class B>
J2K_INLINE u8& lane_of(B& bytes, u32 lane) {
  return reinterpret_cast<u8*>(&bytes)[lane];
}

} // namespace j2k::cpu::J2K_SIMD::classic
