// Classic codeword segments as plain strings of bits, which every classic
// decoder reads in place of the coded bytes. That changes nothing for valid
// data, and makes the decoders agree on damaged data.
#pragma once

#include "plan/plan.h"

namespace j2k::cpu {

// unstuff() writes at most this much more than the segment's size.
inline constexpr u32 kUnstuffSlack = 24;

// Writes the bits of `segment`, the first one highest. A byte after 0xFF gives
// 7 bits, or ends the segment if it is above 0x8F. Its eighth bit is ignored if
// `raw`; else it is a carry, which is lost if it passes the first bit.
//
// Ones follow the end for ever. Returns an offset from which `out` holds 16
// bytes of them, so that a reader need only stop advancing there.
u32 unstuff(std::span<const Chunk> chunks, u32 segment, bool raw, u8* out);

} // namespace j2k::cpu
