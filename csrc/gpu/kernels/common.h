// What all kernels use.
#pragma once

#include "gpu/kernels/jobs.h"

namespace j2k {

// A cell is 4 by 4 samples. In a mask of one, column c and row r are bit 6c +
// r, so the bits rise in scan order.
enum : u32 {
  ROW = 0x41041, // row 0
  // Times a sample's bit, this gives its neighbours that are later in the scan.
  LATER_NEIGHBOURS = 0xE2,
};

// The first sample of a mask, as a mask of one bit; or 0.
FN u32 lowest(u32 mask) {
  return mask & (0 - mask);
}

// A kernel's buffers, and which thread this is.
struct Call {
  DEVICE const Vec4* tables; // the buffer that the host wrote: see jobs.h
  DEVICE const LaunchHeader* launch;
  DEVICE const u32* first; // the results of earlier launches
  DEVICE const u32* second;
  DEVICE u32* out;
  DEVICE u8* status; // a byte for each HT block: whether it is corrupt
  u32 id;            // of the thread, in the whole launch
};

FN Call make_call(
    DEVICE const u32* tables, u32 launch, DEVICE const u32* first,
    DEVICE const u32* second, DEVICE u32* out, DEVICE u8* status, u32 id) {
  DEVICE const Vec4* vec4s = (DEVICE const Vec4*)tables;
  DEVICE const LaunchHeader* header =
      (DEVICE const LaunchHeader*)(vec4s + launch);
  return Call{vec4s, header, first, second, out, status, id};
}

template <class Job>
FN DEVICE const Job* jobs_of(Call call, Section section) {
  return (DEVICE const Job*)(call.tables + section.table);
}

// A kernel is built for the kinds of work whose bits are set in KINDS. Fewer
// make it smaller, and let it run with fewer registers.
template <u32 KINDS>
FN bool is(u32 kind, u32 which) {
  return (KINDS >> which & 1) && kind == which;
}

// The kind of this thread's SIMD group; COUNT if it has no work.
template <u32 KINDS, u32 COUNT>
FN u32 kind_of(Call call) {
  u32 kind = COUNT;
  UNROLL for (u32 k = COUNT; k > 0; --k) {
    if (!(KINDS >> (k - 1) & 1)) continue;
    if (call.id / 32 < call.launch->sections[k].first_group) kind = k - 1;
  }
  return kind;
}

// The job that a lane belongs to, where each job's first word is its first
// lane. Jobs are often all of one size, so it tries that before it searches.
template <class Job>
FN DEVICE const Job* find_job(Call call, Section section, u32 lane) {
  DEVICE const Job* jobs = jobs_of<Job>(call, section);
  DEVICE const u32* firsts = (DEVICE const u32*)jobs;
  const u32 words = sizeof(Job) / 4;
  u32 count = section.count;
  float share = (float(lane) + 0.5f) / float(section.lanes);
  u32 i = min(u32(share * float(count)), count - 1);
  u32 end = i + 1 < count ? firsts[(i + 1) * words] : section.lanes;
  if (firsts[i * words] <= lane && lane < end) return jobs + i;
  for (i = 0; count > 1; count -= count / 2) {
    if (firsts[(i + count / 2) * words] <= lane) i += count / 2;
  }
  return jobs + i;
}

// An aligned array is loaded and stored whole, like a vector type.
template <class T, int N>
struct alignas(sizeof(T) * N > 16 ? 16 : sizeof(T) * N) Pack {
  T v[N];
};
template <class T, int N>
struct Array {
  T v[N];
};

// Shifts by n % 32.
FN u32 shr(u32 x, u32 n) {
  return funnel_down(x, 0, n);
}
FN u32 shl(u32 x, u32 n) {
  return funnel_up(0, x, n);
}

// A mask of the lowest n bytes, for any n.
FN u32 low_bytes(i32 n) {
  return n <= 0 ? 0 : n >= 4 ? ~0u : (1u << 8 * n) - 1;
}
// The low 16 bits of each, side by side.
FN u32 low_halves(u32 a, u32 b) {
  return (a & 0xFFFF) | b << 16;
}

// Stores four coefficients of type C, packed in words, at column x of a row of
// a block, as far as that goes.
template <class C>
FN void store_four(
    DEVICE u32* out, BlockTarget place, u32 x, u32 y,
    Pack<u32, sizeof(C)> four) {
  DEVICE C* to = (DEVICE C*)out + (place.out + y * place.pitch + x);
  if (place.out % 4 == 0 && x + 4 <= place.width) {
    *(DEVICE Pack<u32, sizeof(C)>*)to = four;
    return;
  }
  UNROLL for (u32 i = 0; i < 4; ++i) {
    u32 word = four.v[i * sizeof(C) / 4];
    if (x + i < place.width) to[i] = C(word >> (i * 8 * sizeof(C) % 32));
  }
}

} // namespace j2k
