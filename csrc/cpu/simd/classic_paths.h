// The two fast ways to decode classic blocks, and the last step of both.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/shuffle.h"

namespace j2k::cpu::J2K_SIMD::classic {

#if defined(J2K_BASELINE)
inline constexpr ClassicLanes kGroupLanes{1, 1000}; // lanes need a byte shuffle
#else
inline constexpr ClassicLanes kGroupLanes{kVectorBytes, 24};
#endif

// Both take ordinary blocks of any style.
void decode_alone(const BlockJob& job, Runner& runner);
void decode_in_lanes(const ClassicGroup& group, Runner& runner);

// Turns codes into coefficients, as Block prescribes. A code is a magnitude in
// units of the last coded plane, and below it a bit for the sign.
class Reconstruction {
 public:
  explicit Reconstruction(const BlockJob& job) : job_(job) {
    const Block& block = *job.block;
    u32 low = block.planes - coded_planes(block.passes);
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

  // This holds for both the codes and the coefficients.
  bool fits_16_bits() const { return job_.block->planes + doubled_ <= 15; }

  // Writes what the block has of `area`, which is at most 4,096 samples.
  // codes(i) is a vector from the ith of those, in raster order.
  template <class T, class F>
  J2K_INLINE void write(Rect area, F codes) const {
    job_.size == 2 ? write<T, i16>(area, codes) : write<T, i32>(area, codes);
  }

 private:
  template <class T, class Out, class F>
  J2K_INLINE void write(Rect area, F codes) const {
    const Reconstruction self = *this; // out of the stores' reach
    const u32 columns = min<u32>(area.x1, job_.block->width) - area.x0;
    const u32 rows = min<u32>(area.y1, job_.block->height) - area.y0;
    const size_t pitch = job_.pitch / sizeof(Out), width = area.width();
    Out* out = job_.row<Out>(area.y0) + area.x0;
    auto convert = [&](Out* to, size_t first, size_t count) J2K_LAMBDA {
      using Signed = Vector<std::make_signed_t<T>>;
      for (size_t i = 0; i < count; i += kLanes<T>) {
        Signed values = Signed(self.coefficients<T>(codes(first + i)));
        store(to + i, __builtin_convertvector(values, Vector<Out, kLanes<T>>));
      }
    };
    if (columns % kLanes<T> == 0) {
      for (u32 y = 0; y < rows; ++y) {
        // Lanes write too many blocks at once for a processor to foresee.
        if (area.y1 < job_.block->height) {
          prefetch(
              out, (y + rows) * pitch * sizeof(Out), columns * sizeof(Out));
        }
        convert(out + y * pitch, y * width, columns);
      }
      return;
    }
    Out all[4096 + kLanes<T>];
    convert(all, 0, rows * width);
    auto copy = [&](size_t bytes) J2K_LAMBDA {
      for (u32 y = 0; y < rows; ++y) {
        std::memcpy(out + y * pitch, all + y * width, bytes);
      }
    };
    // A size that the compiler knows needs no call.
    const size_t bytes = columns * sizeof(Out);
    bytes == 8    ? copy(8)
    : bytes == 16 ? copy(16)
    : bytes == 32 ? copy(32)
                  : copy(bytes);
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
