// An MQ decoder in each byte lane.
#pragma once

#include "cpu/simd/classic_bytes.h"
#include "portable/mq_states.h"

namespace j2k::cpu::J2K_SIMD::classic {

// A context is a byte: the MPS in bit 7, and one of these states or 1 plus one
// of the standard's. An IDLE lane decides 0 and changes nothing. RAW halves the
// interval, so that its decisions are the coded bits themselves.
enum State : u32 { IDLE = 0, RAW = 47, MPS = 128 };

template <class F>
constexpr Table<3> state_table(u32 idle, u32 raw, F field) {
  return Table<3>([=](u32 state) {
    return state == IDLE  ? idle
           : state == RAW ? raw
                          : field(MQ_STATES[state - 1]);
  });
}

inline constinit auto kQeHigh =
    state_table(0, 0x40, [](u32 entry) { return entry >> 24; });
inline constinit auto kQeLow =
    state_table(0, 0, [](u32 entry) { return entry >> 16; });
inline constinit auto kQeZeros = state_table(15, 15, [](u32 entry) {
  return entry >> 28 ? 15 : u32(std::countl_zero(entry));
});
inline constinit auto kAfterMps =
    state_table(IDLE, RAW, [](u32 entry) { return (entry >> 8 & 63) + 1; });
inline constinit auto kAfterLps = state_table(IDLE, RAW, [](u32 entry) {
  return (entry >> 1 & 63) + 1 + (entry & 1) * MPS;
});

// Where the lanes read, in bits from the start of one buffer.
struct Readers {
  const u8* bits;
  Longs position[4], end[4];

  void seek(u32 lane, u32 first_byte, u32 bytes) {
    u32 vector = lane / 4 % 4, index = lane / 16 * 4 + lane % 4;
    position[vector][index] = 8 * first_byte;
    end[vector][index] = 8 * (first_byte + bytes);
  }
};

// The registers are words, in two vectors. C is continued by 16 bits of input,
// of which `held` are there. Lanes are refilled together, once one of them has
// shifted in more than it held.
class MqLanes {
 public:
  explicit MqLanes(Readers& readers) : readers_(&readers) {
    a_[0] = a_[1] = Words{} + 0x8000;
  }

  // Begins a segment in these lanes, whose readers are at its start.
  J2K_INLINE void start(Mask lanes) {
    Bytes all = keep(lanes, kAll<255>);
    unroll<2>([&](auto i) J2K_LAMBDA {
      Words fresh = Words(zip<i>(all, all));
      a_[i] = (a_[i] & ~fresh) | (fresh & 0x8000);
      c_[i] &= ~fresh;
      input_[i] &= ~fresh;
    });
    held_ = select(lanes, kAll<-15>, held_);
    refill();
  }

  // Decodes with `context` and updates it. The decision is in the top bit.
  J2K_INLINE Bytes decide(Bytes& context) {
    Bytes state = context & kAll<63>, decision = context;
    Bytes lps = subdivide(lookup(kQeHigh, state), lookup(kQeLow, state));
    Bytes shift = renormalise(lookup(kQeZeros, state));
    Bytes next = select(
        lps_mask(lps), lookup(kAfterLps, state), lookup(kAfterMps, state));
    context =
        select(equal(shift, Bytes{}), context, next ^ (context & kAll<MPS>));
    consume(shift);
    return decision ^ lps;
  }

  J2K_INLINE Mask decide_uniform(Mask lanes) {
    constexpr u32 kQe = MQ_STATES[46] >> 16;
    Bytes lps =
        subdivide(keep(lanes, kAll<(kQe >> 8)>), keep(lanes, kAll<kQe>));
    consume(renormalise(kAll<15>));
    return lps_mask(lps);
  }

 private:
  J2K_INLINE static Mask lps_mask(Bytes lps) {
#if defined(J2K_AVX512)
    return top_bit(lps);
#else
    return Mask(lps);
#endif
  }

  // Takes the part of the interval that C is in. All ones for an LPS.
  J2K_INLINE Bytes subdivide(Bytes qe_high, Bytes qe_low) {
    Words lps[2];
    unroll<2>([&](auto i) J2K_LAMBDA {
      Words qe = Words(zip<i>(qe_low, qe_high));
      Words rest = a_[i] - qe, above = c_[i] - qe;
#if defined(J2K_AVX2)
      c_[i] = Words(_mm256_min_epu16(__m256i(c_[i]), __m256i(above)));
      auto upper = c_[i] == above;
      lps[i] = Words(
          upper ^ (Words(_mm256_subs_epu16(__m256i(qe), __m256i(rest))) == 0));
      a_[i] = Words(select(Mask(upper), Bytes(rest), Bytes(qe)));
#else
      auto upper = c_[i] >= qe;
      lps[i] = Words(upper ^ (rest >= qe));
      a_[i] = upper ? rest : qe;
      c_[i] = upper ? above : c_[i];
#endif
    });
    return narrow(lps[0], lps[1]);
  }

  // Returns the shifts. An A below 0x1000 can only be Qe, with `qe_zeros`.
  J2K_INLINE Bytes renormalise([[maybe_unused]] Bytes qe_zeros) {
#if defined(J2K_NEON)
    Words shift[2];
    unroll<2>([&](auto i) J2K_LAMBDA {
      shift[i] = vclzq_u16(a_[i]);
      auto left = Vector<i16>(shift[i]);
      a_[i] = vshlq_u16(a_[i], left);
      c_[i] = vshlq_u16(c_[i], left) | vshlq_u16(input_[i], left - 16);
      input_[i] = vshlq_u16(input_[i], left);
    });
    return narrow(shift[0], shift[1]);
#else
    static constinit Table<1> kZeros{15, 3, 2, 2, 1, 1, 1, 1};
    static constinit Table<1> kLow([](u32 i) { return 1 << i; });
    static constinit Table<1> kHigh([](u32 i) { return 1 << i >> 8; });
    Bytes shift = lookup(kZeros, narrow(a_[0] >> 12, a_[1] >> 12));
    shift = shift < qe_zeros ? shift : qe_zeros;
#if defined(__AVX512VBMI2__)
    unroll<2>([&](auto i) J2K_LAMBDA {
      Words count = Words(zip<i>(shift, Bytes{}));
      a_[i] <<= count;
      c_[i] = Words(_mm512_shldv_epi16(
          __m512i(c_[i]), __m512i(input_[i]), __m512i(count)));
      input_[i] <<= count;
    });
    return shift;
#endif
    Bytes low = lookup(kLow, shift), high = lookup(kHigh, shift);
    unroll<2>([&](auto i) J2K_LAMBDA {
      Words factor = Words(zip<i>(low, high));
      a_[i] *= factor;
      c_[i] = c_[i] * factor | multiply_high(input_[i], factor);
      input_[i] *= factor;
    });
    return shift;
#endif
  }

  J2K_INLINE void consume(Bytes shift) {
    held_ -= shift;
    if (any_top_bit(held_)) [[unlikely]]
      refill();
  }

  // Four bytes hold 25 bits from any position.
  J2K_INLINE void refill() {
    static constinit Table<1> kSwap([](u32 i) { return i ^ 3; });
    Bytes room = kAll<16> - held_, taken = room < kAll<25> ? room : kAll<25>;
    held_ += taken;
    unroll<2>([&](auto i) J2K_LAMBDA {
      Words rooms = Words(zip<i>(room, Bytes{}));
      Longs bits[2];
      unroll<2>([&](auto j) J2K_LAMBDA {
        Longs count = Longs(zip<j>(rooms, Words{}));
        Longs& position = readers_->position[2 * i + j];
        Longs end = readers_->end[2 * i + j];
        Bytes next = Bytes(gather(readers_->bits, position >> 3));
        bits[j] = Longs(shuffle(next, kSwap.slice(0))) << (position & 7);
        bits[j] = (bits[j] >> 7 << 6) >> (31 - count);
        position += count < 25 ? count : 25;
        position = position < end ? position : end;
      });
      c_[i] |= narrow(bits[0] >> 16, bits[1] >> 16);
      input_[i] |= narrow(bits[0] & 0xFFFF, bits[1] & 0xFFFF);
    });
  }

  Words a_[2], c_[2]{}, input_[2]{};
  Bytes held_{};
  Readers* readers_;
};

} // namespace j2k::cpu::J2K_SIMD::classic
