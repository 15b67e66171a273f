// The plan of one image, before the batch has given it a type and a slot.
#pragma once

#include "plan/placements.h"
#include "plan/types.h"

namespace j2k {

struct ImagePlan {
  u32 height = 0, width = 0, channels = 0;
  IntegerType type;
  std::vector<Piece> pieces;
  std::vector<LateBlocks> late;
  std::optional<Error> error, warning;
  bool parsed = false;
};

// The stored level to read: the finest, or for reduce="auto" the coarsest that
// has enough pixels. Null if the image is one codestream.
const StoredLevel* choose_level(
    const Image& image, const Request& request, const Options& options);

// Sets the shape and type of `out`, and adds the image's pieces to the draft.
void plan_image(
    const Image& image, const StoredLevel* level,
    std::span<const OpenSheet> sheets, Draft& draft, ImagePlan& out);

// Whether the shape is within max_samples, and what MLX can index.
bool within_limit(u64 height, u64 width, u64 channels, const Options& options);

} // namespace j2k
