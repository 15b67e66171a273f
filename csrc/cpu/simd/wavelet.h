// Synthesis, two rows at a time, pulled through all levels of a Plane.
//
// Both directions use one recurrence. Given the samples (a, b) at positions
// (p, p + 1) and the previous b, a step lifts a and leaves the pair at
// (p - 1, p). Along a row, "previous" is the lane before; down a column, it is
// what the same step saw in the last pair of rows. So a loop can do steps of
// both directions in registers, and the output lags by kSteps positions.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/shuffle.h"

namespace j2k::cpu::J2K_SIMD {

// Samples are T: i16 or i32 for 5/3, float for 9/7. Coefficients are C.
template <class T, class C>
class Synthesis {
 public:
  // The working memory for a part of a Plane.
  static size_t bytes(const Plane& plane, u32 width) {
    size_t samples = 2 * (width + 2 * kSteps) + (plane.levels + 2) * 10 * kN;
    return (kSteps + 4) * samples * sizeof(T) +
           plane.levels * sizeof(LevelState);
  }

  // `safe` is a power of two: see exact().
  Synthesis(
      const Piece& piece, const Plane& plane, const Coefficients* coefficients,
      Rect part, i32 safe, u8* memory)
      : part_(part), level_count_(plane.levels), safe_(safe) {
    levels_ = reinterpret_cast<LevelState*>(memory);
    T* free = reinterpret_cast<T*>(levels_ + level_count_);
    auto allocate = [&](size_t samples) {
      return std::exchange(free, free + round_up(samples, kN));
    };
    size_t widest = part.width() + 2 * kSteps + 4 * kN;
    zeros_ = allocate(widest);
    work_ = allocate(2 * (widest + kSteps));
    std::memset(zeros_, 0, widest * sizeof(T));

    const Band* bands = &piece.bands[plane.first_band];
    auto source = [&](u32 band, Rect area, u32 x) {
      return BandReader(bands[band], coefficients[band], area, x);
    };
    Rect wanted = part;
    for (u32 i = level_count_; i--;) {
      const Level& planned = piece.levels[plane.first_level + i];
      LevelState& level = *new (levels_ + i) LevelState;
      Rect area = level.area = widened(wanted) & planned.area;
      wanted = area.band(0);
      if (area.empty()) continue;
      level.low_scale = i ? planned.low_scale : 1.f;
      for (u32 o = 1; o < 4; ++o) {
        level.bands[o - 1] = source(3 * i + o, area.band(o), area.x0 / 2);
      }
      level.lay_out();
      level.history = allocate(2 * kSteps * kN * level.vectors);
      std::memset(level.history, 0, 2 * kSteps * sizeof(V) * level.vectors);
      for (T*& row : level.rows) row = allocate(2 * kN * (level.vectors + 1));
    }
    lowest_ = source(0, wanted, wanted.x0);
    lowest_area_ = wanted;
    lowest_row_ = allocate(wanted.width() + 3 * kN) + kN;
  }

  // Row y of the part, and a vector to spare. Rows are asked for in order.
  const T* row(u32 y) { return row_of(level_count_, part_.x0, y); }

  // Whether all that went into any level was within `safe` of 0. If it is 2^12,
  // no 16-bit sum has overflowed, and the results are within 2^14.
  bool exact() const {
    return !any(Ints(Shorts(seen_ & i16(-2 * safe_)) != 0));
  }

 private:
  using V = Vector<T>;
  using Mask = decltype(V{} < V{});
  static constexpr bool kFloat = std::is_same_v<T, float>;
  static constexpr u32 kN = kLanes<T>, kSteps = kFloat ? 4 : 2;
  static constexpr u32 kLag = kSteps / 2; // in pairs

  // Samples beyond an edge are made 0, and at the edge the sum of the
  // neighbours is doubled, which mirrors. Index 0 is for the second input, and
  // s + 1 for the sample that step s lifts.
  struct Edge {
    Mask inside[kSteps + 1], twice[kSteps + 1];

    // Lane i has its first input at position + i * spacing.
    void set(i64 position, i64 spacing, i64 first, i64 last) {
      using Lane = LaneOf<Mask>;
      auto relative = [&](i64 x) {
        return Lane(std::clamp<i64>(x - position, -8, 128));
      };
      Mask p =
          generate<Mask>([](u32 i) { return Lane(i); }) * Lane(spacing) + 1;
      for (u32 s = 0; s <= kSteps; ++s, p -= 1) {
        inside[s] = (p >= relative(first)) & (p <= relative(last));
        twice[s] = (p == relative(first)) | (p == relative(last));
      }
    }
  };

  // The rows of a band, from one column on.
  struct BandReader {
    BandReader() = default;
    BandReader(const Band& band, Coefficients from, Rect area, u32 x)
        : pitch(from.pitch), y0(area.y0), scale(band.scale) {
      if (!from.data || area.empty()) return;
      rows = area.height();
      data = from.data + (y0 - band.area.y0) * pitch +
             (i64(x) - band.area.x0) * i64(sizeof(C));
    }
    bool has(u32 y) const { return y - y0 < rows; }
    const C* row(u32 y, const void* zeros) const {
      return static_cast<const C*>(has(y) ? data + (y - y0) * pitch : zeros);
    }

    const u8* data = nullptr;
    size_t pitch = 0;
    u32 y0 = 0, rows = 0;
    float scale = 0;
  };

  struct LevelState {
    Edge edges[3]; // of the first vector, and of those from `plain` on
    Rect area;
    BandReader bands[3];
    float low_scale;
    u32 vectors, plain;
    u32 next; // pair of rows to take in
    T *history, *rows[2];

    void lay_out() {
      u32 left = area.x0 & ~1u, width = area.x1 - left;
      vectors = ceil_div(width + kSteps, 2 * kN);
      plain = max(width / (2 * kN), 1u);
      next = area.y0 / 2;
      edges[0].set(left, 2, area.x0, area.x1 - 1);
      for (u32 i = plain; i < vectors; ++i) {
        edges[1 + i - plain].set(
            i64(left) + 2 * kN * i, 2, area.x0, area.x1 - 1);
      }
    }
  };

  // A false edge spoils kSteps samples.
  static Rect widened(Rect r) {
    if (r.empty()) return {};
    auto less = [](u32 x) { return x - min(x, kSteps); };
    auto more = [](u32 x) { return x + min(~x, kSteps); };
    return {less(r.x0), less(r.y0), more(r.x1), more(r.y1)};
  }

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

  J2K_INLINE static V plus(V a, V b) {
    if constexpr (kFloat) {
      return a + b;
    } else {
      return V(Unsigned<V>(a) + Unsigned<V>(b));
    }
  }
  J2K_INLINE static V masked(V v, Mask mask) { return V(Mask(v) & mask); }

  // The vector form of lift(), within the recurrence.
  template <u32 S, bool EDGE>
  J2K_INLINE static void step(V& a, V& b, V before, const Edge& edge) {
    V sum = plus(before, b);
    if (EDGE) sum = plus(sum, masked(sum, edge.twice[S + 1]));
    if constexpr (kFloat) {
      b = fused(splat(lifting_weight(S)), sum, a);
    } else {
      b = plus(a, S ? sum >> 1 : -(plus(sum, splat<T>(2)) >> 2));
    }
    if (EDGE) b = masked(b, edge.inside[S + 1]);
    a = before;
  }

  J2K_INLINE static void note(Shorts& seen, V v, V safe) {
    if constexpr (sizeof(T) == 2) seen |= plus(v, safe);
  }

  // Steps FIRST to END - 1 on a pair of rows, of which the first kSteps go
  // along the rows and the rest down the columns. `work_` holds what is
  // between. If ROWS is 1, the second row is all zeros.
  template <u32 FIRST, u32 END, u32 ROWS, bool Y_EDGE>
  [[gnu::noinline]] void lift(LevelState& level, const T* ll, u32 pair) {
    const Rect& area = level.area;
    const C* hl = level.bands[0].row(pair, zeros_);
    const C* lh = level.bands[1].row(pair, zeros_);
    const C* hh = level.bands[2].row(pair, zeros_);
    const float scales[4] = {
        level.low_scale, level.bands[0].scale, level.bands[1].scale,
        level.bands[2].scale};
    const bool halve_x = !kFloat && area.width() == 1;
    const bool halve_y = !kFloat && area.height() == 1;
    const i64 ahead = max(level.bands[0].pitch, level.bands[1].pitch);
    const u32 row_bytes = level.vectors * kN * sizeof(C);
    for (u32 i = 0; FIRST == 0 && i < row_bytes; i += 64) {
      prefetch(hl, ahead + i, 1);
      if (ROWS == 2) prefetch(lh, ahead + i, 1), prefetch(hh, ahead + i, 1);
    }
    Edge y_edge;
    if (Y_EDGE) y_edge.set(2 * i64(pair), 0, area.y0, area.y1 - 1);
    T *work = work_, *history = level.history,
      *rows[2] = {level.rows[0], level.rows[1]};
    V carry[2][kSteps]{}, safe = splat(T(safe_));
    Shorts seen = seen_;

    auto lift_vector = [&](size_t x, auto x_edge, const Edge& edge) J2K_LAMBDA {
      constexpr bool X_EDGE = decltype(x_edge)::value;
      V v[2][2]{};
      if constexpr (FIRST == 0) {
        v[0][0] = input(ll + x, scales[0]), v[0][1] = input(hl + x, scales[1]);
      }
      if constexpr (FIRST == 0 && ROWS == 2) {
        v[1][0] = input(lh + x, scales[2]), v[1][1] = input(hh + x, scales[3]);
      }
      unrolled<2 * ROWS>([&](auto i) J2K_LAMBDA {
        V& sample = v[i / 2][i % 2];
        if (FIRST) sample = load<V>(work + 4 * x + i * kN);
        if (!FIRST && X_EDGE) sample = masked(sample, edge.inside[1 - i % 2]);
        if (!FIRST) note(seen, sample, safe);
      });
      unrolled<2 * (END - FIRST)>([&](auto n) J2K_LAMBDA {
        constexpr u32 s = (FIRST + n / 2) % kSteps, i = n % 2;
        if constexpr (FIRST + n / 2 < kSteps) {
          if (i >= ROWS) return;
          V &a = v[i][0], &b = v[i][1];
          step<s, X_EDGE>(
              a, b, shift_in(std::exchange(carry[i][s], b), b), edge);
          if (X_EDGE && s + 1 == kSteps && halve_x) b /= 2;
        } else {
          V &a = v[0][i], &b = v[1][i];
          T* slot = history + 2 * kSteps * x + (2 * s + i) * kN;
          V before = load<V>(slot);
          store(slot, b);
          step<s, Y_EDGE>(a, b, before, y_edge);
          if (Y_EDGE && s + 1 == kSteps && halve_y) b /= 2;
        }
      });
      unrolled<4>([&](auto i) J2K_LAMBDA {
        constexpr u32 r = i / 2, half = i % 2;
        if constexpr (END < 2 * kSteps) {
          if (r < ROWS) store(work + 4 * x + i * kN, v[r][half]);
        } else if (half) {
          store_zipped(rows[r] + 2 * x, v[r][0], v[r][1]);
        }
      });
    };
    const size_t end = level.vectors * kN;
    const size_t plain = FIRST < kSteps ? level.plain * kN : end;
    const Edge* edge = level.edges;
    for (size_t x = 0; x < end;) {
      if (FIRST < kSteps) lift_vector(x, std::true_type(), *edge++), x += kN;
      for (; x < plain; x += kN) lift_vector(x, std::false_type(), *edge);
    }
    seen_ = seen;
  }

  // Takes in a pair of rows, and puts out the pair kLag before it. One loop
  // would be a longer chain of results than a processor can look past.
  template <u32 ROWS>
  void lift_pair(LevelState& level, const T* ll, u32 pair) {
    constexpr u32 kLast = kSteps - 2;
    if constexpr (kFloat) lift<0, kLast, ROWS, false>(level, ll, pair);
    u64 y = 2 * u64(pair);
    if (y >= u64(level.area.y0) + kSteps && y + 1 < level.area.y1) {
      lift<kLast, 2 * kSteps, ROWS, false>(level, ll, pair);
    } else {
      lift<kLast, 2 * kSteps, ROWS, true>(level, ll, pair);
    }
  }

  // Row y of the result of `count` levels, from column x.
  const T* row_of(u32 count, u32 x, u32 y) {
    if (!count) return lowest_row(y) + (i64(x) - lowest_area_.x0);
    LevelState& level = levels_[count - 1];
    const Rect& area = level.area;
    Rect low = area.band(0);
    while (level.next <= y / 2 + kLag) {
      u32 pair = level.next++;
      bool present = !low.empty() && pair >= low.y0 && pair < low.y1;
      const T* ll = present ? row_of(count - 1, area.x0 / 2, pair) : zeros_;
      // Lossy images often have no fine detail, above all in their colour.
      bool smooth =
          kFloat && !level.bands[1].has(pair) && !level.bands[2].has(pair);
      smooth ? lift_pair<kFloat ? 1 : 2>(level, ll, pair)
             : lift_pair<2>(level, ll, pair);
    }
    return level.rows[y % 2] + (i64(x) - (area.x0 & ~1u) + kSteps);
  }

  const T* lowest_row(u32 y) {
    const C* from = lowest_.row(y, zeros_);
    u32 width = lowest_area_.width();
    for (u32 x = 0; x < width; x += kN) {
      store(lowest_row_ + x, input(from + x, lowest_.scale));
    }
    store(lowest_row_ + width, V{});
    for (u32 x = 0; x < width && !level_count_; x += kN) {
      note(seen_, load<V>(lowest_row_ + x), splat(T(safe_)));
    }
    return lowest_row_;
  }

  Shorts seen_{};
  Rect part_, lowest_area_;
  u32 level_count_;
  i32 safe_;
  LevelState* levels_;
  BandReader lowest_;
  T *zeros_, *work_, *lowest_row_;
};

} // namespace j2k::cpu::J2K_SIMD
