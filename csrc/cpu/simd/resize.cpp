// A vector's worth of output rows is filtered down the columns, then turned so
// that each row has a lane, filtered along the rows, and turned back.
#include "cpu/memory.h"
#include "cpu/resize_filter.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/writer.h"

namespace j2k::cpu::J2K_SIMD {
namespace {

constexpr u32 kN = kLanes<float>;

// The input is taken this many elements at a time, to stay in cache.
constexpr u32 kStretch = 384;

// What a pass filters.
enum class Signal { Samples, PresentSamples, Absence };

// Turns kN rows of `pitch` floats, from `rows`, into vectors, or back.
template <bool BACK>
J2K_INLINE void turn(
    float* rows, size_t pitch, Floats* vectors, size_t stride) {
  Words v[4];
  if constexpr (BACK) {
    for (u32 i = 0; i < 4; ++i) v[i] = Words(vectors[i * stride]);
    transpose(v);
    unrolled<kN>([&](auto r) J2K_LAMBDA {
      store_section<r / 4>(rows + r * pitch, v[r % 4]);
    });
  } else {
    for (u32 i = 0; i < 4; ++i)
      v[i] = load_sections(rows + i * pitch, 4 * pitch);
    transpose(v);
    for (u32 i = 0; i < 4; ++i) vectors[i * stride] = Floats(v[i]);
  }
}

class Resizer {
 public:
  Resizer(const Resize& resize, const Buffers& buffers, Rect part)
      : resize_(resize),
        buffers_(buffers),
        part_(part),
        columns_(resize.x, part.x0, part.x1),
        rows_(resize.y, part.y0, part.y1),
        channels_(resize.channels),
        pixels_(max(kStretch / channels_, 1u)),
        stretch_(round_up(pixels_ * channels_, kN)),
        pitch_(round_up(part.width(), 4) + Writer::kSpare) {
    size_t sums = size_t(round_up(part.width(), 4)) * channels_;
    turned_ = reinterpret_cast<Floats*>(
        thread_memory((2 * stretch_ + 2 * sums + 3 * pitch_) * sizeof(Floats)));
    sums_ = turned_ + stretch_;
    absent_ = sums_ + sums;
    filtered_ = reinterpret_cast<float*>(absent_ + sums);
    out_ = filtered_ + kN * stretch_;
  }

  void run(bool gaps) {
    for (u32 y = 0; y < part_.height(); y += kN) {
      u32 rows = min(part_.height() - y, kN);
      if (gaps) {
        filter<Signal::PresentSamples>(y, rows, sums_);
        filter<Signal::Absence>(y, rows, absent_);
      } else {
        filter<Signal::Samples>(y, rows, sums_);
      }
      write(y, rows);
      if (gaps) blend(y, rows);
    }
  }

 private:
  template <Signal SIGNAL>
  void filter_down(
      const Filter::Output& row, size_t first, u32 count, float* to) {
    const size_t pitch = size_t(resize_.x.inputs) * channels_;
    const u32* from = buffers_.canvas + row.first * pitch + first;
    const float* weights = &rows_.weights[row.weights];
    const u32 taps = row.end - row.first;
    auto some = [&](u32 x, auto vectors) J2K_LAMBDA {
      constexpr u32 n = decltype(vectors)::value;
      Floats sums[n];
      unrolled<n>([&](auto i) J2K_LAMBDA { sums[i] = Floats{}; });
      for (u32 j = 0; j < taps; ++j) {
        unrolled<n>([&](auto i) J2K_LAMBDA {
          Ints v = load<Ints>(from + j * pitch + x + i * kN);
          Ints absent = Words(v) == u32(ABSENT);
          if (SIGNAL == Signal::PresentSamples) v &= ~absent;
          if (SIGNAL == Signal::Absence) v = absent & Ints(splat(1.f));
          sums[i] = fused(Floats(v), splat(weights[j]), sums[i]);
        });
      }
      unrolled<n>([&](auto i) J2K_LAMBDA { store(to + x + i * kN, sums[i]); });
    };
    u32 x = 0;
    for (; x + 4 * kN <= count; x += 4 * kN)
      some(x, std::integral_constant<u32, 4>());
    for (; x < count; x += kN) some(x, std::integral_constant<u32, 1>());
  }

  // Leaves `rows` rows from y in the lanes of `sums`, by column and channel.
  template <Signal SIGNAL>
  void filter(u32 y, u32 rows, Floats* sums) {
    std::span outputs = columns_.outputs;
    std::fill_n(sums, round_up(outputs.size(), 4) * channels_, Floats{});
    std::fill(filtered_ + rows * stretch_, filtered_ + kN * stretch_, 0.f);
    size_t oldest = 0;
    for (u32 x = outputs.front().first, end; x < outputs.back().end; x = end) {
      end = x + min(pixels_, outputs.back().end - x);
      u32 count = (end - x) * channels_;
      for (u32 r = 0; r < rows; ++r) {
        filter_down<SIGNAL>(
            rows_.outputs[y + r], size_t(x) * channels_, count,
            filtered_ + r * stretch_);
      }
      for (u32 i = 0; i < count; i += 4) {
        turn<false>(filtered_ + i, stretch_, turned_ + i, 1);
      }
      while (outputs[oldest].end <= x) ++oldest;
      for (size_t i = oldest; i < outputs.size() && outputs[i].first < end;
           ++i) {
        u32 first = max(outputs[i].first, x), last = min(outputs[i].end, end);
        const float* weights =
            &columns_.weights[outputs[i].weights + (first - outputs[i].first)];
        const Floats* from = turned_ + (first - x) * channels_;
        Floats* to = sums + i * channels_;
        u32 c = 0;
        for (; c + 3 <= channels_; c += 3)
          filter_along<3>(from + c, weights, last - first, to + c);
        for (; c < channels_; ++c)
          filter_along<1>(from + c, weights, last - first, to + c);
      }
    }
  }

  template <u32 CHANNELS>
  J2K_INLINE void filter_along(
      const Floats* from, const float* weights, u32 taps, Floats* to) {
    Floats sums[CHANNELS];
    unrolled<CHANNELS>([&](auto c) J2K_LAMBDA { sums[c] = to[c]; });
    for (u32 j = 0; j < taps; ++j, from += channels_) {
      unrolled<CHANNELS>([&](auto c) J2K_LAMBDA {
        sums[c] = fused(from[c], splat(weights[j]), sums[c]);
      });
    }
    unrolled<CHANNELS>([&](auto c) J2K_LAMBDA { to[c] = sums[c]; });
  }

  void write(u32 y, u32 rows) {
    const u32 at_once = channels_ == 3 ? 3 : 1;
    for (u32 first = 0; first < channels_; first += at_once) {
      Target target{Buffer::Output, resize_.x_stride, resize_.y_stride, {}};
      for (u32 c = 0; c < at_once; ++c) {
        i64 offset = resize_.offset + (first + c) * resize_.channel_stride;
        target.channels[c] = {true, offset, {}, resize_.affines[first + c]};
        for (size_t x = 0; x < part_.width(); x += 4) {
          turn<true>(
              out_ + c * pitch_ + x, 3 * pitch_,
              sums_ + x * channels_ + first + c, channels_);
        }
      }
      Writer writer(target, at_once, Writer::Filtered, buffers_);
      auto channel = [&](u32 c) {
        return Rows<const float>{out_ + c * pitch_, 3 * pitch_, rows};
      };
      writer.write<float>(
          {channel(0), channel(1), channel(2)}, part_.x0, part_.y0 + y,
          part_.width());
    }
  }

  // Writes again the elements that the fill has a share in.
  void blend(u32 y, u32 rows) {
    for (size_t x = 0, i = 0; x < part_.width(); ++x) {
      for (u32 c = 0; c < channels_; ++c, ++i) {
        if (!any(absent_[i] != 0)) continue;
        i64 at = resize_.offset + i64(part_.x0 + x) * resize_.x_stride +
                 c * resize_.channel_stride;
        for (u32 r = 0; r < rows; ++r) {
          buffers_.put(
              Buffer::Output, at + (part_.y0 + y + r) * resize_.y_stride,
              resized_element(
                  sums_[i][r], absent_[i][r], resize_.affines[c],
                  buffers_.plan->fill_of(c), buffers_.plan->format.type,
                  resize_.has_nodata));
        }
      }
    }
  }

  const Resize& resize_;
  const Buffers& buffers_;
  const Rect part_;
  const Filter columns_, rows_;
  const u32 channels_, pixels_, stretch_, pitch_;
  Floats *turned_, *sums_, *absent_;
  float *filtered_, *out_;
};

// For resample="nearest". T is as wide as the elements.
template <class T>
void pick(const Resize& resize, const Buffers& buffers, Rect part) {
  const T* canvas = reinterpret_cast<const T*>(buffers.at(Buffer::Canvas, 0));
  T* out = reinterpret_cast<T*>(buffers.at(Buffer::Output, resize.offset));
  const u32* columns = resize.columns.data();
  const i64 channels = resize.channels, step = resize.x_stride;
  for (u32 y = part.y0; y < part.y1; ++y) {
    for (i64 c = 0; c < channels; ++c) {
      const T* from = canvas + resize.rows[y] * channels * resize.x.inputs + c;
      T* to = out + y * resize.y_stride + c * resize.channel_stride;
      for (u32 x = part.x0; x < part.x1; ++x) {
        to[x * step] = from[columns[x] * channels];
      }
    }
  }
}

} // namespace

void run_resize(const Piece& piece, const Buffers& buffers, Rect part) {
  const Resize& resize = *piece.resize;
  if (buffers.plan->nearest) {
    u32 size = size_of(buffers.plan->format.type);
    auto run = size == 1 ? pick<u8> : size == 2 ? pick<u16> : pick<u32>;
    return run(resize, buffers, part);
  }
  bool gaps = resize.has_nodata ||
              std::ranges::any_of(piece.fills, [](const Fill& fill) {
                return fill.buffer == Buffer::Canvas;
              });
  // Many channels take more memory for each column.
  u32 most = max(3 * kPartWidth / resize.channels, 1u);
  for (u32 x = part.x0, end; x < part.x1; x = end) {
    end = x + min(most, part.x1 - x);
    Resizer(resize, buffers, {x, part.y0, end, part.y1}).run(gaps);
  }
}

} // namespace j2k::cpu::J2K_SIMD
