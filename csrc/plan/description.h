#pragma once

#include "codestream/image.h"
#include "portable/sample.h"

namespace j2k {

// What mlx_j2k.open() tells.
struct Description {
  u32 height, width, channels, precision, levels, layers;
  u32 tile_height, tile_width;
  Type type;
  bool is_ht = false, mct = false;
  std::vector<u8> icc;
};

// Nothing while bytes are lacking. In a store, only the main header counts.
std::optional<Description> describe(const Image& image, Attempt& attempt);

// Its height and width, which take only the main header.
std::optional<std::array<u32, 2>> shape_of(
    const Image& image, Attempt& attempt);

// Puts every header in the codestream's excerpt, unless bytes are lacking.
void read_all_headers(Codestream& codestream, Attempt& attempt);

} // namespace j2k
