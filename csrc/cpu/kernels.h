// What the scheduler needs of a SIMD level. Each function is one task.
#pragma once

#include <functional>

#include "cpu/buffers.h"
#include "cpu/classic_groups.h"

namespace j2k::cpu {

// The decoded coefficients of a Band's area. A vector may be read from up to
// kOverread bytes before or after any of them.
struct Coefficients {
  const u8* data; // null if they are all 0
  size_t pitch;   // in bytes
};
inline constexpr u32 kOverread = 128;

struct StoreJob {
  const Piece* piece;
  const Store* store;
  const Buffers* buffers;
  std::array<const Coefficients*, 3> bands; // by plane, from its first Band
  u32 coefficient_size;                     // 2 or 4
};

// The kernels' rows must fit a cache, so parts are no wider than this.
inline constexpr u32 kPartWidth = 2048;

// Runs the steps of a long task, in order. Those that are left may be handed
// to a faster thread, so they neither throw nor ask for thread_memory().
class Runner {
 public:
  using Step = std::function<void(u32)>;
  virtual void run(float /* cost */, u32 steps, const Step& step) {
    for (u32 i = 0; i < steps; ++i) step(i);
  }
};

struct Kernels {
  ClassicLanes classic_lanes;
  u32 ht_lanes; // how many HT blocks it decodes at once
  void (*decode_classic)(const ClassicGroup&, Runner&);
  // Adds the blocks that prove to be corrupt to `corrupt`.
  void (*decode_ht)(std::span<BlockJob>, std::vector<const Block*>& corrupt);
  // These write a part of the window, or of the resized image.
  void (*store)(const StoreJob&, Rect part);
  void (*render)(const Piece&, const Render&, const Buffers&, Rect part);
  void (*resize)(const Piece&, const Buffers&, Rect part);
};

// Those that suit the processor's architecture are defined.
namespace baseline {
extern const Kernels kKernels;
}
namespace neon {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

} // namespace j2k::cpu
