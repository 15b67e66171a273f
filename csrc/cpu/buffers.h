#pragma once

#include <cstring>

#include "plan/plan.h"

namespace j2k::cpu {

// The memory of a Piece's Buffers.
struct Buffers {
  const Plan* plan;
  std::array<void*, 3> data; // by Buffer

  // The same slice of a Group's array for every implementation.
  static void* output(
      const Plan& plan, const Piece& piece, std::span<void* const> arrays) {
    u64 bytes =
        plan.groups[piece.group].image_elements() * size_of(plan.format.type);
    return static_cast<u8*>(arrays[piece.group]) + piece.slot * bytes;
  }

  const i32* components() const { return static_cast<const i32*>(data[1]); }
  const u32* canvas() const { return static_cast<const u32*>(data[2]); }

  u8* at(Buffer buffer, i64 index) const {
    return static_cast<u8*>(data[size_t(buffer)]) +
           index * size_of(plan->format_of(buffer).type);
  }

  void put(Buffer buffer, i64 index, u32 bits) const {
    static_assert(std::endian::native == std::endian::little);
    u8* to = at(buffer, index);
    switch (size_of(plan->format_of(buffer).type)) {
      case 1:
        std::memcpy(to, &bits, 1);
        break;
      case 2:
        std::memcpy(to, &bits, 2);
        break;
      default:
        std::memcpy(to, &bits, 4);
    }
  }
};

} // namespace j2k::cpu
