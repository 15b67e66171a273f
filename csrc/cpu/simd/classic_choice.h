// The lanes' contexts, of which each lane picks its own for a decision.
//
// The zero contexts and the sign contexts are each kept as terms: context i is
// the XOR of the terms whose numbers have no bit that i lacks. Picking one and
// changing it then take only ANDs and XORs, with a mask for each bit of i. A
// mask and two selections for each context would take far longer on Intel's
// cores.
#pragma once

#include "cpu/simd/classic_mq.h"

namespace j2k::cpu::J2K_SIMD::classic {

// The lanes' own order: the 8 zero contexts with neighbours, that without, RUN,
// 5 for signs and 3 for magnitudes.
inline constexpr u32 kIsolated = 8, kRun = 9, kSign = 10, kMagnitude = 15;
using Contexts = Bytes[18];

// Whether an entry of Contexts is 0 while the contexts of its kind are alike.
constexpr bool is_difference(u32 i) {
  return (i > 0 && i < kIsolated) || (i > kSign && i < kMagnitude);
}

// The bits of a context's number, each as all ones or all zeros.
using Choice = std::array<Bytes, 3>;

// Gives the Choice for each of 16 indices.
class Numbering {
 public:
  template <class F>
  constexpr explicit Numbering(F number)
      : bits_{bit(number, 0), bit(number, 1), bit(number, 2)} {}

  J2K_INLINE Choice operator[](Bytes index) const {
    return {bits_[0][index], bits_[1][index], bits_[2][index]};
  }

 private:
  static constexpr ByteTable<> bit(auto number, u32 n) {
    return ByteTable<>([=](u32 i) { return number(i) >> n & 1 ? 255 : 0; });
  }

  ByteTable<> bits_[3];
};

// The chosen context, of N terms. Only the low BITS of its number count.
template <u32 N, u32 BITS = 3>
J2K_INLINE Bytes pick(const Bytes* terms, const Choice& choice) {
  if constexpr (N == 1) {
    return terms[0];
  } else if constexpr (constexpr u32 half = 1 << (BITS - 1); N <= half) {
    return pick<N, BITS - 1>(terms, choice);
  } else {
    return pick<half, BITS - 1>(terms, choice) ^
           (pick<N - half, BITS - 1>(terms + half, choice) & choice[BITS - 1]);
  }
}

// Decodes with the chosen one of N contexts in `lanes`, and with the contexts
// after those in the lanes of `more`. Other lanes are idle.
template <Shift SHIFT, u32 N, class... Masks>
J2K_INLINE Bytes decide_among(
    MqLanes& mq, Bytes* contexts, const Choice& choice, Mask lanes,
    Masks... more) {
  auto context = [&]() J2K_LAMBDA {
    Bytes chosen{}, others{};
    if constexpr (N > 0) chosen = keep(lanes, pick<N>(contexts, choice));
    [[maybe_unused]] const Bytes* other = contexts + N;
    ((others |= keep(more, *other++)), ...);
    return chosen | others;
  };
  Bytes change;
  const Bytes decision = mq.decide<SHIFT>(context, change);
  forget_loads(); // the terms are cheaper to read again than to keep
  [[maybe_unused]] Bytes* next = contexts + N;
  ((*next++ ^= keep(more, change)), ...);
  if (sizeof...(more)) change = keep(lanes, change);
  // A term changes unless the context's number has a bit that the term's lacks.
  unrolled<N>([&](auto term) J2K_LAMBDA {
    Bytes spared{};
    unrolled<3>([&](auto i) J2K_LAMBDA {
      if (!(term >> (2 - i) & 1)) spared |= choice[2 - i];
    });
    contexts[term] ^= change & ~spared;
  });
  return decision;
}

} // namespace j2k::cpu::J2K_SIMD::classic
