// The three coding passes, for a block in each byte lane. All lanes are at the
// same sample, and a step is skipped only if none of them has a decision there.
#pragma once

#include "cpu/classic_contexts.h"
#include "cpu/simd/classic_mq.h"

namespace j2k::cpu::J2K_SIMD::classic {

// A column of a stripe. Bits 1 to 4 are its rows; in `significant` and
// `negative`, bits 0 and 5 repeat the rows above and below.
struct Column {
  Bytes significant, negative;
  Bytes visited; // by this plane's propagation pass
  Bytes refined; // in any plane
};
inline constexpr u8 kAllRows = 0x1E;

// What differs between lanes, for the length of a pass.
struct LaneSettings {
  Bytes h_weight, v_weight, zero_offset; // see zero_label()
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

// A byte shifted as a word, where no set bit would leave it.
J2K_INLINE Bytes up(Bytes a, u32 count) {
  return Bytes(Words(a) << count);
}
J2K_INLINE Bytes down(Bytes a, u32 count) {
  return Bytes(Words(a) >> count);
}

// The rows next to any of `rows`; bits 1 to 4 alone are meaningful.
J2K_INLINE Bytes adjacent(Bytes rows) {
  return (rows + rows) | down(rows, 1);
}

J2K_INLINE void record(const Stripe& stripe, u32 x, Bytes rows) {
  stripe.plane[x] |= down(up(rows, 3), 4 - 4 * stripe.plane_nibble);
}

// Decodes with contexts[label - 1], in the lanes whose label is not 0.
template <u32 N>
J2K_INLINE Bytes decide_among(MqLanes& mq, Bytes* contexts, Bytes label) {
  Bytes picked[2] = {};
  unroll<N>([&](auto i) J2K_LAMBDA {
    Mask mine = equal(label, kAll<i + 1>);
    picked[i % 2] = i < 2 ? keep(mine, contexts[i])
                          : select(mine, contexts[i], picked[i % 2]);
  });
  Bytes context = picked[0] | picked[1], decision = mq.decide(context);
  forget_loads();
  unroll<N>([&](auto i) J2K_LAMBDA {
    contexts[i] = select(equal(label, kAll<i + 1>), context, contexts[i]);
  });
  return decision;
}

// RUN follows the zero contexts, so that one step can serve both.
inline constexpr u32 kRun = 9, kSign = 10, kMagnitude = 15;
using Contexts = Bytes[18];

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

  // Table D.1 for all orientations at once, as labels from 1, in an order of
  // its own. The horizontal and vertical counts make a key: 4h + v, or 4v + h
  // in HL, or 11 + h + v in HH. That gives a run of kLabels, along which the
  // diagonal count moves.
  template <u32 ROW>
  J2K_INLINE Bytes zero_label() const {
    static constinit Table<1> kFirst{0, 3, 6, 0, 4, 8, 8, 0,
                                     9, 9, 9, 0, 4, 8, 8, 8};
    static constinit Table<1> kLast{2, 3, 6, 0, 5, 8,  8,  0,
                                    9, 9, 9, 3, 7, 11, 11, 11};
    static constinit Table<1> kLabels{1, 2, 3, 4, 5, 6, 7, 4, 8, 9, 7, 4};
    Bytes h = count<ROW, kLevel, 5>(left_) + count<ROW, kLevel, 5>(right_);
    Bytes d = count<ROW, kAround, 1>(left_) + count<ROW, kAround, 1>(right_);
    Bytes v = count<ROW, kAround, 5>(significant_);
    Bytes key = (h & settings_.h_weight) + settings_.zero_offset +
                (v & settings_.v_weight);
    Bytes index = lookup(kFirst, key) + d, last = lookup(kLast, key);
    return lookup(kLabels, index < last ? index : last);
  }

  // Makes the sample significant in these lanes, and decodes its sign.
  template <u32 ROW>
  J2K_INLINE void set_significant(MqLanes& mq, Contexts& contexts, Mask lanes) {
    static constinit Table<1> kSigns([](u32 i) {
      auto sum = [](u32 pair) { return int(pair & 1) - int(pair >> 1 & 1); };
      auto [context, flip] = sign_context(sum(i), sum(i >> 2));
      return context - SIGN + 1 + 128 * flip;
    });
    Bytes index = count<ROW, kLevel, 1>(side_positive_) |
                  count<ROW, kLevel, 2>(side_negative_) |
                  count<ROW, kAround, 4, 1>(significant_ ^ negative_) |
                  count<ROW, kAround, 8, 1>(negative_);
    Bytes entry = keep(lanes, lookup(kSigns, index));
    Bytes decision = decide_among<5>(mq, contexts + kSign, entry & kAll<7>);
    decision ^= entry & settings_.flips_signs;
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
    static constinit Table<1> kCounts([](u32 i) {
      return WEIGHT * min(std::popcount(i >> ROW % 2 & WHICH), LIMIT);
    });
    return lookup(
        kCounts, ROW < 2 ? low_nibble(rows) : down(rows, 2) & kAll<15>);
  }

  const LaneSettings& settings_;
  Bytes left_, right_, side_positive_, side_negative_, significant_, negative_;
};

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
    unroll<4>([&](auto row) J2K_LAMBDA {
      Mask lanes = has(due, kAll<2 << row>);
      if (!any(lanes)) return;
      Bytes label = keep(lanes, column.zero_label<row>());
      Mask found = top_bit(decide_among<9>(mq, contexts, label));
      if (!any(found)) return;
      if (row < 3) due |= keep(found, open & kAll<4 << row>);
      column.set_significant<row>(mq, contexts, found);
    });
    at->visited = due;
    column.write(stripe, x);
  }
}

// Here each lane takes its own next row, as no context depends on a decision.
J2K_INLINE void refine(MqLanes& mq, Contexts& contexts, const Stripe& stripe) {
  Bytes alone = contexts[kMagnitude], near = contexts[kMagnitude + 1];
  Bytes again = contexts[kMagnitude + 2];
  for (u32 x = 0; x < stripe.width; ++x) {
    Column* at = stripe.columns + x;
    Bytes due = stripe.rows & at->significant & ~at->visited;
    if (!any_bits(due)) continue;
    Bytes sides = at[-1].significant | at[1].significant;
    Bytes crowded = sides | adjacent(sides | at->significant);
    Bytes old = at->refined, ones{};
    at->refined = due;
    Bytes lonely = due & ~(old | crowded), fresh = ~old & crowded;
    do {
      Bytes row = due & -due;
      due ^= row;
      Mask not_again = equal(row & old, Bytes{}),
           not_near = equal(row & fresh, Bytes{});
      Mask not_alone = equal(row & lonely, Bytes{});
      Bytes context = select(
          not_again, select(not_near, select(not_alone, Bytes{}, alone), near),
          again);
      ones |= keep(top_bit(mq.decide(context)), row);
      alone = select(not_alone, alone, context);
      near = select(not_near, near, context);
      again = select(not_again, again, context);
    } while (any_bits(due));
    record(stripe, x, ones);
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
    Mask run = equal(around | (due ^ kAll<kAllRows>), Bytes{});
    due = select(run, Bytes{}, due);

    LiveColumn column(at, settings);
    Bytes first{};
    if (Mask lanes = has(due, kAll<2>); any(lanes)) {
      Bytes label =
          select(run, kAll<kRun + 1>, keep(lanes, column.zero_label<0>()));
      first = decide_among<10>(mq, contexts, label);
    } else if (any(run)) {
      Bytes context = keep(run, contexts[kRun]);
      first = mq.decide(context);
      contexts[kRun] = select(run, context, contexts[kRun]);
    }
    // The rows known to become significant.
    Bytes known = keep(top_bit(first), kAll<2>);
    if (Mask ended = top_bit(keep(run, first)); any(ended)) {
      Bytes row =
          select(mq.decide_uniform(ended), kAll<8>, keep(ended, kAll<2>));
      row = select(mq.decide_uniform(ended), row + row, row);
      known = select(ended, row, known);
      due |= -(row + row);
    } else if (!any_bits(due)) {
      continue;
    }
    unroll<4>([&](auto row) J2K_LAMBDA {
      Mask found = has(known, kAll<2 << row>);
      if (Mask lanes = has(due, kAll<2 << row>); row > 0 && any(lanes)) {
        Bytes label = keep(lanes, column.zero_label<row>());
        found |= top_bit(decide_among<9>(mq, contexts, label));
      }
      if (any(found)) column.set_significant<row>(mq, contexts, found);
    });
    column.write(stripe, x);
  }
}

} // namespace j2k::cpu::J2K_SIMD::classic
