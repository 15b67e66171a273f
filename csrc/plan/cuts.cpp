#include "plan/cuts.h"

#include <numeric>

namespace j2k {
namespace {

// A few tenths of a millisecond of parsing and listing.
constexpr u64 kStripBlocks = 8192;

} // namespace

std::vector<u32> strips_of_tiles(
    std::span<const OpenSheet> sheets, u32 reduce, const Region& region) {
  const OpenSheet* finest = nullptr;
  double blocks = 0; // for each pixel
  for (const OpenSheet& open : sheets) {
    if (open.sheet && !open.sheet->cells.files.empty()) continue;
    const MainHeader& main = open.headers.main;
    const Coding& coding = *main.parameters.coding.find(0);
    u32 factor = open.sheet ? open.sheet->fit.factor : 1;
    blocks += double(main.components.size()) /
              (factor * factor << (coding.block_x + coding.block_y));
    if (!finest && factor == 1) finest = &open;
  }
  if (!finest) return {u32(region.height)};
  const MainHeader& main = finest->headers.main;
  const Rendering& rendering = finest->rendering;
  Rect image = rendering.pixels.reduced(reduce);
  i64 width = std::clamp<i64>(region.width, 1, max(image.width(), 1u));
  i64 least = i64(kStripBlocks / (blocks * double(width)));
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
