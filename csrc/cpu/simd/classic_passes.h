// The three coding passes, for a block in each byte lane. All lanes are at the
// same sample, and a step is skipped only if none of them has a decision there.
#pragma once

#include "cpu/simd/classic_choice.h"
#include "portable/classic_contexts.h"

namespace j2k::cpu::J2K_SIMD::classic {

// A column of a stripe. Bits 1 to 4 are its rows; in `significant` and
// `negative`, bits 0 and 5 repeat the rows above and below.
struct Column {
  Bytes significant, negative;
  Bytes visited; // by this plane's propagation pass
  Bytes refined; // in any plane; see refine()
};
inline constexpr u8 kAllRows = 0x1E;

// What differs between lanes, for the length of a pass.
struct LaneSettings {
  Bytes h_weight, v_weight, zero_offset; // see decide_zero()
  Bytes sees_below;                      // 0 if vertically causal, else 32
  Bytes flips_signs;                     // 0 if raw, else 128

  void set_orientation(u32 lane, u32 orientation) {
    h_weight[lane] = orientation & 1 ? 3 : 12;
    v_weight[lane] = orientation == 1 ? 12 : 3;
    zero_offset[lane] = orientation == 3 ? 11 : 0;
  }
};

// A stripe's columns have neighbours on all sides.
struct Stripe {
  Column* columns;
  u32 width, pitch;
  Bytes rows;          // those that the lane has, and decodes in this pass
  const Bytes* within; // by column: all ones where the lane has it
  Bytes* plane;        // by column: gets the magnitude bits as a nibble
  u32 plane_nibble;
};

// The rows next to any of `rows`; bits 1 to 4 alone are meaningful.
J2K_INLINE Bytes adjacent(Bytes rows) {
  return (rows + rows) | down(rows, 1);
}

J2K_INLINE void record(const Stripe& stripe, u32 x, Bytes rows) {
  stripe.plane[x] |= down(up(rows, 3), 4 - 4 * stripe.plane_nibble);
}

// A column while its samples may become significant.
class LiveColumn {
 public:
  J2K_INLINE LiveColumn(const Column* at, const LaneSettings& settings)
      : settings_(settings),
        left_(at[-1].significant),
        right_(at[1].significant),
        side_positive_((left_ ^ at[-1].negative) | (right_ ^ at[1].negative)),
        side_negative_(at[-1].negative | at[1].negative),
        significant_(at->significant),
        negative_(at->negative) {}

  // Decodes whether the sample is significant in `lanes`, and in `runs`, if
  // given, whether any of the column is.
  //
  // This is Table D.1 for all orientations at once. The counts of horizontal
  // and vertical neighbours make a key: 4h + v, or 4v + h in HL, or 11 + h + v
  // in HH. That names a stretch of kNumbers, along which each diagonal one
  // moves.
  template <Pass PASS, u32 ROW, class... Runs>
  J2K_INLINE Bytes
  decide_zero(MqLanes& mq, Contexts& contexts, Mask lanes, Runs... runs) const {
    static constinit ByteTable<> kFirst{0, 3, 6, 0, 4, 8, 8, 0,
                                        9, 9, 9, 0, 4, 8, 8, 8};
    static constinit ByteTable<> kLast{2, 3, 6, 0, 5, 8,  8,  0,
                                       9, 9, 9, 3, 7, 11, 11, 11};
    // The first is for an isolated sample, and means nothing.
    static constinit Numbering kNumbers([](u32 i) {
      return std::array{0, 0, 1, 2, 3, 4, 5, 2, 6, 7, 5, 2}[i % 12];
    });
    Bytes h = count<ROW, kLevel, 5>(left_) + count<ROW, kLevel, 5>(right_);
    Bytes d = count<ROW, kAround, 1>(left_) + count<ROW, kAround, 1>(right_);
    Bytes v = count<ROW, kAround, 5>(significant_);
    Bytes key = (h & settings_.h_weight) + settings_.zero_offset +
                (v & settings_.v_weight);
    Bytes place = lesser(kFirst[key] + d, kLast[key]);
    Choice choice = kNumbers[place];
    if constexpr (PASS == PROPAGATE) { // which visits no isolated sample
      return decide_among<SHORT, 8>(mq, contexts, choice, lanes);
    } else {
      Mask isolated = is_zero(place) & lanes;
      return decide_among<LONG, 8>(
          mq, contexts, choice, lanes ^ isolated, isolated, runs...);
    }
  }

  // Makes the sample significant in these lanes, and decodes its sign.
  template <Shift SHIFT, u32 ROW>
  J2K_INLINE void set_significant(MqLanes& mq, Contexts& contexts, Mask lanes) {
    // By whether the level and the other neighbours have a positive and a
    // negative one among them.
    constexpr auto sign = [](u32 i) {
      auto sum = [](u32 pair) { return int(pair & 1) - int(pair >> 1 & 1); };
      return sign_context(sum(i), sum(i >> 2));
    };
    static constinit Numbering kNumbers(
        [=](u32 i) { return sign(i).context - SIGN; });
    static constinit ByteTable<> kFlips(
        [=](u32 i) { return 128 * sign(i).flip; });
    Bytes index = count<ROW, kLevel, 1>(side_positive_) |
                  count<ROW, kLevel, 2>(side_negative_) |
                  count<ROW, kAround, 4, 1>(significant_ ^ negative_) |
                  count<ROW, kAround, 8, 1>(negative_);
    Bytes decision =
        decide_among<SHIFT, 5>(mq, contexts + kSign, kNumbers[index], lanes);
    decision ^= keep(lanes, kFlips[index] & settings_.flips_signs);
    significant_ |= keep(lanes, kAll<2 << ROW>);
    negative_ |= keep(top_bit(decision), kAll<2 << ROW>);
  }

  J2K_INLINE void write(const Stripe& stripe, u32 x) const {
    Column* at = stripe.columns + x;
    Column *above = at - stripe.pitch, *below = at + stripe.pitch;
    record(stripe, x, significant_ ^ at->significant);
    at->significant = significant_;
    at->negative = negative_;
    above->significant |= up(significant_, 4) & settings_.sees_below;
    above->negative |= up(negative_, 4) & settings_.sees_below;
    below->significant |= down(significant_, 4) & kAll<1>;
    below->negative |= down(negative_, 4) & kAll<1>;
  }

 private:
  // Of the three rows about a sample: its own, or the other two.
  static constexpr u32 kLevel = 2, kAround = 5;

  // WEIGHT for each of those rows that is set, up to LIMIT of them.
  template <u32 ROW, u32 WHICH, u32 WEIGHT, int LIMIT = 2>
  J2K_INLINE static Bytes count(Bytes rows) {
    static constinit ByteTable<> kCounts([](u32 i) {
      return WEIGHT * min(std::popcount(i >> ROW % 2 & WHICH), LIMIT);
    });
    return kCounts[ROW < 2 ? low_nibble(rows) : down(rows, 2) & kAll<15>];
  }

  const LaneSettings& settings_;
  Bytes left_, right_, side_positive_, side_negative_, significant_, negative_;
};

// Whether to take a step for the signs of those `found` among `lanes`. The
// answer comes late if it has to wait for `found`, and a processor's wrong
// guess then costs about as much as the step. So MANY lanes take it without
// asking. That gains on Zen 3, and loses with the 64 lanes of AVX-512.
template <u32 MANY>
J2K_INLINE bool worth_a_sign([[maybe_unused]] Mask lanes, Mask found) {
#if defined(J2K_AVX2)
  if (u32(std::popcount(lanes_in(lanes))) >= MANY) return true;
#endif
  return any(found);
}

J2K_INLINE void propagate(
    MqLanes& mq, Contexts& contexts, const LaneSettings& settings,
    const Stripe& stripe) {
  for (u32 x = 0; x < stripe.width; ++x) {
    Column* at = stripe.columns + x;
    Bytes sides = at[-1].significant | at[1].significant;
    Bytes open = stripe.rows & stripe.within[x] & ~at->significant;
    Bytes due = (sides | adjacent(sides | at->significant)) & open;
    if (!any_bits(due)) continue;
    LiveColumn column(at, settings);
    unrolled<4>([&](auto row) J2K_LAMBDA {
      Mask lanes = has<2 << row>(due);
      if (!any(lanes)) return;

      Mask found =
          top_bit(column.decide_zero<PROPAGATE, row>(mq, contexts, lanes));
      if (!worth_a_sign<3>(lanes, found)) return;
      if (row < 3) due |= keep(found, open & kAll<4 << row>);
      column.set_significant<SHORT, row>(mq, contexts, found);
    });
    at->visited = due;
    column.write(stripe, x);
  }
}

// Here each lane takes its own next sample of two columns, as no context
// depends on a decision. The two have a nibble each, in the first's `refined`
// too.
J2K_INLINE void refine(MqLanes& mq, Contexts& contexts, const Stripe& stripe) {
  Bytes alone = contexts[kMagnitude], near = contexts[kMagnitude + 1];
  Bytes again = contexts[kMagnitude + 2];
  for (u32 x = 0; x < stripe.width; x += 2) {
    Column* at = stripe.columns + x;
    auto both = [&](auto rows_of) J2K_LAMBDA {
      return down(rows_of(at), 1) | up(rows_of(at + 1), 3);
    };
    Bytes due = both([&](const Column* column) J2K_LAMBDA {
      return stripe.rows & column->significant & ~column->visited;
    });
    if (!any_bits(due)) continue;
    Bytes crowded = both([&](const Column* column) J2K_LAMBDA {
      Bytes sides = column[-1].significant | column[1].significant;
      return (sides | adjacent(sides | column->significant)) & kAll<kAllRows>;
    });
    const Bytes old = std::exchange(at->refined, due);
    const Bytes lonely = due & ~(old | crowded), fresh = ~old & crowded;
    Bytes ones{};
    do {
      if (kVectorBytes == 32) forget_loads(); // as in decide_among()
      Bytes one = due & -due;
      due ^= one;
      Mask not_again = is_zero(one & old);
      Mask not_near = is_zero(one & fresh);
      Mask not_alone = is_zero(one & lonely);
      auto context = [&]() J2K_LAMBDA {
        return drop(not_again, again) | drop(not_near, near) |
               drop(not_alone, alone);
      };
      Bytes change;
      ones |= keep(top_bit(mq.decide<SHORT>(context, change)), one);
      alone ^= drop(not_alone, change);
      near ^= drop(not_near, change);
      again ^= drop(not_again, change);
    } while (any_bits(due));
    record(stripe, x, up(ones, 1) & kAll<kAllRows>);
    record(stripe, x + 1, down(ones, 3) & kAll<kAllRows>);
  }
  contexts[kMagnitude] = alone;
  contexts[kMagnitude + 1] = near;
  contexts[kMagnitude + 2] = again;
}

J2K_INLINE void clean_up(
    MqLanes& mq, Contexts& contexts, const LaneSettings& settings,
    const Stripe& stripe) {
  for (u32 x = 0; x < stripe.width; ++x) {
    Column* at = stripe.columns + x;
    Bytes due =
        stripe.rows & stripe.within[x] & ~(at->significant | at->visited);
    at->visited = Bytes{};
    if (!any_bits(due)) continue;
    Bytes around = at[-1].significant | at->significant | at[1].significant;
    Mask run = is_zero(around | (due ^ kAll<kAllRows>));
    due = drop(run, due);

    LiveColumn column(at, settings);
    Bytes first{};
    if (Mask lanes = has<2>(due); any(lanes)) {
      first = column.decide_zero<CLEANUP, 0>(mq, contexts, lanes, run);
    } else if (any(run)) {
      first = decide_among<LONG, 0>(mq, contexts + kRun, {}, Mask{}, run);
    }
    // The rows known to become significant.
    Bytes known = keep(top_bit(first), kAll<2>);
    if (Mask ended = top_bit(keep(run, first)); any(ended)) {
      Bytes row =
          select(mq.decide_uniform<LONG>(ended), kAll<8>, keep(ended, kAll<2>));
      row = select(mq.decide_uniform<SHORT>(ended), row + row, row);
      known = select(ended, row, known);
      due |= -(row + row);
    } else if (!any_bits(due)) {
      continue;
    }
    unrolled<4>([&](auto row) J2K_LAMBDA {
      Mask found = has<2 << row>(known);
      Mask lanes = has<2 << row>(due);
      if (row > 0 && any(lanes)) {
        found |= top_bit(column.decide_zero<CLEANUP, row>(mq, contexts, lanes));
      }
      if (worth_a_sign<2>(lanes, found))
        column.set_significant<LONG, row>(mq, contexts, found);
    });
    column.write(stripe, x);
  }
}

} // namespace j2k::cpu::J2K_SIMD::classic
