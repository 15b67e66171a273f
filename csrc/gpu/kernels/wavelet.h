// The wavelet kernel (T.800 F.3). A launch lifts one level of every plane,
// counted back from its last, and does whatever else writes to the same buffer.
// `first` has the coefficients, and `second` the previous launch's result.
#pragma once

#include "gpu/kernels/strips.h"

namespace j2k {

FN u32 load_word(Call call, Samples samples, u32 x, u32 y) {
  u32 at = samples.base + y * samples.pitch + x;
  if (samples.origin == ZEROS) return 0;
  if (samples.origin != COEFFICIENTS) return call.second[at];
  if (!call.launch->narrow) return call.first[at];
  return u32(i32(((DEVICE const i16*)call.first)[at]));
}

// A signal of one sample at an odd position is halved (T.800 F.3.6).
FN void halve(THREAD i32& x) {
  x /= 2;
}
FN void halve(THREAD float& x) {} // for 9/7, the scale has done it

// A level that is one sample wide or high. A thread lifts the nine samples that
// its own depends on.
template <class T>
FN void lift_thin(Call call, Section section, u32 lane) {
  DEVICE const Lift<1>* job = find_job<Lift<1>>(call, section, lane);
  Box area = job->area;
  bool wide = area.x1 - area.x0 > 1;
  u32 length = job->across, i = lane - job->first;
  u32 start = wide ? area.x0 : area.y0;
  Array<T, 9> line;
  UNROLL for (i32 k = 0; k < 9; ++k) {
    u32 along = start + (length > 1 ? mirror(i32(i) + k - 4, length) : 0);
    u32 x = wide ? along : area.x0, y = wide ? area.y0 : along;
    Samples band = job->bands[0][x % 2 + y % 2 * 2];
    u32 bits = load_word(call, band, x / 2, y / 2);
    dequantise(line.v[k], bits, band, band.origin == PREVIOUS_FLOATS);
    if (!wide && x % 2) halve(line.v[k]);
  }
  UNROLL for (u32 s = 0; s < Wavelet<T>::STEPS; ++s) {
    UNROLL for (u32 k = 1; k < 8; ++k) {
      if (length == 1 || (start + i + k + s) % 2) continue;
      line.v[k] = lift(int(s), line.v[k], add(line.v[k - 1], line.v[k + 1]));
    }
  }
  if (area.y1 - area.y0 == 1 && area.y0 % 2) halve(line.v[4]);
  u32 x = area.x0 + (wide ? i : 0), y = area.y0 + (wide ? 0 : i);
  call.out[job->out + y * job->out_pitch + x] = bits_of(line.v[4]);
}

// Each link is run as if it were a launch of its own, a SIMD group at a time.
template <class T, int COLUMNS, class NARROW>
FN void lift_chain(Call call, Section section, u32 lane) {
  Chain chain = jobs_of<Chain>(call, section)[lane / 32];
  call.second = call.out;
  for (u32 i = 0; i < chain.count; ++i) {
    Section own{0, chain.links + i * u32(sizeof(Link) / 16), 1, 0};
    DEVICE const Link* link = jobs_of<Link>(call, own);
    own.lanes = link->lanes;
    bool thin = link->thin;
    for (u32 group = 0; group * (thin ? 32 : u32(STRIP_LANES)) < own.lanes;
         ++group) {
      call.id = 32 * group + lane % 32;
      if (!thin) {
        lift_strips<T, COLUMNS, 1, Lift<1>, false, NARROW>(call, own);
      } else if (call.id < own.lanes) {
        lift_thin<T>(call, own, call.id);
      }
    }
    lane_device_barrier();
  }
}

// The position of pixel i on a sub-sampled grid, within [low, high).
FN u32 sampled(u32 i, u32 num, u32 den, u32 low, u32 high) {
  i = den <= 2 ? i >> (den - 1) : i / den * num + i % den * num / den;
  return min(max(i, low), high - 1);
}

// The word of an input for pixel (x, y), before any palette.
FN u32 input_word(Call call, Points::Input in, float unit, u32 x, u32 y) {
  Samples samples = in.samples;
  if (samples.origin >= READY) {
    u32 type = samples.origin - READY, size = size_of(type);
    u32 at =
        samples.base + y * samples.pitch + min(x, in.area.x1 - 1) * in.step;
    u32 bits = load_element((DEVICE const u32*)call.tables, at, size);
    u32 sign = type == I8 ? 0x80u : type == I16 ? 0x8000u : 0u;
    return (bits ^ sign) - sign - u32(in.centre);
  }
  if (unit == 0.f) {
    return load_word(
        call, samples, sampled(x, in.x_num, in.x_den, in.area.x0, in.area.x1),
        sampled(y, in.y_num, in.y_den, in.area.y0, in.area.y1));
  }
  Lean h = lean_of(x, in.x_den, unit, in.area.x0, in.area.x1);
  Lean v = lean_of(y, in.x_den, unit, in.area.y0, in.area.y1);
  u32 own = samples.base + v.own * samples.pitch;
  u32 other = samples.base + v.other * samples.pitch;
  return u32(interpolated(
      i32(call.second[own + h.own]), i32(call.second[own + h.other]),
      i32(call.second[other + h.own]), i32(call.second[other + h.other]),
      h.weight, v.weight, in.nodata));
}

// A thread takes four pixels.
template <class T, bool PACKED>
FN void points(Call call, Section section, u32 lane) {
  DEVICE const Points* job = find_job<Points>(call, section, lane);
  u32 row = (lane - job->first) / job->across, y = job->outlet.window.y0 + row;
  u32 x = job->outlet.window.x0 + (lane - job->first - row * job->across) * 4;
  DEVICE const u32* palettes = (DEVICE const u32*)call.tables;
  Array<Array<T, 4>, 3> values = {};
  u32 absent = 0; // bit 4c + i
  UNROLL for (u32 c = 0; c < 3; ++c) {
    if (c >= job->channels) break;
    Points::Input in = job->inputs[c];
    UNROLL for (u32 i = 0; i < 4; ++i) {
      u32 bits = input_word(call, in, job->unit, x + i, y);
      if (in.has_nodata && i32(bits) == in.nodata) absent |= 1u << (4 * c + i);
      if (in.entries) {
        u32 index = u32(max(add(i32(bits), in.index_bias), 0));
        bits = palettes[in.palette + min(index, in.entries - 1)];
      }
      dequantise(
          values.v[c].v[i], bits, in.samples,
          in.samples.origin == PREVIOUS_FLOATS);
    }
  }
  Array<Four, 3> e;
  UNROLL for (u32 i = 0; i < 4; ++i) {
    if (job->outlet.convert)
      to_rgb(values.v[0].v[i], values.v[1].v[i], values.v[2].v[i]);
    UNROLL for (u32 c = 0; c < 3; ++c) e.v[c].v[i] =
        u32(nearest(values.v[c].v[i]));
  }
  to_elements<3>(e, &job->outlet, call.launch->format);
  UNROLL for (u32 i = 0; i < 12; ++i) {
    if (absent >> i & 1) e.v[i / 4].v[i % 4] = job->inputs[i / 4].fill;
  }
  store_pixels<3, PACKED>(call.out, &job->outlet, call.launch->format, x, y, e);
}

// A thread takes eight elements of a row, which lie `across` apart.
FN void fill(Call call, Section section, u32 lane) {
  FillJob job = *find_job<FillJob>(call, section, lane);
  u32 size = size_of(call.launch->format.type);
  u32 row = (lane - job.first) / job.across,
      start = job.offset + row * job.pitch;
  for (u32 i = lane - job.first - row * job.across; i < job.length;
       i += job.across) {
    store_element(call.out, start + i * job.step, size, job.bits);
  }
}

// Each 9/7 kind is its 5/3 kind + REAL. The caller subtracts that, and shifts
// KINDS to match, so this dispatch serves both wavelets.
template <class T, u32 KINDS, int COLUMNS, bool PACKED, class NARROW>
FN void level(Call call, u32 kind, Section section, u32 lane) {
  if (is<KINDS>(kind, LIFT_INNER)) {
    lift_strips<T, COLUMNS, 1, Lift<1>, PACKED, NARROW>(call, section);
  } else if (is<KINDS>(kind, LIFT_ONE)) {
    lift_strips<T, 4, 1, LiftAndStore<1>, PACKED, NARROW>(call, section);
  } else if (is<KINDS>(kind, LIFT_THREE)) {
    lift_strips<T, 4, 3, LiftAndStore<3>, PACKED, NARROW>(call, section);
  } else if (is<KINDS>(kind, LIFT_THIN) && lane < section.lanes) {
    lift_thin<T>(call, section, lane);
  } else if (is<KINDS>(kind, LIFT_CHAIN)) {
    lift_chain<T, COLUMNS, NARROW>(call, section, lane);
  } else if (is<KINDS>(kind, POINTS) && lane < section.lanes) {
    points<T, PACKED>(call, section, lane);
  }
}

template <int KINDS, int COLUMNS, bool PACKED, class NARROW>
FN void wavelet(Call call) {
  u32 kind = kind_of<KINDS, LEVEL_KINDS>(call);
  Section section = call.launch->sections[kind];
  u32 lane = call.id - 32 * section.first_group;
  if (is<KINDS>(kind, FILL)) {
    if (lane < section.lanes) fill(call, section, lane);
  } else if (kind & REAL) {
    level<float, KINDS / 2, COLUMNS, PACKED, NARROW>(
        call, kind - REAL, section, lane);
  } else {
    level<i32, KINDS, COLUMNS, PACKED, NARROW>(call, kind, section, lane);
  }
}

} // namespace j2k
