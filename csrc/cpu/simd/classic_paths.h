// The two fast ways to decode classic blocks, and the last step of both.
#pragma once

#include "cpu/block_job.h"
#include "cpu/simd/vector.h"

namespace j2k::cpu::J2K_SIMD::classic {

// Both take only blocks within these limits.
inline constexpr u32 kMaxPlanes = 31, kMaxBytes = 1 << 16;

void decode_alone(const BlockJob& job);

// Up to kVectorBytes blocks, of any style. Absent from the baseline.
void decode_in_lanes(std::span<const BlockJob> jobs);

inline u32 coded_planes(const Block& block) {
  return (block.passes + 4) / 3;
}

// Turns codes into coefficients, as Block prescribes. A code is a magnitude in
// units of the last coded plane, and below it a bit for the sign.
class Reconstruction {
 public:
  explicit Reconstruction(const BlockJob& job) : job_(job) {
    const Block& block = *job.block;
    u32 low = block.planes - coded_planes(block);
    if (low >= block.roi) {
      low -= block.roi;
    } else {
      roi_ = min(block.roi - low, 31u);
    }
    doubled_ = !block.reversible;
    shift_ = low + doubled_;
    half_ = 1u << shift_ >> 1;
    // Older samples then lack the last plane.
    older_half_ = (block.passes - 1) % 3 == PROPAGATE ? 1u << shift_ : half_;
  }

  // Whether codes and coefficients fit 16 bits.
  bool is_shallow() const { return job_.block->planes + doubled_ <= 15; }

  // Writes `count` samples from (x, y) on. codes(i) is a vector from the ith.
  template <class T, class F>
  J2K_INLINE void write(u32 x, u32 y, u32 count, F codes) const {
    u64 at = u64(y) * job_.pitch + x;
    if (job_.narrow) {
      write<T>(static_cast<i16*>(job_.out) + at, count, codes);
    } else {
      write<T>(static_cast<i32*>(job_.out) + at, count, codes);
    }
  }

 private:
  template <class T, class Out, class F>
  J2K_INLINE void write(Out* out, u32 count, F codes) const {
    using Signed = Vector<std::make_signed_t<T>>;
    const Reconstruction self = *this; // out of the stores' reach
    for (u32 i = 0; i < count; i += kLanes<T>) {
      auto values = __builtin_convertvector(
          Signed(self.coefficients<T>(codes(i))), Vector<Out, kLanes<T>>);
      if (count - i >= kLanes<T>) {
        store(out + i, values);
      } else {
        auto tail = values;
        std::memcpy(out + i, &tail, (count - i) * sizeof(Out));
      }
    }
  }

  template <class T>
  J2K_INLINE Vector<T> coefficients(Vector<T> code) const {
    using Signed = Vector<std::make_signed_t<T>>;
    Vector<T> q = code >> 1, sign = -(code & 1);
    Vector<T> value = (q << shift_) + (Vector<T>(Signed(q) > 0) & T(half_)) +
                      (Vector<T>(Signed(q) > 1) & T(older_half_ - half_));
    if (roi_) {
      Vector<T> scaled = q >> min<u32>(roi_, 8 * sizeof(T) - 1);
      value = scaled == 0 ? value : (scaled << doubled_) + T(doubled_);
    }
    return (value ^ sign) - sign;
  }

  const BlockJob& job_;
  u32 doubled_, shift_, half_, older_half_;
  u32 roi_ = 0; // what is left of it below the last coded plane
};

} // namespace j2k::cpu::J2K_SIMD::classic
