#include "codestream/tile_table.h"

#include "read/reader.h"

namespace j2k {

bool TileTable::is_valid() const {
  auto is_sound = [](const Column& column) {
    return column.start < kLargestFile && column.bytes && column.bytes <= 8;
  };
  return is_sound(offsets) && is_sound(sizes);
}

Extent TileTable::extent(u32 tile, const Source& file, Attempt& attempt) const {
  Reader reader(file, attempt);
  auto entry = [&](const Column& column) -> u64 {
    Extent at{column.start + u64(tile) * column.bytes, column.bytes};
    if (at.end() > reader.size()) {
      fail(Fault::Truncated, "the file ends within its table of tiles");
    }
    if (!reader.want(at)) return 0;
    std::span<const u8> bytes = reader.view(at);
    u64 value = 0;
    for (u32 i = 0; i < column.bytes; ++i) {
      value = value << 8 | bytes[big_endian ? i : column.bytes - 1 - i];
    }
    return min(value, kLargestFile);
  };
  u64 offset = entry(offsets), size = entry(sizes);
  return offset && size ? Extent{offset, size} : Extent{};
}

} // namespace j2k
