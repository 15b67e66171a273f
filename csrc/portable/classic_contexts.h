// The contexts of classic block coding (T.800 annex D).
#pragma once

#include "portable/host.h"

namespace j2k {

// Contexts 0 to 8 are for zero coding.
enum Context : u32 { SIGN = 9, MAGNITUDE = 14, RUN = 17, UNIFORM, CONTEXTS };

FN constexpr u32 initial_state(u32 context) {
  return context == 0 ? 4 : context == RUN ? 3 : context == UNIFORM ? 46 : 0;
}

// Table D.1, from the counts of significant neighbours: horizontal, vertical
// and diagonal. It is 0 only where there are none.
FN constexpr u32 zero_context(u32 orientation, u32 h, u32 v, u32 d) {
  u32 both = h + v;
  if (orientation == 3) {
    u32 most = d == 2 ? 1 : 2;
    return d >= 3 ? 8 : 3 * d + (both < most ? both : most);
  }
  u32 along = orientation == 1 ? v : h, across = both - along;
  if (along == 2) return 8;
  if (along == 1) return across ? 7 : d ? 6 : 5;
  return across ? 2 + across : d < 2 ? d : 2;
}

struct SignContext {
  u8 context;
  bool flip;
};

// Tables D.2 and D.3, from the sums of the neighbours' signs.
FN constexpr SignContext sign_context(int h, int v) {
  int k = 3 * (int(h > 0) - int(h < 0)) + int(v > 0) - int(v < 0);
  return SignContext{u8(SIGN + u32(k < 0 ? -k : k)), k < 0};
}

} // namespace j2k
