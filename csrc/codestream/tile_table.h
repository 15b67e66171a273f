// A TIFF's table of tiles, left in its file.
//
// A cohort of slides has gigabytes of these tables, and a patch needs a few
// entries. So they are fetched when they are needed, as any header is.
#pragma once

#include "read/fetcher.h"

namespace j2k {

// TileOffsets and TileByteCounts: TIFF 6.0, section 15.
struct TileTable {
  struct Column {
    u64 start; // in the file
    u32 bytes; // of each entry
  };

  u32 count;
  Column offsets, sizes;
  bool big_endian;

  bool is_valid() const;
  // Empty if the tile is missing, and while its entries are lacking.
  Extent extent(u32 tile, const Source& file, Attempt& attempt) const;
};

} // namespace j2k
