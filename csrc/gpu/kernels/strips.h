// One wavelet level (T.800 F.3.2), lifted in registers. A lane takes N columns
// of a strip of rows, goes down them, and gets the columns on either side from
// the lanes beside it. The lanes of all strips of all jobs are numbered in one
// sequence. A SIMD group takes 30 of them, and its two outer lanes only repeat
// the work of their neighbours in other groups. At the edge of a level a lane
// mirrors its own samples, so it never uses those of another strip.
#pragma once

#include "gpu/kernels/store.h"

namespace j2k {

// The sample type chooses the wavelet: see lift().
template <class T>
struct Wavelet {
  enum { STEPS = 2 };
};
template <>
struct Wavelet<float> {
  enum { STEPS = 4 };
};

FN u32 bits_of(i32 x) {
  return u32(x);
}
FN void from_bits(THREAD i32& x, u32 bits) {
  x = i32(bits);
}
FN void from_bits(THREAD float& x, u32 bits) {
  x = float_of(bits);
}

// The sample that a word of `samples` stands for. It is `computed` if it comes
// from the level before, and otherwise it is a quantised coefficient.
FN void dequantise(THREAD i32& x, u32 bits, Samples samples, bool computed) {
  x = i32(bits);
}
FN void dequantise(THREAD float& x, u32 bits, Samples samples, bool computed) {
  x = mul(computed ? float_of(bits) : float(i32(bits)), samples.scale);
}

// Position i, reflected into [0, n) for an n of at least 2. Parity is kept.
FN u32 mirror(i32 i, u32 n) {
  if (u32(i) < n) return u32(i);
  u32 period = 2 * n - 2, r = u32(max(i, -i)) % period;
  return min(r, period - r);
}

// Lifts a row. `first` and `last` are the indices, in this lane, of the row's
// end samples.
template <class T, int N>
FN void lift_across(THREAD Array<T, N>& r, i32 first, i32 last) {
  UNROLL for (int s = 0; s < Wavelet<T>::STEPS; ++s) {
    T edge;
    from_bits(
        edge, s & 1 ? lane_down(bits_of(r.v[0]), 1)
                    : lane_up(bits_of(r.v[N - 1]), 1));
    UNROLL for (int i = s & 1; i < N; i += 2) {
      T a = i ? r.v[max(i - 1, 0)] : edge;
      T b = i + 1 < N ? r.v[min(i + 1, N - 1)] : edge;
      r.v[i] = lift(s, r.v[i], add(i == first ? b : a, i == last ? a : b));
    }
  }
}

// Lifts a column. It takes the next pair of samples, and leaves in their place
// the finished pair that is STEPS / 2 pairs above.
template <class T>
FN void lift_down(
    THREAD Array<T, Wavelet<T>::STEPS>& state, THREAD T& even, THREAD T& odd) {
  UNROLL for (int s = 0; s < Wavelet<T>::STEPS; ++s) {
    T lifted = lift(s, even, add(state.v[s], odd));
    even = state.v[s], state.v[s] = odd, odd = lifted;
  }
}

// Interleaves the four bands into N columns, from x, of the level's rows `even`
// and `odd`.
// All loads are issued before any is used.
template <class C, class T, int N, int NC>
FN void load_rows(
    Call call, DEVICE const Lift<NC>* job, u32 x, u32 even, u32 odd,
    THREAD Array<Array<T, N>, 2 * NC>& rows) {
  const int WORDS = N / 2 * sizeof(C) / 4;
  Array<Samples, 4 * NC> bands;
  Array<Pack<u32, WORDS>, 4 * NC> coded = {};
  Array<Pack<u32, N / 2>, NC> low = {};
  UNROLL for (int k = 0; k < 4 * NC; ++k) bands.v[k] = job->bands[k / 4][k & 3];
  UNROLL for (int k = 0; k < 4 * NC; ++k) {
    Samples band = bands.v[k];
    u32 at = band.base + (k & 2 ? odd : even) / 2 * band.pitch + x / 2;
    if (band.origin == COEFFICIENTS) {
      DEVICE const C* from = (DEVICE const C*)call.first + at;
      coded.v[k] = *(DEVICE const Pack<u32, WORDS>*)from;
    }
    if (!(k & 3) && band.origin > COEFFICIENTS) {
      low.v[k / 4] = *(DEVICE const Pack<u32, N / 2>*)(call.second + at);
    }
  }
  UNROLL for (int k = 0; k < 4 * NC; ++k) {
    bool computed = !(k & 3) && bands.v[k].origin > COEFFICIENTS;
    UNROLL for (u32 i = 0; i < N / 2; ++i) {
      u32 word = coded.v[k].v[i * sizeof(C) / 4];
      u32 bits = u32(i32(C(word >> (i * 8 * sizeof(C) % 32))));
      dequantise(
          rows.v[k / 2].v[2 * i + (k & 1)], computed ? low.v[k / 4].v[i] : bits,
          bands.v[k], computed);
    }
  }
}

// A strip's rows go to the next level if its job is a Lift, and to the pixels
// if it is a LiftAndStore.
FN Box window_of(DEVICE const Lift<1>* job) {
  return job->area;
}
template <int NC>
FN Box window_of(DEVICE const LiftAndStore<NC>* job) {
  return job->outlet.window;
}

template <bool PACKED, class T, int N>
FN void put(
    Call call, DEVICE const Lift<1>* job, Format format, u32 x, u32 y,
    Array<Array<T, N>, 1> row) {
  Pack<u32, N> words;
  UNROLL for (int i = 0; i < N; ++i) words.v[i] = bits_of(row.v[0].v[i]);
  *(DEVICE Pack<u32, N>*)(call.out + (job->out + y * job->out_pitch + x)) =
      words;
}

template <bool PACKED, class T, int NC>
FN void put(
    Call call, DEVICE const LiftAndStore<NC>* job, Format format, u32 x, u32 y,
    Array<Array<T, 4>, NC> row) {
  if (NC == 3 && job->outlet.convert) {
    UNROLL for (int i = 0; i < 4; ++i) {
      to_rgb(row.v[0].v[i], row.v[NC / 2].v[i], row.v[NC - 1].v[i]);
    }
  }
  Array<Four, NC> e;
  UNROLL for (int i = 0; i < 4 * NC; ++i) {
    e.v[i / 4].v[i & 3] = u32(nearest(row.v[i / 4].v[i & 3]));
  }
  to_elements<NC>(e, &job->outlet, format);
  store_pixels<NC, PACKED>(call.out, &job->outlet, format, x, y, e);
}

template <class T, int N, int NC, class Job, bool PACKED, class NARROW>
FN void lift_strips(Call call, Section section) {
  const i32 LAG = Wavelet<T>::STEPS / 2;
  i32 place =
      i32((call.id / 32 - section.first_group) * STRIP_LANES + call.id % 32) -
      1;
  bool live = call.id % 32 - 1 < STRIP_LANES && u32(place) < section.lanes;
  u32 lane = min(u32(max(place, 0)), section.lanes - 1);
  DEVICE const Job* whole = find_job<Job>(call, section, lane);
  DEVICE const Lift<NC>* job = (DEVICE const Lift<NC>*)whole;
  Box area = job->area, window = window_of(whole);
  Format format = call.launch->format;
  i32 pairs = i32(call.launch->pairs);
  bool narrow = sizeof(NARROW) == 2 && call.launch->narrow;
  u32 strip = (lane - job->first) / job->across;
  u32 x = (area.x0 / N + (lane - job->first - strip * job->across)) * N;
  u32 top = (window.y0 / 2 + strip * u32(pairs)) * 2,
      height = area.y1 - area.y0;
  i32 first = i32(area.x0 - x), last = i32(area.x1 - 1 - x);
  Array<Array<T, Wavelet<T>::STEPS>, NC * N> state = {};

  ROLLED for (i32 t = -LAG; t < pairs + LAG; ++t) {
    i32 row = i32(top - area.y0) + 2 * t;
    u32 even = area.y0 + mirror(row, height),
        odd = area.y0 + mirror(row + 1, height);
    Array<Array<T, N>, 2 * NC> rows; // by plane, then even and odd
    if (narrow) {
      load_rows<NARROW, T, N, NC>(call, job, x, even, odd, rows);
    } else {
      load_rows<i32, T, N, NC>(call, job, x, even, odd, rows);
    }
    UNROLL for (int c = 0; c < NC; ++c) {
      lift_across<T, N>(rows.v[2 * c], first, last);
      lift_across<T, N>(rows.v[2 * c + 1], first, last);
      UNROLL for (int i = 0; i < N; ++i) {
        lift_down<T>(
            state.v[c * N + i], rows.v[2 * c].v[i], rows.v[2 * c + 1].v[i]);
      }
    }
    if (!live || t < LAG) continue;
    UNROLL for (int r = 0; r < 2; ++r) {
      u32 y = top + u32(2 * (t - LAG) + r);
      Array<Array<T, N>, NC> line;
      UNROLL for (int c = 0; c < NC; ++c) line.v[c] = rows.v[2 * c + r];
      if (y - window.y0 < window.y1 - window.y0) {
        put<PACKED>(call, whole, format, x, y, line);
      }
    }
  }
}

} // namespace j2k
