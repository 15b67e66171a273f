#pragma once

#include <cstring>

#include "plan/plan.h"

namespace j2k::cpu {

inline i64 elements_of(const Piece& piece, Buffer buffer) {
  return piece.elements[size_t(buffer)];
}

// The memory of a Piece's Buffers.
struct Buffers {
  // `arrays` will have one for each Group, by the time that pixels are written.
  // The other two buffers are set later.
  Buffers(const Plan& plan, const Piece& piece, std::span<void* const> arrays)
      : plan(&plan), array(&arrays[piece.group]) {
    const Group& group = plan.groups[piece.group];
    slot_offset =
        piece.slot * group.image_elements() * size_of(plan.format.type);
  }

  const Plan* plan;
  void* const* array;
  size_t slot_offset; // in bytes
  i32* components = nullptr;
  u32* canvas = nullptr;

  u8* at(Buffer buffer, i64 index) const {
    void* starts[] = {
        static_cast<u8*>(*array) + slot_offset, components, canvas};
    return static_cast<u8*>(starts[size_t(buffer)]) +
           index * size_of(plan->format_of(buffer).type);
  }

  void put(Buffer buffer, i64 index, u32 bits) const {
    static_assert(std::endian::native == std::endian::little);
    u8* to = at(buffer, index);
    u32 size = size_of(plan->format_of(buffer).type);
    if (size == 1) std::memcpy(to, &bits, 1);
    if (size == 2) std::memcpy(to, &bits, 2);
    if (size == 4) std::memcpy(to, &bits, 4);
  }
};

} // namespace j2k::cpu
