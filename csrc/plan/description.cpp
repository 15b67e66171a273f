#include "plan/description.h"

#include "plan/placements.h"
#include "plan/types.h"
#include "portable/style.h"

namespace j2k {
namespace {

// Adds a tile, whose own header has these parameters, to the description.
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
  Reader::Noting noting(access.reader());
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

// Adds what a codestream's headers say of its coding, and gives its levels.
u32 add_coding(Codestream& codestream, Attempt& attempt, Description& all) {
  Codestream::Access access(codestream, attempt);
  // A store would take a request for each tile's header.
  bool by_tile = access.source().blob == nullptr ||
                 access.source().blob->medium != Medium::Store;
  if (by_tile && !access.locate({})) return 0;
  const MainHeader& main = access.headers().main;
  if (all.icc.empty()) all.icc = icc_of(access);
  Description d{};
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
  if (plain) summarise(main, {}, d);
  all.layers = max(all.layers, d.layers), all.is_ht |= d.is_ht;
  return d.levels;
}

} // namespace

std::optional<std::array<u32, 2>> shape_of(
    const Image& image, Attempt& attempt) {
  if (auto* level = image.finest()) return {{level->height, level->width}};
  // A decode follows, so a small file is read whole at once.
  const Headers* headers = image.codestream->open(attempt, {0});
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
  const StoredLevel* level = image.finest();
  std::vector<OpenSheet> sheets = open_sheets(image, level, attempt);
  if (sheets.empty()) return {};
  Description d{};
  d.levels = 32, d.layers = 1;
  IntegerType type;
  for (const OpenSheet& open : sheets) {
    for (const Channel& channel : open.rendering.channels) {
      type.add(channel.result, open.hints.bytes);
      d.precision = max<u32>(d.precision, channel.result.depth);
      ++d.channels;
    }
    if (open.hints.values) type.add_mapped();
    Codestream* model = level ? open.sheet->model() : image.codestream.get();
    u32 coded = model ? add_coding(*model, attempt, d) : 0;
    d.levels = open.irreducible() ? 0 : min(d.levels, open.levels(coded));
  }
  if (attempt.is_lacking()) return {};
  d.type = type.type();

  const auto& [sheet, headers, hints, rendering] = sheets[0];
  const MainHeader& main = headers.main;
  d.mct = main.parameters.layout->mct;
  d.height = level ? level->height : rendering.pixels.height();
  d.width = level ? level->width : rendering.pixels.width();
  if (sheet && !sheet->cells.files.empty()) {
    d.tile_height = sheet->cells.cell_height,
    d.tile_width = sheet->cells.cell_width;
  } else {
    d.tile_height = min(
        ceil_div(main.tile_height, rendering.dy), rendering.pixels.height());
    d.tile_width =
        min(ceil_div(main.tile_width, rendering.dx), rendering.pixels.width());
  }
  if (u64 factor = sheet ? sheet->fit.factor : 1; factor > 1) {
    d.tile_height = u32(min<u64>(d.tile_height * factor, d.height));
    d.tile_width = u32(min<u64>(d.tile_width * factor, d.width));
  }
  return d;
}

} // namespace j2k
