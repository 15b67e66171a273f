// HT blocks are decoded one to a 32-bit lane, a row of quads at a time. A team
// is one vector of blocks, and this is its state.
#pragma once

#include "cpu/block_job.h"
#include "cpu/simd/ht_streams.h"

namespace j2k::cpu::J2K_SIMD {

inline constexpr u32 kTeamSize = kLanes<u32>;

// The largest U that lanes can take: two samples must fit in TwoWords.
inline constexpr u32 kDeepest = 28;

// A quad's record has a byte for each sample, with these flags.
inline constexpr u32 kKnownBit = 5, kOneBit = 6, kSignificantBit = 7;
inline constexpr u32 kEachSample = 0x01010101;
// And among them: the codeword's length in the low three bits, u_off, the
// context for the next quad in a later row, and whether pop(rho) > 1.
inline constexpr u32 kHasOffset = 8, kLeftContext = 1 << 8, kSeveralBit = 9;

struct Team {
  // By lane. One that has no block has no rows.
  Words width, height, causal;
  Words shift, offset;  // a magnitude mu becomes ((mu - 1) << shift) + offset
  Words found, refined; // the magnitudes that SigProp and MagRef add
  Words magsgn, magsgn_end, sigprop, sigprop_end, magref, magref_end;
  Words deepest; // the largest U so far, or more if a sample was out of place

  // VLC: 64 bits from the word `vlc / 32`.
  Words vlc, vlc_end, vlc_low, vlc_high;
  Words mel_used;
  MelSymbols mel[kTeamSize];

  // By quad. The first two have one more at each end, which stays 0.
  Words *records, *records_above;
  Words* residuals;
  Words* exponents; // by pair of columns (x - 1, x): the OR of their v above
  Words *lengths, *positions, *bytes; // of the MagSgn bits; teams share them

  // The last 2 rows of coefficients. If it refines, the last 8, with a column
  // of zeros at each side.
  Words* samples;
  u32 pitch;
  Words* row(u32 y) const {
    return samples + (y & (refines ? 7 : 1)) * pitch + 1;
  }

  std::span<const BlockJob> jobs;
  u32 columns, rows; // enough for all; the columns in fours
  bool refines, odd_width;
};

} // namespace j2k::cpu::J2K_SIMD
