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

std::vector<u8> icc_of(Codestream::Access& access) {
  Reader::Headers noted(access.reader());
  auto bytes = access.reader().view(access.headers().boxes.icc);
  return {bytes.begin(), bytes.end()};
}

Parameters parameters_of(Codestream::Access& access, u32 tile) {
  try {
    if (auto data = access.tile_data(tile)) return std::move(data->parameters);
  } catch (const Error& error) {
    // A damaged tile is for the decodes that need it to report.
    if (error.fault == Fault::Read) throw;
  } catch (const Lack&) { // the other tiles' headers can come in the same round
  }
  return {};
}

} // namespace

std::optional<std::array<u32, 2>> shape_of(
    const Image& image, Attempt& attempt) {
  if (image.mosaic) return {{image.mosaic->height, image.mosaic->width}};
  const Headers* headers = image.first().open(attempt, {});
  if (!headers) return {};
  Rect pixels = Rendering(*headers, image.hints).pixels;
  return {{pixels.height(), pixels.width()}};
}

void read_all_headers(Codestream& codestream, Attempt& attempt) {
  if (!codestream.open(attempt, {})) return;
  Codestream::Access access(codestream, attempt);
  if (!access.locate({})) return;
  icc_of(access);
  for (u32 tile = 0; tile < access.headers().main.tiles(); ++tile) {
    parameters_of(access, tile);
    if (attempt.is_lacking() && !access.locate(tile)) return;
  }
}

std::optional<Description> describe(const Image& image, Attempt& attempt) {
  if (!image.first().open(attempt, {})) return {};
  Codestream::Access access(image.first(), attempt);
  // A store would take a request for each tile's header.
  bool by_tile = access.source().blob == nullptr ||
                 access.source().blob->medium != Medium::Store;
  if (by_tile && !access.locate({})) return {};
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
  if (image.hints.values) type.add_mapped();
  d.type = type.type();
  d.mct = main.parameters.layout->mct;
  d.icc = icc_of(access);

  d.levels = 32;
  Limits limits(0);
  bool plain = !by_tile;
  for (u32 tile = 0; by_tile && tile < main.tiles(); ++tile) {
    Parameters own = parameters_of(access, tile);
    if (attempt.is_lacking() && !access.locate(tile)) break;
    if (own.coding.all || !own.coding.some.empty()) {
      limits.resolutions.charge(main.components.size());
      summarise(main, own, d);
    } else {
      plain = true;
    }
  }
  if (attempt.is_lacking()) return {};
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
