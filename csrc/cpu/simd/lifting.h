// The wavelet's lifting steps, on a few rows at a time.
//
// Both directions use one recurrence. Given the samples (a, b) at positions
// (p, p + 1) and the previous b, a step lifts a and leaves the pair at
// (p - 1, p). Along a row, "previous" is the lane before; down a column, it is
// what the same step saw in the last pair of rows. So a loop can do several
// steps in registers, and the output lags by kSteps positions.
#pragma once

#include "cpu/simd/rows.h"
#include "cpu/simd/shuffle.h"
#include "portable/sample.h"

namespace j2k::cpu::J2K_SIMD {

// Samples are T: i16 or i32 for 5/3, float for 9/7.
template <class T>
class Lifting {
 public:
  using V = Vector<T>;
  using Mask = decltype(V{} < V{});
  static constexpr bool kFloat = std::is_same_v<T, float>;
  static constexpr u32 kN = kLanes<T>, kSteps = kFloat ? 4 : 2;

  // Says which of kN pairs of positions, one in each lane, are at or beyond the
  // ends of a row or a column. Samples beyond an end are kept at 0. At the end,
  // the sum of the neighbours is doubled, which mirrors the one that is there.
  struct Edge {
    // Index 0 is for the second input, and s + 1 for what step s lifts.
    Mask inside[kFloat ? 2 : kSteps + 1];
    // By step: for 9/7 its weight times 0, 1 or 2, and for 5/3 where to double.
    V factor[kSteps];
    bool lone; // whether the ends are the same sample

    // Lane 0 has its first input at `position`.
    void set(i64 position, i64 first, i64 last) {
      using Lane = LaneOf<Mask>;
      auto relative = [&](i64 x) {
        return Lane(std::clamp<i64>(x - position, -8, 128));
      };
      const Lane low = relative(first), high = relative(last);
      unrolled<kSteps + 1>([&](auto i) J2K_LAMBDA {
        Mask p = generate<Mask>([=](u32 n) { return Lane(2 * n + 1 - i); });
        Mask within = (p >= low) & (p <= high), end = (p == low) | (p == high);
        if constexpr (i < sizeof inside / sizeof(Mask)) inside[i] = within;
        if constexpr (i > 0 && kFloat) {
          V weight = splat(lifting_weight(i - 1));
          factor[i - 1] = masked(weight + masked(weight, end), within);
        } else if constexpr (i > 0) {
          factor[i - 1] = end;
        }
      });
      lone = first == last;
    }
  };

  // The shape of a level's rows, which are made of pairs of vectors.
  struct Across {
    Edge edges[3]; // of the first pair, and of those from `plain` on
    u32 pairs, plain;

    static u32 pairs_for(u32 width) { return ceil_div(width + kSteps, 2 * kN); }
    void set(u32 x0, u32 x1) {
      const u32 left = x0 & ~1u;
      pairs = pairs_for(x1 - left);
      plain = max((x1 - left) / (2 * kN), 1u);
      edges[0].set(left, x0, x1 - 1);
      for (u32 i = plain; i < pairs; ++i) {
        edges[1 + i - plain].set(i64(left) + 2 * kN * i, x0, x1 - 1);
      }
    }
  };

  // Rows of a band. For 9/7, a sample is its coefficient times `scale`.
  template <class C>
  struct Input : Rows<const C> {
    float scale;
  };

  // Watches 16-bit samples for any that is not within `safe` of 0, which is a
  // power of two.
  class Watch {
   public:
    explicit Watch(i32 safe) : safe_(splat(i16(safe))) {}
    J2K_INLINE void note(V v) {
      if constexpr (sizeof(T) == 2) seen_ |= plus(v, safe_);
    }
    bool all_safe() const {
      return !any(Ints((seen_ & -(safe_ + safe_)) != 0));
    }

   private:
    Shorts safe_, seen_{};
  };

  J2K_INLINE static V input(const auto* from, float scale) {
    if constexpr (!kFloat && sizeof(*from) == sizeof(T)) {
      return load<V>(from);
    } else if constexpr (!kFloat) {
      return load_ints(from);
    } else if constexpr (std::is_same_v<decltype(*from), const float&>) {
      return load<V>(from) * scale;
    } else {
      return to_floats(load_ints(from)) * scale;
    }
  }

  // Lifts along the rows. In `out`, vectors of even and odd columns take turns.
  // If SMOOTH, `high` is all zeros.
  template <bool SMOOTH, class L, class H>
  [[gnu::noinline]] static void along(
      const Across& across, const Input<L>& low_rows, const Input<H>& high_rows,
      const Rows<T>& out_rows, Watch& watch) {
    // Without copies, these would be read again after each store.
    const Input<L> low = low_rows;
    const Input<H> high = high_rows;
    const Rows<T> out = out_rows;
    Watch local = watch;
    auto from_bands = [&](u32 y, size_t x, V& a, V& b,
                          const Edge* edge) J2K_LAMBDA {
      a = input(low.row(y) + x, low.scale);
      if (!SMOOTH) b = input(high.row(y) + x, high.scale);
      if (edge) a = masked(a, edge->inside[1]), b = masked(b, edge->inside[0]);
      local.note(a), local.note(b);
      if (!std::is_same_v<L, float>) fetch_ahead(low, y, x);
      if (!SMOOTH) fetch_ahead(high, y, x);
    };
    auto from_out = [&](u32 y, size_t x, V& a, V& b, const Edge*) J2K_LAMBDA {
      a = load<V>(out.row(y) + 2 * x), b = load<V>(out.row(y) + 2 * x + kN);
    };
    // Four steps in one loop would be a longer chain of results than a
    // processor can look past.
    two_steps_along<0, SMOOTH>(across, out, from_bands);
    if constexpr (kFloat) two_steps_along<2, false>(across, out, from_out);
    watch = local;
  }

  // Lifts down what along() has written, up to kN pairs of rows, and puts the
  // columns in order. `history` carries kSteps rows from one call to the next.
  // If SMOOTH, the odd rows are always zeros, and need not have been written.
  template <bool SMOOTH, bool EDGE>
  [[gnu::noinline]] static void down(
      const Rows<T>& strip, u32 pairs, T* history, const Edge& edge) {
    const Rows<T> rows = strip; // as in along()
    for (size_t x = 0; x < 2 * kN * pairs; x += 2 * kN) {
      V before[2 * kSteps];
      unrolled<2 * kSteps>([&](auto n) J2K_LAMBDA {
        before[n] = SMOOTH && n < 2 ? V{} : load<V>(history + n * kN);
      });
#pragma GCC unroll 2
      for (u32 pair = 0; pair < rows.count / 2; ++pair) {
        T *even = rows.row(2 * pair) + x, *odd = even + rows.pitch;
        V a[2], b[2];
        unrolled<2>([&](auto i) J2K_LAMBDA {
          a[i] = load<V>(even + i * kN);
          b[i] = SMOOTH ? V{} : load<V>(odd + i * kN);
        });
        auto lanes = [&](const auto& v) J2K_LAMBDA { return splat(v[pair]); };
        unrolled<2 * kSteps>([&](auto n) J2K_LAMBDA {
          V &first = a[n % 2], &second = b[n % 2];
          step<n / 2, SMOOTH, EDGE>(
              first, second, std::exchange(before[n], second), edge, lanes);
        });
        store_zipped(even, a[0], a[1]), store_zipped(odd, b[0], b[1]);
      }
      unrolled<2 * kSteps>([&](auto n) J2K_LAMBDA {
        if (!SMOOTH || n >= 2) store(history + n * kN, before[n]);
      });
      history += 2 * kSteps * kN;
    }
  }

 private:
  template <class C>
  J2K_INLINE static void fetch_ahead(const Input<C>& rows, u32 y, size_t x) {
    prefetch(rows.row(y) + x, 2 * rows.pitch * sizeof(C), 1);
  }

  J2K_INLINE static V plus(V a, V b) {
    if constexpr (kFloat) {
      return a + b;
    } else {
      return V(Unsigned<V>(a) + Unsigned<V>(b));
    }
  }
  J2K_INLINE static V masked(V v, Mask mask) { return V(Mask(v) & mask); }

  // The vector form of lift(), within the recurrence. lanes() gives the parts
  // of `edge` that apply.
  template <u32 S, bool SMOOTH, bool EDGE>
  J2K_INLINE static void step(
      V& a, V& b, V before, const Edge& edge, auto lanes) {
    V sum = plus(before, b);
    if constexpr (SMOOTH && S == 0) {
      b = a;
    } else if constexpr (kFloat) {
      b = fused(
          EDGE ? lanes(edge.factor[S]) : splat(lifting_weight(S)), sum, a);
    } else {
      if (EDGE) sum = plus(sum, sum & lanes(edge.factor[S]));
      b = plus(a, S ? sum >> 1 : -(plus(sum, splat<T>(2)) >> 2));
      if (EDGE) b &= lanes(edge.inside[S + 1]);
      if (EDGE && S == 1 && edge.lone) stay_a_branch(), b /= 2;
    }
    a = before;
  }

  // Steps FIRST and FIRST + 1, on the vectors that read() gives.
  template <u32 FIRST, bool SMOOTH, class F>
  J2K_INLINE static void two_steps_along(
      const Across& across, Rows<T> out, F read) {
    const size_t plain = across.plain * kN, end = across.pairs * kN;
    for (u32 y = 0; y < out.count; ++y) {
      V carry[kSteps]{};
      auto lift = [&](size_t x, auto at_edge, const Edge& edge) J2K_LAMBDA {
        V a, b{};
        read(y, x, a, b, at_edge ? &edge : nullptr);
        unrolled<2>([&](auto n) J2K_LAMBDA {
          constexpr u32 s = FIRST + n;
          V before = SMOOTH && !s ? b : shift_in(std::exchange(carry[s], b), b);
          step<s, SMOOTH, at_edge>(a, b, before, edge, std::identity());
        });
        store(out.row(y) + 2 * x, a), store(out.row(y) + 2 * x + kN, b);
      };
      const Edge* edge = across.edges;
      size_t x = kN;
      lift(0, std::true_type(), *edge++);
#pragma GCC unroll 2
      for (; x < plain; x += kN) lift(x, std::false_type(), *edge);
      for (; x < end; x += kN) lift(x, std::true_type(), *edge++);
    }
  }
};

} // namespace j2k::cpu::J2K_SIMD
