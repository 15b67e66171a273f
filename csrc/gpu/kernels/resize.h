// The resize kernel, a thread per result. It filters the canvas in `second`
// down its columns, and then that along its rows; or it picks the nearest
// elements.
#pragma once

#include "gpu/kernels/store.h"

namespace j2k {

FN void resize(Call call) {
  Section section = call.launch->sections[0];
  if (call.id >= section.lanes) return;
  ResizeJob job = *find_job<ResizeJob>(call, section, call.id);
  Format format = call.launch->format;
  u32 i = call.id - job.first, pitch = job.x.inputs * job.channels;
  u32 size = size_of(format.type);
  DEVICE const FillValue* fills =
      (DEVICE const FillValue*)(call.tables + job.fills);
  if (!pitch) {
    u32 bits = fills[(job.in + i) / job.channel_stride % job.channels].bits;
    return store_element(call.out, job.out + i, size, bits);
  }

  bool down = call.launch->stage == FILTER_DOWN;
  u32 across = down ? pitch : job.x.outputs * job.channels;
  u32 y = i / across, x = i % across / job.channels, c = i % job.channels;
  u32 at =
      job.out + x * job.x_stride + y * job.y_stride + c * job.channel_stride;
  if (call.launch->stage == PICK_NEAREST) {
    u32 column = ((DEVICE const u32*)(call.tables + job.columns))[x];
    u32 row = ((DEVICE const u32*)(call.tables + job.rows))[y];
    u32 from = job.in + row * pitch + column * job.channels + c;
    return store_element(
        call.out, at, size, load_element(call.second, from, size));
  }

  Taps taps = down ? taps_of(job.y, y) : taps_of(job.x, x);
  DEVICE const Filtered* rows = (DEVICE const Filtered*)call.second;
  float total = total_weight(taps), sum = 0.f, absent = 0.f;
  for (u32 k = taps.first; k < taps.end; ++k) {
    Filtered in;
    if (down) {
      u32 bits = call.second[job.in + k * pitch + i % across];
      in = bits == ABSENT ? Filtered{0.f, 1.f} : Filtered{float_of(bits), 0.f};
    } else {
      in = rows[job.in + y * pitch + k * job.channels + c];
    }
    float w = weight(taps, k) / total;
    sum = mad(w, in.sum, sum), absent = mad(w, in.absent, absent);
  }
  if (down) {
    ((DEVICE Filtered*)call.out)[job.out + i] = Filtered{sum, absent};
    return;
  }
  Affine affine = ((DEVICE const Affine*)(call.tables + job.affines))[c];
  store_element(
      call.out, at, size,
      resized_element(
          sum, absent, affine, fills[c], format.type, job.has_nodata != 0));
}

} // namespace j2k
