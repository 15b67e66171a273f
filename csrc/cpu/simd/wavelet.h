// Synthesis, a few rows at a time, pulled through all levels of a Plane.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/lifting.h"

namespace j2k::cpu::J2K_SIMD {

// Samples are T: i16 or i32 for 5/3, float for 9/7. Coefficients are C.
template <class T, class C>
class Synthesis {
 public:
  // The working memory for a part of a Plane.
  static size_t bytes(const Plane& plane, u32 width) {
    size_t samples = 2 * pitch_for(width + 2 * kSteps + 1) + 4 * kN;
    for (u32 i = 0; i < plane.levels; ++i, width = ceil_div(width, 2)) {
      width += 2 * kSteps;
      const size_t pitch = pitch_for(width + 1);
      samples += kSteps * pitch +
                 std::clamp(kStrip, 2 * kFewest * pitch, 2 * kN * pitch);
    }
    return samples * sizeof(T) + plane.levels * sizeof(LevelState);
  }

  // `safe` is a power of two: see exact().
  Synthesis(
      const Piece& piece, const Plane& plane, const Coefficients* coefficients,
      Rect part, i32 safe, u8* memory)
      : watch_(safe), part_(part), level_count_(plane.levels) {
    levels_ = reinterpret_cast<LevelState*>(memory);
    T* free = reinterpret_cast<T*>(levels_ + level_count_);
    auto allocate = [&](size_t samples) {
      return std::exchange(free, free + samples);
    };
    const size_t widest = pitch_for(part.width() + 2 * kSteps + 1);
    zeros_ = allocate(widest);
    std::memset(zeros_, 0, widest * sizeof(T));
    if (!level_count_) lone_row_ = allocate(widest);

    const Band* bands = &piece.bands[plane.first_band];
    auto source = [&](u32 band, Rect area, u32 x) {
      return BandReader(bands[band], coefficients[band], area, x);
    };
    Rect wanted = part;
    u32 left = part.x0;
    for (u32 i = level_count_; i--;) {
      const Level& planned = piece.levels[plane.first_level + i];
      LevelState& level = *new (levels_ + i) LevelState;
      level.end = ceil_div(wanted.y1, 2) + kLag;
      Rect area = level.area = widened(wanted) & planned.area;
      wanted = area.band(0), left = area.x0 / 2;
      if (area.empty()) continue;
      level.low_scale = planned.low_scale;
      for (u32 o = 1; o < 4; ++o) {
        level.bands[o - 1] = source(3 * i + o, area.band(o), left);
      }
      level.across.set(area.x0, area.x1);
      level.next = area.y0 / 2;
      const size_t pitch = pitch_for(area.x1 - 2 * left);
      level.most = std::clamp<u32>(kStrip / (2 * pitch), kFewest, kN);
      level.most = min(level.most, level.end - level.next);
      level.strip = {allocate(2 * level.most * pitch), pitch, 0};
      level.history = allocate(kSteps * pitch);
      std::memset(level.history, 0, kSteps * pitch * sizeof(T));
    }
    lowest_ = source(0, wanted, left);
  }

  // Row y of the part and any that are ready after it, with a vector to spare
  // in each. Rows are asked for in order.
  Rows<const T> rows(u32 y) {
    if (level_count_) return rows_of(level_count_ - 1, part_.x0, y);
    const auto from = lowest_.rows(y, zeros_);
    for (u32 x = 0; x < part_.width(); x += kN) {
      auto samples = Lift::input(from.data + x, from.scale);
      if constexpr (sizeof(T) == 2) {
        auto lane = generate<Shorts>([](u32 i) { return i16(i); });
        watch_.note(samples & (lane < i16(part_.width() - x)));
      }
      store(lone_row_ + x, samples);
    }
    return {lone_row_, 0, 1};
  }

  // Whether all that went into any level was within `safe` of 0. If it is 2^12,
  // no 16-bit sum has overflowed, and the results are within 2^14.
  bool exact() const { return watch_.all_safe(); }

 private:
  using Lift = Lifting<T>;
  template <class X>
  using Input = typename Lift::template Input<X>;
  static constexpr u32 kN = Lift::kN, kSteps = Lift::kSteps;
  static constexpr u32 kLag = kSteps / 2; // in pairs of rows
  // A strip has up to kStrip samples, so that it stays in the nearest cache.
  // However wide the rows are, it has room for kFewest pairs of them.
  static constexpr size_t kStrip = (16 << 10) / sizeof(T);
  static constexpr u32 kFewest = 2;

  // The rows of a band, from one column on.
  struct BandReader {
    BandReader() = default;
    BandReader(const Band& band, Coefficients from, Rect area, u32 x)
        : pitch(from.pitch / sizeof(C)), scale(band.scale) {
      if (!from.data || area.empty()) return;
      y0 = area.y0, y1 = area.y1;
      data = reinterpret_cast<const C*>(from.data) +
             (y0 - band.area.y0) * pitch + (i64(x) - band.area.x0);
    }
    bool has(u32 y) const { return y >= y0 && y < y1; }
    // From y on, as far as the band has all of them or none.
    Input<C> rows(u32 y, const void* zeros) const {
      if (has(y)) return {{data + (y - y0) * pitch, pitch, y1 - y}, scale};
      return {{static_cast<const C*>(zeros), 0, y < y0 ? y0 - y : kN}, scale};
    }

    const C* data = nullptr;
    size_t pitch = 0;
    u32 y0 = 0, y1 = 0;
    float scale = 0;
  };

  struct LevelState {
    typename Lift::Across across;
    Rect area;
    BandReader bands[3];
    float low_scale;
    u32 next, end, most; // pairs of rows to take in, and how many at a time
    Rows<T> strip;       // the last that were put out
    T* history;
  };

  // An odd multiple spreads a strip's rows over the cache's sets.
  static size_t pitch_for(u32 width) {
    return 2 * kN * (Lift::Across::pairs_for(width) | 1);
  }

  // A false edge spoils kSteps samples.
  static Rect widened(Rect r) {
    if (r.empty()) return {};
    auto less = [](u32 x) { return x - min(x, kSteps); };
    auto more = [](u32 x) { return x + min(~x, kSteps); };
    return {less(r.x0), less(r.y0), more(r.x1), more(r.y1)};
  }

  // The result of level i, from row y and column x on.
  Rows<const T> rows_of(u32 i, u32 x, u32 y) {
    LevelState& level = levels_[i];
    while (level.next <= y / 2 + kLag) advance(i);
    const u32 count = 2 * (level.next - kLag) - y;
    const T* row = level.strip.row(level.strip.count - count);
    return {
        row + (i64(x) - (level.area.x0 & ~1u) + kSteps), level.strip.pitch,
        count};
  }

  // Level i's input from the one before, like BandReader::rows().
  Input<T> low_rows(u32 i, u32 y) {
    const LevelState& level = levels_[i];
    const Rect low = level.area.band(0);
    Rows<const T> rows{zeros_, 0, y < low.y0 ? low.y0 - y : kN};
    if (!low.empty() && y >= low.y0 && y < low.y1) {
      rows = rows_of(i - 1, level.area.x0 / 2, y);
      rows.count = min(rows.count, low.y1 - y);
    }
    return {rows, level.low_scale};
  }

  // Takes in some pairs of rows, and puts out those kLag before them.
  [[gnu::noinline]] void advance(u32 i) {
    LevelState& level = levels_[i];
    const u32 first = level.next, pairs = min(level.most, level.end - first);
    level.next += pairs, level.strip.count = 2 * pairs;
    const auto& [hl, lh, hh] = level.bands;
    auto reader = [this](const BandReader& band) {
      return [&band, this](u32 y) { return band.rows(y, zeros_); };
    };
    if (i) {
      lift_rows(level, 0, hl, [&](u32 y) { return low_rows(i, y); });
    } else {
      lift_rows(level, 0, hl, reader(lowest_));
    }
    // Lossy images often have no fine detail, above all in their colour.
    const bool smooth = Lift::kFloat && !lh.data && !hh.data;
    if (!smooth) lift_rows(level, 1, hh, reader(lh));

    const Rect& area = level.area;
    const i64 top = 2 * i64(first), bottom = top + 2 * pairs;
    typename Lift::Edge edge;
    auto down = [&]<bool EDGE>(std::bool_constant<EDGE>) {
      (smooth ? Lift::template down<Lift::kFloat, EDGE>
              : Lift::template down<false, EDGE>)(level.strip,
                                                  level.across.pairs,
                                                  level.history, edge);
    };
    if (top >= i64(area.y0) + kSteps && bottom <= area.y1) {
      return down(std::false_type());
    }
    edge.set(top, area.y0, area.y1 - 1);
    down(std::true_type());
  }

  // Fills the strip's even or odd rows, and lifts along them.
  template <class F>
  J2K_INLINE void lift_rows(
      LevelState& level, u32 odd, const BandReader& band, F low_rows) {
    const Rows<T> strip = level.strip;
    for (u32 left = strip.count / 2; left;) {
      const u32 y = level.next - left;
      const auto low = low_rows(y);
      const auto high = band.rows(y, zeros_);
      const Rows<T> out{
          strip.row(strip.count - 2 * left + odd), 2 * strip.pitch,
          min(left, min(low.count, high.count))};
      if (band.has(y)) {
        Lift::template along<false>(level.across, low, high, out, watch_);
      } else if (low.pitch) {
        Lift::template along<Lift::kFloat>(
            level.across, low, high, out, watch_);
      } else {
        for (u32 n = 0; n < out.count; ++n) {
          std::memset(out.row(n), 0, strip.pitch * sizeof(T));
        }
      }
      left -= out.count;
    }
  }

  typename Lift::Watch watch_;
  Rect part_;
  u32 level_count_;
  LevelState* levels_;
  BandReader lowest_;
  T *zeros_, *lone_row_;
};

} // namespace j2k::cpu::J2K_SIMD
