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

Description describe(const Image& image);

} // namespace j2k
