// The contexts of classic block coding (T.800 annex D).
#pragma once

#include "portable/host.h"

namespace j2k::cpu {

// Contexts 0 to 8 are for zero coding.
enum Context : u32 { SIGN = 9, MAGNITUDE = 14, RUN = 17, UNIFORM, CONTEXTS };

constexpr u32 initial_state(u32 context) {
  return context == 0 ? 4 : context == RUN ? 3 : context == UNIFORM ? 46 : 0;
}

// Table D.1, from the counts of significant neighbours: horizontal, vertical
// and diagonal. It is 0 only where there are none.
constexpr u32 zero_context(u32 orientation, u32 h, u32 v, u32 d) {
  if (orientation == 3) {
    return d >= 3 ? 8 : 3 * d + min(h + v, d == 2 ? 1u : 2u);
  }
  if (orientation == 1) std::swap(h, v);
  if (h == 2) return 8;
  if (h == 1) return v ? 7 : d ? 6 : 5;
  return v ? 2 + v : min(d, 2u);
}

struct SignContext {
  u8 context;
  bool flip;
};

// Tables D.2 and D.3, from the sums of the neighbours' signs.
constexpr SignContext sign_context(int h, int v) {
  int k = 3 * std::clamp(h, -1, 1) + std::clamp(v, -1, 1);
  return {u8(SIGN + max(k, -k)), k < 0};
}

} // namespace j2k::cpu
