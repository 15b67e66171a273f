// From four neighbouring pixels to the output's elements.
#pragma once

#include "gpu/kernels/common.h"

namespace j2k {

using Four = Array<u32, 4>;

FN u32 load_element(DEVICE const u32* from, u32 at, u32 size) {
  if (size == 1) return ((DEVICE const u8*)from)[at];
  return size == 2 ? u32(((DEVICE const u16*)from)[at]) : from[at];
}

FN void store_element(DEVICE u32* out, u32 at, u32 size, u32 bits) {
  if (size == 1) ((DEVICE u8*)out)[at] = u8(bits);
  if (size == 2) ((DEVICE u16*)out)[at] = u16(bits);
  if (size == 4) out[at] = bits;
}

// `at` is a multiple of 4.
FN void store_elements(DEVICE u32* out, u32 at, u32 size, Four e) {
  if (size == 1) {
    u32 even = low_halves(e.v[0], e.v[2]), odd = low_halves(e.v[1], e.v[3]);
    out[at / 4] = (even & 0x00FF00FF) | (odd << 8 & 0xFF00FF00);
  } else if (size == 2) {
    ((DEVICE Pack<u32, 2>*)out)[at / 4] =
        Pack<u32, 2>{{low_halves(e.v[0], e.v[1]), low_halves(e.v[2], e.v[3])}};
  } else {
    ((DEVICE Vec4*)out)[at / 4] = Vec4{e.v[0], e.v[1], e.v[2], e.v[3]};
  }
}

template <int NC>
FN void encode_all(THREAD Array<Four, NC>& e, u32 type) {
  UNROLL for (int i = 0; i < 4 * NC; ++i) {
    e.v[i / 4].v[i & 3] = encode(float_of(e.v[i / 4].v[i & 3]), type);
  }
}

// Does element() to each sample, but branches on the format only once.
template <int NC>
FN void to_elements(
    THREAD Array<Four, NC>& e, DEVICE const Outlet* outlet, Format format) {
  UNROLL for (int c = 0; c < NC; ++c) {
    Range range = outlet->channels[c].range;
    UNROLL for (int i = 0; i < 4; ++i) {
      e.v[c].v[i] = u32(stored(i32(e.v[c].v[i]), range));
    }
  }
  if (!format.scaled) return;
  UNROLL for (int c = 0; c < NC; ++c) {
    Affine affine = outlet->channels[c].affine;
    UNROLL for (int i = 0; i < 4; ++i) {
      e.v[c].v[i] = bits_of(apply(float(i32(e.v[c].v[i])), affine));
    }
  }
  if (format.type == BF16) {
    encode_all<NC>(e, BF16);
  } else if (format.type == F16) {
    encode_all<NC>(e, F16);
  } else if (format.type == U32) {
    encode_all<NC>(e, U32);
  } else if (format.type != F32) {
    encode_all<NC>(e, I32);
  }
}

// `e` has, channel by channel, the elements of the pixels from (x, y) on. Those
// outside the window are left out.
template <int NC, bool PACKED>
FN void store_pixels(
    DEVICE u32* out, DEVICE const Outlet* outlet, Format format, u32 x, u32 y,
    Array<Four, NC> e) {
  Box window = outlet->window;
  u32 width = window.x1 - window.x0, size = size_of(format.type);
  u32 x_stride = outlet->x_stride, packing = outlet->packing;
  x -= window.x0;
  u32 at = x * x_stride + (y - window.y0) * outlet->y_stride;
  Array<u32, NC> offsets;
  UNROLL for (int c = 0; c < NC; ++c) offsets.v[c] = outlet->channels[c].offset;

  bool flipped = i32(x_stride) < 0;
  u32 lowest = flipped ? at + 3 * x_stride : at;
  if (PACKED && packing != SCATTERED && x < width && x + 4 <= width &&
      (lowest + offsets.v[0]) % 4 == 0) {
    if (flipped) {
      UNROLL for (int c = 0; c < NC; ++c) {
        Four f = e.v[c];
        e.v[c] = Four{{f.v[3], f.v[2], f.v[1], f.v[0]}};
      }
    }
    if (NC > 1 && packing == INTERLEAVED) {
      Array<Four, NC> planar = e;
      UNROLL for (u32 i = 0; i < 4 * NC; ++i) {
        e.v[i / 4].v[i % 4] = planar.v[i % NC].v[i / NC];
        offsets.v[i / 4] = offsets.v[0] + i / 4 * 4;
      }
    }
    UNROLL for (int c = 0; c < NC; ++c) {
      store_elements(out, lowest + offsets.v[c], size, e.v[c]);
    }
    return;
  }
  UNROLL for (u32 i = 0; i < 4; ++i) {
    UNROLL for (int c = 0; c < NC; ++c) {
      if (x + i < width && offsets.v[c] != DROPPED) {
        store_element(out, at + i * x_stride + offsets.v[c], size, e.v[c].v[i]);
      }
    }
  }
}

} // namespace j2k
