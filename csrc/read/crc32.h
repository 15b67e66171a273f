// The CRC-32 that a zip gives for each member: APPNOTE.TXT 4.4.7.
#pragma once

#include <array>
#include <span>

#include "portable/host.h"

namespace j2k {

// Entry [n][byte] is what that byte adds to the CRC if n more follow it.
inline constexpr auto kCrcTables = [] {
  std::array<std::array<u32, 256>, 16> tables{};
  for (u32 byte = 0; byte < 256; ++byte) {
    u32 crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0xEDB88320;
      table[byte] = crc;
    }
  }
  return tables;
}();

inline u32 crc32(std::span<const u8> bytes) {
  u32 crc = ~0u;
  // Sixteen bytes at a time, whose look-ups do not wait for one another.
  for (; bytes.size() >= 16; bytes = bytes.subspan(16)) {
    u32 next = 0;
    for (u32 i = 4; i < 16; ++i) next ^= kCrcTables[15 - i][bytes[i]];
    for (u32 i = 0; i < 4; ++i) {
      next ^= kCrcTables[15 - i][bytes[i] ^ u8(crc >> 8 * i)];
    }
    crc = next;
  }
  for (u8 byte : bytes) crc = crc >> 8 ^ kCrcTables[0][byte ^ u8(crc)];
  return ~crc;
}

} // namespace j2k
