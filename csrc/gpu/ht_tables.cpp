#include "gpu/ht_tables.h"

#include <cstring>

#include "common/ht_codewords.h"
#include "gpu/kernels/jobs.h"
#include "portable/ht_block.h"

namespace j2k::gpu {
namespace {

// The CxtVLC codewords (T.814 7.3.5), by [table][context][7 bits]. In table 1
// the context's bits 1 and 2 are swapped, so that the two from the row above
// are adjacent. An entry is length | u_off << 6 | its share of the next
// context << 7 | record << 16 | its lower sigmas << 30.
u32 codeword_entry(u32 i) {
  bool first_row = i < 1024;
  if (!first_row) i = (i & ~0x300u) | (i & 0x200) >> 1 | (i & 0x100) << 1;
  u32 e = kCodewords[i], rho = e >> 12, e_k = e >> 8 & 15, e_1 = e >> 4 & 15;
  u32 next = first_row ? (rho & 3 ? 1 : 0) | (rho & 12) >> 1 : rho & 12 ? 4 : 0;
  u32 record = (rho & ~e_k) | e_1 | e_k << 4;
  return (e & 7) | (e & 8) << 3 | next << 7 | record << 16 | (rho & 2) << 29 |
         (rho & 8) << 28;
}

// The residuals of a pair of quads (T.814 7.3.6), by [mode][6 bits]. Modes 0 to
// 3 are the two u_off; 4 and 5 are the first row's MEL symbols 1 and 0. Each
// half of an entry has base << 5 | suffix mask << 8; bits 0, 29 and 16 start
// the length and the positions of the two suffixes.
u32 uvlc_entry(u32 i) {
  u32 mode = i / 64, n = 0, base[2] = {}, suffix[2] = {}, e = 0;
  for (u32 q = 0; q < 2; ++q) {
    u32 x = i % 64 >> n;
    if (mode == 5 && base[0] >= 3) {
      base[q] = 1 + (x & 1), n += 1;
    } else if (mode > 3 || (mode >> q & 1)) {
      base[q] = x & 1 ? 1 : x & 2 ? 2 : x & 4 ? 3 : 5;
      suffix[q] = base[q] == 3 ? 1 : base[q] == 5 ? 5 : 0;
      n += min(base[q], 3u);
    }
    u32 mask = (1u << suffix[q]) - 1;
    e |= ((base[q] + (mode == 4 ? 2 : 0)) << 5 | mask << 8) << 16 * q;
  }
  return e | (n + suffix[0] + suffix[1]) | n << 29 | (n + suffix[0]) << 16;
}

// MEL (T.814 7.3.3), by [state][6 bits]: one code, and more while they fit and
// give at most 16 symbols. An entry is bits used | state << 6 | symbol count
// << 10 | symbols, the last in bit 31.
u32 mel_entry(u32 i) {
  u32 k = i / 64, used = 0, total = 0, symbols = 0;
  while (used < 6) {
    u32 e = mel_exponent(k), x = i << 26 << used, one = ~x >> 31;
    u32 length = one ? 1 + e : 1, n = one ? (x >> (31 - e)) + 1 : 1 << e;
    if (used && (used + length > 6 || total + n > 16)) break;
    symbols = (used ? symbols >> n : 0) | one << 31;
    used += length, total += n;
    k = one ? k - (k > 0) : k + (k < 12);
  }
  return used | k << 6 | total << 10 | symbols;
}

} // namespace

std::span<const u32> ht_tables() {
  static const auto tables = [] {
    std::array<u32, HT_TABLE_WORDS + sizeof kCodewords / 4> words;
    for (u32 i = 0; i < HT_TABLE_WORDS; ++i) {
      words[i] = i < UVLC_TABLE  ? codeword_entry(i)
                 : i < MEL_TABLE ? uvlc_entry(i - UVLC_TABLE)
                                 : mel_entry(i - MEL_TABLE);
    }
    std::memcpy(&words[HT_TABLE_WORDS], &kCodewords, sizeof kCodewords);
    return words;
  }();
  return tables;
}

} // namespace j2k::gpu
