// The MEL and VLC streams of a row of quads, to records and residuals. Each
// codeword waits for the one before, so several teams go side by side.
#pragma once

#include "common/ht_codewords.h"
#include "cpu/simd/ht_team.h"
#include "cpu/simd/kernels.h"

namespace j2k::cpu::J2K_SIMD {

inline constexpr u32 kTeams = kHtLanes / kTeamSize;

// kCodewords, as records.
inline const u32* record_table() {
  static const auto table = [] {
    std::array<u32, std::tuple_size_v<Codewords>> records;
    for (size_t i = 0; i < records.size(); ++i) {
      u32 entry = kCodewords[i], rho = entry >> 12, record = entry & 15;
      for (u32 j = 0; j < 4; ++j) {
        record |= (rho >> j & 1) << (8 * j + kSignificantBit);
        record |= (entry >> (8 + j) & 1) << (8 * j + kKnownBit);
        record |= (entry >> (4 + j) & 1) << (8 * j + kOneBit);
      }
      records[i] = record | (rho > 3 ? kLeftContext : 0) |
                   u32(popcount32(rho) > 1) << kSeveralBit;
    }
    return records;
  }();
  return table.data();
}

template <bool FIRST_ROW>
struct VlcRow {
  Team& team;
  const u8* data;
  const u32* table;
  Words width; // 0 for blocks that have ended
  Words position = team.vlc, bits{}, mel{}, left{};

  J2K_INLINE void refill_mel() {
    u32 symbols[kTeamSize]{};
    for (u32 i = 0; i < team.jobs.size(); ++i) {
      symbols[i] = team.mel[i].advance(team.mel_used[i]);
    }
    mel = load<Words>(symbols);
    team.mel_used = Words{};
  }

  // Takes a symbol in the lanes of `mask`. Returns those in which it was 0.
  J2K_INLINE Words mel_zeros(Words mask) {
    Words zero = Words((mel & 1) == 0) & mask;
    mel >>= mask & 1;
    team.mel_used -= mask;
    return zero;
  }

  J2K_INLINE Words take(Words count) {
    Words value = bits & ~(~Words{} << count);
    bits >>= count, position += count;
    return value;
  }

  // A pair of quads takes at most 30 bits.
  J2K_INLINE void start_pair() {
    Words shift = position & 31;
    bits = team.vlc_low >> shift | team.vlc_high << 1 << (shift ^ 31);
    team.vlc = position;
  }

  J2K_INLINE void codeword(u32 quad) {
    Words context; // times 128
    if constexpr (FIRST_ROW) {
      context =
          ((left | left >> 8) & 128) | (left >> 15 & 256) | (left >> 22 & 512);
    } else {
      const Words* above = team.records_above + quad;
      context = ((above[-1] >> 16 | above[0]) >> 8 & 128) |
                ((above[0] >> 16 | above[1]) >> 6 & 512);
      context |= left & kLeftContext;
    }
    Words inside = Words(Ints(width) > i32(2 * quad));
    Words coded = inside & ~mel_zeros(inside & Words(context == 0));
    team.records[quad] = left = gather(table, context | (bits & 127)) & coded;
    take(left & 7);
  }

  // A U-VLC prefix, where `wanted` has kHasOffset: an index for the tables.
  J2K_INLINE Words prefix(Words wanted) {
    Words index = (wanted & kHasOffset) | (bits & 7);
    take(lookup(
        [](u32 i) { return i < 8   ? 0
                           : i & 1 ? 1
                           : i & 2 ? 2
                                   : 3; }, index));
    return index;
  }
  J2K_INLINE Words residual(Words index) {
    auto base = [](u32 i) {
      return i < 8 ? 0 : i & 1 ? 1 : i & 2 ? 2 : i & 4 ? 3 : 5;
    };
    auto suffix = [](u32 i) { return i == 12 ? 1 : i == 8 ? 5 : 0; };
    return lookup(base, index) + take(lookup(suffix, index));
  }

  J2K_INLINE void finish_pair(u32 quad) {
    Words first = team.records[quad], second = left, u0{}, u1{};
    Words index0 = prefix(first);
    if constexpr (FIRST_ROW) {
      Words both = Words((first & second & kHasOffset) != 0);
      Words plain = mel_zeros(both);
      Words brief = plain & Words((index0 & 3) == 0);
      u0 = both & ~plain & 2;
      u1 = u0 + (brief & 1) + take(brief & 1);
      second &= ~brief;
    }
    Words index1 = prefix(second);
    team.residuals[quad] = u0 + residual(index0);
    team.residuals[quad + 1] = u1 + residual(index1);

    // This does not wait for the pair's codewords.
    Words ahead = gather(data, lesser(team.vlc, team.vlc_end) / 32 + 2);
    Ints crossed = Ints((position ^ team.vlc) << 26) < 0;
    team.vlc_low = crossed ? team.vlc_high : team.vlc_low;
    team.vlc_high = crossed ? ahead : team.vlc_high;
  }
};

// Only the first TEAMS have blocks.
template <bool FIRST_ROW, u32 TEAMS>
[[gnu::noinline]] void decode_vlc_row(
    Team (&teams)[kTeams], const u8* data, u32 y, u32 quads) {
  const u32* table = record_table() + (FIRST_ROW ? 0 : 8 * 128);
  auto rows = [&]<u32... T>(std::integer_sequence<u32, T...>) J2K_LAMBDA {
    return std::array{VlcRow<FIRST_ROW>{
        teams[T], data, table, teams[T].width & Words(teams[T].height > y)}...};
  }(std::make_integer_sequence<u32, TEAMS>());
  auto all = [&](auto f) J2K_LAMBDA {
    unrolled<TEAMS>([&](auto t) J2K_LAMBDA { f(rows[t]); });
  };
  // So many quads take at most 32 MEL symbols.
  constexpr u32 kRun = FIRST_ROW ? 16 : 32;
  for (u32 quad = 0; quad < quads;) {
    all([&](auto& row) J2K_LAMBDA { row.refill_mel(); });
    for (u32 end = min(quad + kRun, quads); quad < end; quad += 2) {
      all([&](auto& row) J2K_LAMBDA { row.start_pair(), row.codeword(quad); });
      all([&](auto& row) J2K_LAMBDA { row.codeword(quad + 1); });
      all([&](auto& row) J2K_LAMBDA { row.finish_pair(quad); });
    }
  }
  all([&](auto& row) J2K_LAMBDA { row.team.vlc = row.position; });
}

} // namespace j2k::cpu::J2K_SIMD
