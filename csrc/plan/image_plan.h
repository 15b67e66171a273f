// One image's share of a plan, before the batch has given it a type and a slot.
#pragma once

#include "plan/draft.h"
#include "plan/types.h"

namespace j2k {

struct ImagePlan {
  u32 height = 0, width = 0, channels = 0;
  IntegerType type;
  std::vector<Piece> pieces;
  std::optional<Error> error, warning;
  bool parsed = false;
  u64 bytes_read = 0;
};

ImagePlan plan_image(
    Image& image, const Request& request, const Options& options);

// Whether the shape is within max_samples, and what MLX can index.
bool within_limit(u64 height, u64 width, u64 channels, const Options& options);

} // namespace j2k
