// An MQ decoder in each byte lane.
#pragma once

#include "cpu/simd/classic_bytes.h"
#include "portable/classic_contexts.h"
#include "portable/mq_states.h"

namespace j2k::cpu::J2K_SIMD::classic {

// A context is a byte, with the MPS in bit 7 and a state below it. An IDLE lane
// decides 0 and changes nothing. RAW halves the interval, so that its decisions
// are the coded bits themselves.
enum State : u32 { IDLE = 0, RAW = 47, MPS = 128 };

// The other states are those of Table C.2, less the uniform one. They are
// numbered so that an MPS leads from each of the first 32 to the next.
constexpr u32 lane_state(u32 standard) {
  return (standard + 32) % 46 + 1;
}

struct StateFields {
  u32 qe;
  u32 after_mps, after_lps; // what the context is XORed with
  u32 skipped;              // how many states an MPS jumps over
};

template <u32 FIRST = 0, class F>
constexpr ByteTable<48, FIRST> state_table(F field) {
  return ByteTable<48, FIRST>([=](u32 state) {
    if (state == IDLE) return field(StateFields{0, 0, 0, 0});
    if (state == RAW) return field(StateFields{0x4000, 0, 0, 255});
    u32 entry = MQ_STATES[(state + 13) % 46];
    u32 after_mps = lane_state(entry >> 8 & 63);
    u32 after_lps = lane_state(entry >> 1 & 63) + (entry & 1) * MPS;
    return field(
        StateFields{
            entry >> 16, after_mps ^ state, after_lps ^ state,
            after_mps - state - 1});
  });
}

inline constinit auto kQeHigh = state_table([](auto s) { return s.qe >> 8; });
inline constinit auto kQeLow = state_table([](auto s) { return s.qe; });
inline constinit auto kSkipped =
    state_table<32>([](auto s) { return s.skipped; });
inline constinit auto kAfterMps =
    state_table([](auto s) { return s.after_mps; });
inline constinit auto kAfterLps =
    state_table([](auto s) { return s.after_lps; });

// The 16 bits that continue C, of which `held` are there.
struct Input {
  UShorts bits[2];
  Bytes held;
};

// Where the lanes read, in bits from the start of one buffer.
struct Readers {
  const u8* bits;
  Words position[4], end[4]; // in the order of interleave()
  Input input;               // see MqLanes::input()

  void seek(u32 lane, u32 first_byte, u32 bytes) {
    u32 vector = lane / 4 % 4, index = lane / 16 * 4 + lane % 4;
    position[vector][index] = 8 * first_byte;
    end[vector][index] = 8 * (first_byte + bytes);
  }
};

// How far the decision before is likely to shift A. This affects only speed.
// Long shifts follow a surprise in a context that nearly always decides 0, and
// only the cleanup pass has many of those.
enum Shift { SHORT, LONG };

// The registers have 16 bits, and so take two vectors. All lanes are refilled
// together, once one of them has shifted in more than it held.
//
// A decision is renormalised only at the start of the next one. That puts it
// after the search for the next context, so that a processor can do both at
// once.
class MqLanes {
 public:
  explicit MqLanes(Readers& readers) : readers_(&readers) {
    a_[0] = a_[1] = splat<u16>(0x8000);
  }

  // Begins a segment in the lanes that are all ones, after Readers::seek().
  J2K_INLINE void start(Bytes lanes) {
    unrolled<2>([&](auto i) J2K_LAMBDA {
      UShorts fresh = UShorts(interleave<i>(lanes, lanes));
      a_[i] = (a_[i] & ~fresh) | (fresh & 0x8000);
      c_[i] &= ~fresh;
      input().bits[i] &= ~fresh;
    });
    input().held = select(top_bit(lanes), kAll<-15>, input().held);
    refill();
  }

  // Decodes with the context that pick() gives. The decision is in the top bit,
  // and the caller XORs the context with `change`.
  template <Shift SHIFT, class F>
  J2K_INLINE Bytes decide(F pick, Bytes& change) {
#if defined(J2K_X86)
    const Bytes context = pick();
    renormalise<SHIFT>();
#else // where Clang would spill A to make room for what pick() loads
    renormalise<SHIFT>();
    const Bytes context = pick();
#endif
    const auto [qe_high, qe_low, after_mps, after_lps] = look_up(context);
    const Bytes lps = subdivide(qe_high, qe_low);
    // An MPS changes its context only if A needs renormalising.
    const Bytes if_mps = drop_by_top(tops(a_[0], a_[1]), after_mps);
    change = select_by_top(lps, after_lps, if_mps);
    return context ^ lps;
  }

  template <Shift SHIFT>
  J2K_INLINE Mask decide_uniform(Mask lanes) {
    constexpr u32 kQe = MQ_STATES[initial_state(UNIFORM)] >> 16;
    renormalise<SHIFT>();
    return top_bit(
        subdivide(keep(lanes, kAll<kQe / 256>), keep(lanes, kAll<kQe % 256>)));
  }

 private:
  template <Shift SHIFT>
  J2K_INLINE void renormalise() {
    Bytes shift = shift_left<SHIFT>();
    while (any(top_bit(input().held -= shift))) [[unlikely]] {
      input().held += shift & kAll<kUnfinished>;
      refill();
      if (!any(has<kUnfinished>(shift))) break;
      shift = shift_left<LONG>();
    }
  }

  J2K_INLINE std::array<Bytes, 4> look_up(Bytes context) const {
#if defined(J2K_AVX512)
    if (has_vbmi_) [[likely]] {
      return {
          kQeHigh.at_once(context), kQeLow.at_once(context),
          kAfterMps.at_once(context), kAfterLps.at_once(context)};
    }
#endif
    const Bytes state = context & kAll<63>;
#if defined(J2K_X86) // where a whole table takes three shuffles
    const Bytes after_mps = context ^ (context + kAll<1> + kSkipped[state]);
#else
    const Bytes after_mps = kAfterMps[state];
#endif
    return {kQeHigh[state], kQeLow[state], after_mps, kAfterLps[state]};
  }

  // Takes the part of the interval that C is in (T.800 C.3.2). The top bit
  // marks an LPS, which is in the upper part only if that is the smaller.
  J2K_INLINE Bytes subdivide(Bytes qe_high, Bytes qe_low) {
    UShorts lps[2];
    unrolled<2>([&](auto i) J2K_LAMBDA {
      UShorts qe = UShorts(interleave<i>(qe_low, qe_high));
      UShorts rest = a_[i] - qe, above = c_[i] - qe;
#if defined(J2K_AVX512) // whose comparisons do not give vectors
      auto upper = _mm512_cmpge_epu16_mask(Native(c_[i]), Native(qe));
      auto excess = _mm512_subs_epu16(Native(qe), Native(rest));
      lps[i] = UShorts(_mm512_mask_sub_epi16(
          Native(UShorts(excess) - 1), upper, Native{}, excess));
      a_[i] = UShorts(_mm512_mask_mov_epi16(Native(qe), upper, Native(rest)));
#else
#if defined(J2K_AVX2) // which has no unsigned comparison
      auto upper = lesser(c_[i], above) == above;
#else
      auto upper = c_[i] >= qe;
#endif
      lps[i] = UShorts(upper ^ (rest >= qe));
      a_[i] = upper ? rest : qe;
#endif
      c_[i] = lesser(c_[i], above);
    });
    return tops(lps[0], lps[1]);
  }

  // On x86, a rare shift of more than 4 (SHORT) or 7 (LONG) takes several
  // turns. This mark on an unfinished one makes it look like a need for input.
  static constexpr u8 kUnfinished = 64;

  // Shifts until A has its top bit, and returns by how much.
  template <Shift SHIFT>
  J2K_INLINE Bytes shift_left() {
#if defined(J2K_X86) // which multiplies sooner than it shifts
    static constinit ByteTable<> kByFive(
        [](u8 i) { return i ? std::countl_zero(i) - 3 : 4 + kUnfinished; });
    static constinit ByteTable<> kByUpper{127, 3, 2, 2, 1, 1, 1, 1};
    static constinit ByteTable<> kByLower(
        [](u8 i) { return i ? std::countl_zero(i) : 7 + kUnfinished; });
    static constinit ByteTable<> kPowers([](u32 i) { return 1 << i; });
    // The top 5 or 8 bits. An index that has its top bit finds 0.
    constexpr int kRest = SHIFT == SHORT ? 11 : 8;
    Bytes top =
        Bytes(saturated(Shorts(a_[0]) >> kRest, Shorts(a_[1]) >> kRest));
    Bytes shift =
        SHIFT == SHORT
            ? kByFive[top]
            : lesser(kByUpper[down(top, 4) & kAll<15>], kByLower[top]);
    Bytes power = kPowers[shift];
    unrolled<2>([&](auto i) J2K_LAMBDA {
      UShorts factor = UShorts(interleave<i>(power, Bytes{}));
      auto carried =
          J2K_X86(mulhi_epu16)(Native(input().bits[i]), Native(factor));
      a_[i] *= factor;
      c_[i] = c_[i] * factor | UShorts(carried);
      input().bits[i] *= factor;
    });
    return shift;
#else
    UShorts shift[2];
    unrolled<2>([&](auto i) J2K_LAMBDA {
      shift[i] = vclzq_u16(a_[i]);
      Shorts left = Shorts(shift[i]);
      a_[i] = vshlq_u16(a_[i], left);
      c_[i] = vshlq_u16(c_[i], left) | vshlq_u16(input().bits[i], left - 16);
      input().bits[i] = vshlq_u16(input().bits[i], left);
    });
    return Bytes(truncated(Shorts(shift[0]), Shorts(shift[1])));
#endif
  }

  // Four bytes hold 25 bits from any position.
  J2K_INLINE void refill() {
    const Bytes room = kAll<16> - input().held;
    input().held += lesser(room, kAll<25>);
    unrolled<2>([&](auto i) J2K_LAMBDA {
      UShorts rooms = UShorts(interleave<i>(room, Bytes{}));
      Words bits[2];
      unrolled<2>([&](auto j) J2K_LAMBDA {
        Words count = Words(interleave<j>(rooms, UShorts{}));
        Words& position = readers_->position[2 * i + j];

        Bytes next = Bytes(gather<1>(readers_->bits, position >> 3));
        Words first = Words(permute(next, next, [](u32 k) { return k ^ 3; }));
        bits[j] = (first << (position & 7) >> 7 << 6) >> (31 - count);
        position = lesser(
            position + lesser(count, splat(25u)), readers_->end[2 * i + j]);
      });
      c_[i] |= UShorts(truncated(Ints(bits[0] >> 16), Ints(bits[1] >> 16)));
      input().bits[i] |= UShorts(truncated(Ints(bits[0]), Ints(bits[1])));
    });
  }

  // AVX2 has too few registers for this, and GCC would spill A or C instead.
  J2K_INLINE Input& input() {
    return kVectorBytes == 32 ? readers_->input : input_;
  }

  UShorts a_[2], c_[2]{};
  Input input_{};
  Readers* readers_;
#if defined(J2K_AVX512)
  bool has_vbmi_ = __builtin_cpu_supports("avx512vbmi");
#endif
};

} // namespace j2k::cpu::J2K_SIMD::classic
