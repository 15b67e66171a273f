// Where an image is cut into Pieces.
#pragma once

#include "plan/options.h"
#include "plan/placements.h"

namespace j2k {

// The heights of strips, from the top down, into which to cut a region of the
// reduced image so that threads can share the listing of its code-blocks. The
// cuts lie between the tiles of a codestream that spans the image. Where there
// is none, or the blocks are few, there is only one strip.
std::vector<u32> strips_of_tiles(
    std::span<const OpenSheet> sheets, u32 reduce, const Region& region);

// Cuts each strip evenly into strips of at most `most` samples. `samples`
// counts those of all strips. It cuts as seldom as it can, because these cuts
// go through code-blocks, which are then decoded twice.
std::vector<u32> within_size(std::vector<u32> strips, u64 samples, u64 most);

} // namespace j2k
