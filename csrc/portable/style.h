#pragma once

#include "portable/host.h"

namespace j2k {

// The code-block style of COD and COC (T.800 Table A.19). T.814 adds the last
// two.
enum Style : u32 {
  BYPASS = 1,
  RESET = 2,
  TERMINATE = 4,
  CAUSAL = 8,
  PREDICTABLE = 16,
  SEGMENTATION = 32,
  HT = 64,
  MIXED = 128,
};

// Classic passes count from 0, and pass % 3 is one of these.
enum Pass : u32 { CLEANUP, PROPAGATE, REFINE };

// How many bit-planes so many classic passes reach into. The first plane has
// only a cleanup pass, and each of the others has all three (T.800 D.3).
FN u32 coded_planes(u32 passes) {
  return (passes + 4) / 3;
}

// Whether a classic pass bypasses the MQ coder (T.800 D.6).
FN bool is_raw(u32 style, u32 pass) {
  return (style & BYPASS) && pass >= 10 && pass % 3 != CLEANUP;
}

// The index of the codeword segment that holds a classic pass.
FN u32 segment_of(u32 style, u32 pass) {
  if (style & TERMINATE) return pass;
  if (!(style & BYPASS) || pass < 10) return 0;
  return (pass - 10) / 3 * 2 + (pass % 3 == CLEANUP ? 2 : 1);
}

} // namespace j2k
