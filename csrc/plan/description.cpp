#include "plan/description.h"

#include "plan/rendering.h"
#include "plan/types.h"
#include "portable/style.h"

namespace j2k {
namespace {

// Adds a tile with these parameters of its own.
void summarise(const MainHeader& main, const Parameters& own, Description& d) {
  for (u32 c = 0; c < main.components.size(); ++c) {
    const Coding& coding = *own.coding.find(c, main.parameters.coding);
    d.levels = min<u32>(d.levels, coding.levels);
    d.is_ht |= (coding.style & HT) != 0;
  }
  Layout layout = own.layout.value_or(*main.parameters.layout);
  d.layers = max<u32>(d.layers, layout.layers);
}

} // namespace

Description describe(const Image& image) {
  Codestream::Access access(image.first());
  const Headers& headers = access.headers();
  const MainHeader& main = headers.main;
  Rendering rendering(headers, image.hints);
  Description d{};
  d.height = rendering.pixels.height(), d.width = rendering.pixels.width();
  d.tile_height = min(ceil_div(main.tile_height, rendering.dy), d.height);
  d.tile_width = min(ceil_div(main.tile_width, rendering.dx), d.width);
  d.channels = u32(rendering.channels.size());
  IntegerType type;
  for (const Channel& channel : rendering.channels) {
    type.add(channel.result, image.hints.bytes);
    d.precision = max<u32>(d.precision, channel.result.depth);
  }
  d.type = type.type();
  d.mct = main.parameters.layout->mct;
  d.icc.resize(headers.boxes.icc.size);
  access.reader().read(headers.boxes.icc, d.icc.data());

  d.levels = 32;
  Limits limits(0);
  bool plain = false;
  for (u32 tile = 0; tile < main.tiles(); ++tile) {
    Parameters own;
    try {
      own = access.tile_data(tile).parameters;
    } catch (const Error& error) {
      // A damaged tile is for the decodes that need it to report.
      if (error.fault == Fault::Read) throw;
    }
    if (own.coding.all || !own.coding.some.empty()) {
      limits.resolutions.charge(main.components.size());
      summarise(main, own, d);
    } else {
      plain = true;
    }
  }
  if (plain) summarise(main, {}, d);
  if (rendering.irreducible()) d.levels = 0;
  if (const auto& mosaic = image.mosaic) {
    d.height = mosaic->height, d.width = mosaic->width;
    d.tile_height = mosaic->cell_height, d.tile_width = mosaic->cell_width;
    d.levels = min(d.levels, mosaic->levels());
  }
  return d;
}

} // namespace j2k
