#include "plan/cuts.h"

#include <numeric>

namespace j2k {
namespace {

// A few tenths of a millisecond of parsing and listing.
constexpr u64 kStripBlocks = 8192;

} // namespace

std::vector<u32> strips_of_tiles(
    const MainHeader& main, const Rendering& rendering, u32 reduce,
    const Region& region) {
  const Coding& coding = *main.parameters.coding.find(0);
  Rect image = rendering.pixels.reduced(reduce);
  u64 row = min<u64>(region.width, image.width()) * main.components.size();
  i64 least = i64(
      (kStripBlocks << (coding.block_x + coding.block_y)) / max<u64>(row, 1));
  std::vector<u32> strips;
  i64 top = region.y, bottom = region.y + region.height;
  for (u32 tile = main.tile_columns;
       tile < main.tiles() && bottom - top > least; tile += main.tile_columns) {
    Rect area = main.tile(tile).sampled(rendering.dx, rendering.dy);
    i64 y = i64(area.reduced(reduce).y0) - image.y0;
    if (y >= bottom) break;
    if (y - top <= least) continue;
    strips.push_back(u32(y - top));
    top = y;
  }
  strips.push_back(u32(bottom - top));
  return strips;
}

std::vector<u32> within_size(std::vector<u32> strips, u64 samples, u64 most) {
  if (samples <= most) return strips;
  u64 row = samples / std::reduce(strips.begin(), strips.end(), u64(0));
  std::vector<u32> heights;
  for (u32 left : strips) {
    u32 step = ceil_div(left, (left * row - 1) / most + 1);
    for (; left; left -= heights.back()) heights.push_back(min(step, left));
  }
  return heights;
}

} // namespace j2k
