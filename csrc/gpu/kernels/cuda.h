// The CUDA prelude: see portable/host.h, and metal.h for what each name means.

#define FN __device__ __forceinline__
#define TABLE __device__ const
#define DEVICE
#define SHARED
#define THREAD
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

namespace j2k {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i16 = short;
using i32 = int;

// The status bytes are cleared host memory, where each write costs a transfer.
enum : bool { STATUS_IS_CLEARED = true };

// clang-format off
FN u32 clz32(u32 x) { return __clz(x); }
FN u32 popcount32(u32 x) { return __popc(x); }
FN u32 funnel_down(u32 lo, u32 hi, u32 n) { return __funnelshift_r(lo, hi, n); }
FN u32 funnel_up(u32 lo, u32 hi, u32 n) { return __funnelshift_l(lo, hi, n); }

FN u32 lane_read(u32 v, u32 lane) { return __shfl_sync(~0u, v, lane); }
FN u32 lane_up(u32 v, u32 n) { return __shfl_up_sync(~0u, v, n); }
FN u32 lane_down(u32 v, u32 n) { return __shfl_down_sync(~0u, v, n); }
FN bool lane_any(bool p) { return __any_sync(~0u, p); }
FN void lane_barrier() { __syncwarp(); }
FN void lane_device_barrier() { __syncwarp(); }
FN void group_barrier() { __syncthreads(); }

FN u32 bits_of(float x) { return __float_as_uint(x); }
FN float float_of(u32 x) { return __uint_as_float(x); }
FN float mul(float a, float b) { return __fmul_rn(a, b); }
FN float mad(float a, float b, float c) { return __fmaf_rn(a, b, c); }
FN float clamp(float x, float lo, float hi) { return fminf(fmaxf(x, lo), hi); }
FN float round_even(float x) { return rintf(x); }
// clang-format on

FN u32 half_bits(float x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

} // namespace j2k
