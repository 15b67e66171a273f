// The Metal prelude: see portable/host.h. Lane operations need all 32 lanes of
// a SIMD group, and none of them is a fence.

#pragma METAL fp contract(off)

#define FN inline __attribute__((always_inline))
#define TABLE constant
#define DEVICE device
#define SHARED threadgroup
#define THREAD thread
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")

namespace j2k {

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i16 = int16_t;
using i32 = int32_t;

using metal::clamp;
using metal::max;
using metal::min;

// The status bytes are a kernel output like any other.
enum : bool { STATUS_IS_CLEARED = false };

// The low word of hi:lo >> n % 32, and the high word of hi:lo << n % 32.
FN u32 funnel_down(u32 lo, u32 hi, u32 n) {
  return lo >> (n & 31) | hi << 1 << (~n & 31);
}
FN u32 funnel_up(u32 lo, u32 hi, u32 n) {
  return hi << (n & 31) | lo >> 1 >> (~n & 31);
}

// clang-format off
FN u32 clz32(u32 x) { return metal::clz(x); }
FN u32 popcount32(u32 x) { return metal::popcount(x); }

// The value in a given lane, or in the one n lower (up) or n higher (down).
FN u32 lane_read(u32 v, u32 lane) { return metal::simd_shuffle(v, u16(lane)); }
FN u32 lane_up(u32 v, u32 n) { return metal::simd_shuffle_up(v, u16(n)); }
FN u32 lane_down(u32 v, u32 n) { return metal::simd_shuffle_down(v, u16(n)); }
FN bool lane_any(bool p) { return metal::simd_any(p); }

FN u32 bits_of(float x) { return as_type<u32>(x); }
FN float float_of(u32 x) { return as_type<float>(x); }
FN float mul(float a, float b) { return a * b; }
FN float mad(float a, float b, float c) { return metal::fma(a, b, c); }
FN float round_even(float x) { return metal::rint(x); }
FN u32 half_bits(float x) { return as_type<u16>(half(x)); }
// clang-format on

FN void lane_barrier() {
  metal::simdgroup_barrier(metal::mem_flags::mem_threadgroup);
}
FN void lane_device_barrier() {
  metal::simdgroup_barrier(metal::mem_flags::mem_device);
}
FN void group_barrier() {
  metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
}

} // namespace j2k
