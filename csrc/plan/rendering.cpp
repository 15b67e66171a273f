#include "plan/rendering.h"

#include "portable/style.h"

namespace j2k {
namespace {

// Where cmap is absent, or fails to use every column of the palette, there is
// only one sensible reading of a single component.
std::vector<Boxes::Mapping> palette_mappings(const Headers& headers) {
  const Boxes& boxes = headers.boxes;
  std::vector<bool> used(boxes.palette.columns.size());
  for (const auto& m : boxes.mappings) {
    if (m.component >= headers.main.components.size() ||
        m.column.value_or(0) >= used.size()) {
      fail(Fault::Corrupt, "the cmap box names what does not exist");
    }
    if (m.column) used[*m.column] = true;
  }
  if (headers.main.components.size() > 1) {
    if (boxes.mappings.empty()) fail(Fault::Corrupt, "the palette has no cmap");
    return boxes.mappings;
  }
  if (std::ranges::count(used, false) == 0) return boxes.mappings;
  std::vector<Boxes::Mapping> all;
  for (u32 column = 0; column < used.size(); ++column)
    all.push_back({0, column});
  return all;
}

// Colours by their numbers, then whatever is undefined, then alpha.
void reorder(std::vector<Channel>& channels, const Boxes& boxes) {
  constexpr u32 kUndefined = 65535;
  std::vector<std::pair<u32, u32>> order;
  for (u32 i = 0; i < channels.size(); ++i) order.emplace_back(kUndefined, i);
  for (const auto& d : boxes.definitions) {
    if (d.channel >= channels.size()) {
      fail(Fault::Corrupt, "the cdef box names channel ", d.channel);
    }
    if (d.type == 0 && d.association) order[d.channel].first = d.association;
    if (d.type == 1 || d.type == 2) order[d.channel].first = kUndefined + 1;
  }
  std::ranges::sort(order);
  std::vector<Channel> sorted;
  for (auto& entry : order) sorted.push_back(channels[entry.second]);
  channels = std::move(sorted);
}

// Nothing but YCbCr has its second and third components alone sub-sampled.
bool looks_like_ycbcr(const Headers& headers) {
  const auto& c = headers.main.components;
  auto coarser = [&](const Component& chroma) {
    return chroma.dx >= c[0].dx && chroma.dy >= c[0].dy &&
           chroma.dx * chroma.dy > c[0].dx * c[0].dy;
  };
  return headers.boxes.raw && c.size() == 3 && coarser(c[1]) && coarser(c[2]);
}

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

Rendering::Rendering(
    const Headers& headers, const Hints& hints, Color color,
    std::optional<bool> is_signed) {
  const auto& components = headers.main.components;
  const Boxes& boxes = headers.boxes;
  if (color == Color::Auto) color = hints.color;
  if (!is_signed) is_signed = hints.is_signed;
  auto add = [&](u32 component, std::optional<u32> column) {
    Precision coded = column ? boxes.palette.columns[*column]
                             : components[component].precision;
    channels.push_back(
        {component,
         column,
         coded,
         {coded.depth, is_signed.value_or(coded.is_signed)}});
  };
  channels.reserve(components.size());
  if (color != Color::Raw && boxes.palette.entries) {
    for (const auto& m : palette_mappings(headers)) add(m.component, m.column);
  } else {
    for (u32 c = 0; c < components.size(); ++c) add(c, {});
  }
  if (color != Color::Raw && !boxes.definitions.empty()) {
    reorder(channels, boxes);
  }
  bool mct = headers.main.parameters.layout->mct;
  if (color == Color::Ycbcr) ycbcr = !mct;
  if (color == Color::Auto) {
    ycbcr = boxes.sycc || (!mct && looks_like_ycbcr(headers));
  }
  ycbcr &= channels.size() >= 3;
  for (const Component& c : components) {
    dx = min<u32>(dx, c.dx), dy = min<u32>(dy, c.dy);
  }
  pixels = headers.main.image.sampled(dx, dy);
}

const char* Rendering::irreducible() const {
  for (const Channel& channel : channels) {
    if (channel.column) return "palette indices";
    if (channel.coded != channel.result) return "reinterpreted signs";
  }
  return nullptr;
}

void IntegerType::add(Precision precision, u32 least_bytes) {
  magnitude_bits_ =
      max<u32>(magnitude_bits_, precision.depth - precision.is_signed);
  bytes_ = max(bytes_, least_bytes);
  signed_ |= precision.is_signed;
}

void IntegerType::add(const IntegerType& other) {
  add({u8(other.magnitude_bits_ + other.signed_), other.signed_}, other.bytes_);
}

Type IntegerType::type() const {
  u32 bits = max(magnitude_bits_ + signed_, 8 * bytes_);
  return Type((bits <= 8 ? U8 : bits <= 16 ? U16 : U32) + signed_);
}

bool IntegerType::fits(Type type) const {
  if (type == F16 || type == BF16 || type == F32) return true;
  bool has_sign = type == I8 || type == I16 || type == I32;
  return has_sign >= signed_ && magnitude_bits_ + has_sign <= 8 * size_of(type);
}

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
    } catch (const Error&) {
      // A damaged tile is for the decodes that need it to report.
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
