#include "cpu/simd/writer.h"

#include "cpu/simd/pack.h"

namespace j2k::cpu::J2K_SIMD {
namespace {

// The vector forms of portable/sample.h.

template <class V>
J2K_INLINE void to_colour(V& a, V& b, V& c) {
  using U = Unsigned<V>;
  U green = U(a) - U(V(U(b) + U(c)) >> 2);
  a = V(U(c) + green), c = V(U(b) + green), b = V(green);
}
J2K_INLINE void to_colour(Floats& a, Floats& b, Floats& c) {
  Floats y = a, cb = b, cr = c;
  a = fused(splat(1.402f), cr, y);
  b = fused(splat(-0.714136f), cr, fused(splat(-0.344136f), cb, y));
  c = fused(splat(1.772f), cb, y);
}

J2K_INLINE Ints rounded(Floats x) {
#if defined(J2K_X86)
  return Ints(J2K_X86(cvtps_epi32)(x));
#elif defined(J2K_NEON)
  return Ints(vcvtnq_s32_f32(float32x4_t(x)));
#else
  return generate<Ints>([&](u32 i) { return nearest(x[i]); });
#endif
}

J2K_INLINE Ints to_integers(Ints x) {
  return x;
}
J2K_INLINE Ints to_integers(Floats x) {
#if defined(J2K_X86)
  x = J2K_X86(min_ps)(x, splat(1073741824.f)); // the others saturate
#endif
  return rounded(x);
}

J2K_INLINE Floats clamped(Floats x, Floats low, Floats high) {
#if defined(J2K_X86)
  return J2K_X86(min_ps)(J2K_X86(max_ps)(x, low), high);
#elif defined(J2K_NEON)
  return Floats(vminq_f32(
      vmaxnmq_f32(float32x4_t(x), float32x4_t(low)), float32x4_t(high)));
#else
  return lesser(greater(x, low), high);
#endif
}

[[gnu::noinline]] Ints encoded_plainly(Floats x, u32 type) {
  return generate<Ints>([&](u32 i) { return i32(encode(x[i], type)); });
}

// Section by section, as in pack.h.
J2K_INLINE Shorts half_floats(Floats a, Floats b) {
#if defined(J2K_AVX512)
  auto low = _mm512_cvtps_ph(a, 0), high = _mm512_cvtps_ph(b, 0);
  return Shorts(__builtin_shufflevector(low, high, 0, 4, 1, 5, 2, 6, 3, 7));
#elif defined(J2K_AVX2)
  auto low = _mm256_cvtps_ph(a, 0), high = _mm256_cvtps_ph(b, 0);
  return Shorts(__builtin_shufflevector(low, high, 0, 2, 1, 3));
#elif defined(J2K_NEON)
  return Shorts(
      vcvt_high_f16_f32(vcvt_f16_f32(float32x4_t(a)), float32x4_t(b)));
#else
  return truncated(encoded_plainly(a, F16), encoded_plainly(b, F16));
#endif
}

J2K_INLINE Ints brain_float(Floats x) {
  return Ints(Words(x) + 0x7FFF + (Words(x) >> 16 & 1)) >> 16;
}

// Stores a0 b0 c0 a1 b1 c1 ...
template <class V>
J2K_INLINE void store_interleaved(u8* to, const V (&v)[3]) {
  constexpr u32 n = 16 / sizeof(v[0][0]);
#if defined(J2K_NEON)
  if constexpr (n == 16) {
    vst3q_u8(to, load<uint8x16x3_t>(v));
  } else if constexpr (n == 8) {
    vst3q_u16(reinterpret_cast<u16*>(to), load<uint16x8x3_t>(v));
  } else {
    vst3q_u32(reinterpret_cast<u32*>(to), load<uint32x4x3_t>(v));
  }
#else
  // Within a section, element i of channel c goes to lane (3i + c) % n of one
  // of three results. No two share a lane, so one shuffle serves all three.
  V moved[3], out[3];
  unrolled<3>([&](auto c) J2K_LAMBDA {
    moved[c] = permute(v[c], v[c], [](u32 i) {
      u32 third = n == 16 ? 11 : 3; // the inverse of 3, modulo n
      return i / n * n + (i + n - decltype(c)::value) * third % n;
    });
  });
  unrolled<3>([&](auto k) J2K_LAMBDA {
    auto share = [&](u32 c) J2K_LAMBDA {
      return moved[c] & generate<V>([&](u32 i) J2K_LAMBDA {
               return LaneOf<V>((k * n + i % n) % 3 == c ? -1 : 0);
             });
    };
    out[k] = share(0) | share(1) | share(2);
  });
#if defined(J2K_AVX2)
  Native a = Native(out[0]), b = Native(out[1]), c = Native(out[2]);
  store(to, _mm256_permute2x128_si256(a, b, 0x20));
  store(to + 32, _mm256_blend_epi32(c, a, 0xF0));
  store(to + 64, _mm256_permute2x128_si256(b, c, 0x31));
#else
  unrolled<3 * kSections>([&](auto i) J2K_LAMBDA {
    store_section<i / 3>(to + 16 * i, Words(out[i % 3]));
  });
#endif
#endif
}

} // namespace

// Turns samples T into elements E, which are i8, i16 or i32 for their size.
template <class T, class E, u32 CHANNELS>
struct RowWriter {
  template <class V>
  using Pixels = V[CHANNELS];
  using Wide = std::conditional_t<std::is_same_v<T, float>, Floats, Ints>;
  static constexpr u32 kN = kLanes<E>;

  const Writer& w;
  std::array<const T*, 3> rows{};
  const Writer::Input input = w.input_;
  const Format format = w.format_;

  template <class F>
  J2K_INLINE static void each(F&& f) {
    unrolled<CHANNELS>(f);
  }

  template <class V>
  J2K_INLINE static V limited(V x, const Writer::Bounds& to) {
    x = lesser(greater(x, V(to.low)), V(to.high)) & V(to.keep);
    return V(Unsigned<V>(x) + Unsigned<V>(to.add));
  }

  template <class V>
  J2K_INLINE void coloured(size_t x, Pixels<V>& v) const {
    each([&](auto c) J2K_LAMBDA {
      if constexpr (sizeof(v[0][0]) == sizeof(T)) {
        v[c] = load<V>(rows[c] + x);
      } else {
        v[c] = load_ints(rows[c] + x);
      }
    });
    if constexpr (CHANNELS == 3) {
      if (input == Writer::Colour) stay_a_branch(), to_colour(v[0], v[1], v[2]);
    }
  }

  J2K_INLINE void centred(size_t x, Pixels<Ints>& out) const {
    Pixels<Wide> v;
    coloured(x, v);
    each([&](auto c) J2K_LAMBDA { out[c] = to_integers(v[c]); });
  }

  // Saturated, which the bounds would do anyway.
  template <class V>
  J2K_INLINE void centred(size_t x, Pixels<V>& out) const {
    if constexpr (sizeof(out[0][0]) == sizeof(T)) {
      coloured(x, out);
    } else {
      Pixels<std::conditional_t<std::is_same_v<V, Chars>, Shorts, Ints>> a, b;
      centred(x, a), centred(x + kLanesOf<V> / 2, b);
      each([&](auto c) J2K_LAMBDA { out[c] = saturated(a[c], b[c]); });
    }
  }

  J2K_INLINE void scaled(size_t x, Pixels<Floats>& out) const {
    if (w.monotonic_) [[likely]] {
      Pixels<Wide> v;
      coloured(x, v);
      each([&](auto c) J2K_LAMBDA {
        if constexpr (std::is_same_v<T, float>) {
          out[c] = v[c] + w.rounder_ + w.channel_[c].unrounder;
        } else {
          out[c] = to_floats(v[c]) + w.channel_[c].add;
        }
      });
    } else {
      Pixels<Ints> v;
      centred(x, v);
      each([&](auto c) J2K_LAMBDA {
        out[c] = to_floats(limited(v[c], w.channel_[c].bounds));
      });
    }
    each([&](auto c) J2K_LAMBDA {
      const Writer::Conversion& to = w.channel_[c];
      out[c] = clamped(out[c] * to.scale + to.offset, to.low, to.high);
    });
  }

  J2K_INLINE void encoded(size_t x, Pixels<Ints>& out) const {
    Pixels<Floats> v;
    scaled(x, v);
    each([&](auto c) J2K_LAMBDA {
      out[c] =
          format.type == F32 ? Ints(v[c]) : encoded_plainly(v[c], format.type);
    });
  }
  J2K_INLINE void encoded(size_t x, Pixels<Shorts>& out) const {
    Pixels<Floats> a, b;
    scaled(x, a), scaled(x + kLanes<float>, b);
    each([&](auto c) J2K_LAMBDA {
      if (sizeof(E) == 1) {
        out[c] = saturated(rounded(a[c]), rounded(b[c]));
      } else if (format.type == BF16) {
        out[c] = saturated(brain_float(a[c]), brain_float(b[c]));
      } else if (format.type == F16) {
        out[c] = half_floats(a[c], b[c]);
      } else {
        out[c] = truncated(rounded(a[c]), rounded(b[c]));
      }
    });
  }
  J2K_INLINE void encoded(size_t x, Pixels<Chars>& out) const {
    Pixels<Shorts> a, b;
    encoded(x, a), encoded(x + kLanes<i16>, b);
    each([&](auto c) J2K_LAMBDA { out[c] = truncated(a[c], b[c]); });
  }

  // `offset` is that of the first pixel, in elements.
  template <bool SCALED>
  [[gnu::noinline]] void write(
      const Writer::Channels<T>& channels, i64 offset, u32 count) const {
    RowWriter local = *this;
    const i64 stride = w.x_stride_, size = sizeof(E);
    const u32 step = min(count, kN);
    u8* const interleaved = w.interleaved_;
    const bool dense = stride == 1 || stride == -1;
    const bool backwards = w.backwards_,
               saturation_limits = w.saturation_limits_;
    const i64 ahead = 2 * w.y_stride_ * size;
    // Without copies, these would be read again after each store.
    Pixels<u8*> origins;
    Pixels<Writer::Bounds> bounds;
    each([&](auto c) J2K_LAMBDA {
      origins[c] = w.channel_[c].origin, bounds[c] = w.channel_[c].bounds;
    });
    // Calls store_at() for the `n` vectors at `at`. A row that is narrower than
    // a vector goes by way of a copy.
    auto put = [&](u8* origin, i64 at, u32 n, auto store_at) J2K_LAMBDA {
      if (step == kN) [[likely]] {
        store_at(origin + at);
        return prefetch(origin, at + ahead, n * kVectorBytes);
      }
      u8 whole[CHANNELS * kVectorBytes];
      store_at(whole);
      const i64 skipped = stride < 0 ? (kN - step) * n * size : 0;
      std::memcpy(origin + (at + skipped), whole + skipped, step * n * size);
    };
    for (u32 y = 0; y < channels[0].count; ++y, offset += w.y_stride_) {
      each([&](auto c) J2K_LAMBDA { local.rows[c] = channels[c].row(y); });
      // The last vector overlaps the one before it.
      for (u32 next = 0; next < count; next += kN) {
        i64 x = min(next, count - step);
        Pixels<Vector<E>> v;
        if constexpr (SCALED) {
          local.encoded(x, v);
          each([&](auto c)
                   J2K_LAMBDA { v[c] = in_order<4 / sizeof(E)>(v[c]); });
        } else {
          local.centred(x, v);
          each([&](auto c) J2K_LAMBDA {
            v[c] = in_order<sizeof(T) / sizeof(E)>(v[c]);
          });
          if (saturation_limits) {
            each([&](auto c) J2K_LAMBDA { v[c] ^= Vector<E>(bounds[c].add); });
          } else {
            each([&](auto c) J2K_LAMBDA { v[c] = limited(v[c], bounds[c]); });
          }
        }
        if (!interleaved && !dense) {
          each([&](auto c) J2K_LAMBDA {
            scatter(v[c], origins[c], offset + x * stride, stride, step);
          });
          continue;
        }
        if (stride < 0) {
          stay_a_branch();
          each([&](auto c) J2K_LAMBDA { v[c] = reversed(v[c]); });
          x += kN - 1;
        }
        i64 at = (offset + x * stride) * size;
        if constexpr (CHANNELS == 3) {
          if (interleaved) {
            if (backwards) stay_a_branch(), std::swap(v[0], v[2]);
            put(interleaved, at, 3,
                [&](u8* to) J2K_LAMBDA { store_interleaved(to, v); });
            continue;
          }
        }
        each([&](auto c) J2K_LAMBDA {
          if (!origins[c]) return;
          put(origins[c], at, 1, [&](u8* to) J2K_LAMBDA { store(to, v[c]); });
        });
      }
    }
  }

  [[gnu::noinline]] static void scatter(
      Vector<E> v, u8* origin, i64 offset, i64 stride, u32 count) {
    if (!origin) return;
    E lanes[kN];
    store(lanes, v);
    for (u32 i = 0; i < count; ++i) {
      store(origin + (offset + i * stride) * i64(sizeof(E)), lanes[i]);
    }
  }
};

Writer::Writer(
    const Target& target, u32 channels, Input input, const Buffers& to)
    : channels_(channels),
      input_(input),
      format_(to.plan->format_of(target.buffer)),
      x_stride_(target.x_stride),
      y_stride_(target.y_stride) {
  format_.scaled |= input == Filtered;
  auto lanes = [size = format_.scaled ? 4 : size_of(format_.type)](i32 x) {
    return size == 1   ? Bytes(splat(i8(x)))
           : size == 2 ? Bytes(splat(i16(x)))
                       : Bytes(splat(x));
  };
  i64 first = INT64_MAX;
  for (u32 c = 0; c < channels; ++c) {
    first = min(first, target.channels[c].offset);
  }
  monotonic_ = std::ranges::all_of(
      std::span(target.channels).first(channels), [](const auto& channel) {
        return !channel.range.toggle && channel.range.mid <= 1 << 20;
      });
  const float rounder = input == Filtered ? 0 : 3 << 22;
  rounder_ = splat(rounder);
  saturation_limits_ = true;
  bool forwards = channels == 3;
  backwards_ = forwards;
  for (u32 c = 0; c < channels; ++c) {
    auto [kept, offset, range, affine] = target.channels[c];
    Conversion& channel = channel_[c] = Conversion{};
    forwards &= kept && offset == first + c;
    backwards_ &= kept && offset == first + 2 - c;
    if (!kept) continue;
    i32 keep = range.toggle ? i32(2 * u32(range.mid) - 1) : -1;
    i32 add = (range.toggle ? 0 : range.mid) - range.bias;
    i64 half = i64(1) << (8 * size_of(format_.type) - 1);
    saturation_limits_ &= range.mid == half && !range.toggle && add % half == 0;
    channel.bounds = {
        lanes(-range.mid), lanes(range.mid - 1), lanes(keep), lanes(add)};
    if (monotonic_ && input != Filtered) {
      float least = apply(float(add - range.mid), affine);
      float most = apply(float(add + range.mid - 1), affine);
      affine.low = min(least, most), affine.high = max(least, most);
    }
    channel.add = splat(float(add));
    channel.unrounder = splat(float(add) - rounder);
    channel.scale = splat(affine.scale), channel.offset = splat(affine.offset);
    channel.low = splat(affine.low), channel.high = splat(affine.high);
    channel.origin = to.at(target.buffer, offset);
  }
  bool whole = (forwards || backwards_) && std::abs(x_stride_) == 3;
  interleaved_ = whole ? to.at(target.buffer, first) : nullptr;
}

template <class T>
void Writer::write(const Channels<T>& channels, u32 x, u32 y, u32 width) const {
  i64 offset = x * x_stride_ + y * y_stride_;
  auto run = [&](const auto& row) {
    if (format_.scaled)
      return row.template write<true>(channels, offset, width);
    row.template write<false>(channels, offset, width);
  };
  auto of_size = [&]<class E>(E) {
    if (channels_ == 3) return run(RowWriter<T, E, 3>{*this});
    run(RowWriter<T, E, 1>{*this});
  };
  u32 size = size_of(format_.type);
  size == 1 ? of_size(i8()) : size == 2 ? of_size(i16()) : of_size(i32());
}

template void Writer::write(const Channels<i16>&, u32, u32, u32) const;
template void Writer::write(const Channels<i32>&, u32, u32, u32) const;
template void Writer::write(const Channels<float>&, u32, u32, u32) const;

} // namespace j2k::cpu::J2K_SIMD
