#include "plan/rendering.h"

namespace j2k {
namespace {

// The cmap box (T.800 I.5.3.5) says which component and column of the palette
// make each channel. Some files lack it, or leave a column out. If there is
// only one component, it must then be meant for every column.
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

// Follows the cdef box (T.800 I.5.3.6). Colours come first, by their numbers,
// then channels that it leaves undefined, and then alpha.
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

// A bare codestream names no colour space. But if only its second and third
// components are sub-sampled, it can hardly be anything but YCbCr.
bool looks_like_ycbcr(const Headers& headers) {
  const auto& c = headers.main.components;
  auto coarser = [&](const Component& chroma) {
    return chroma.dx >= c[0].dx && chroma.dy >= c[0].dy &&
           chroma.dx * chroma.dy > c[0].dx * c[0].dy;
  };
  return headers.boxes.raw && c.size() == 3 && coarser(c[1]) && coarser(c[2]);
}

} // namespace

Rendering::Rendering(
    const Headers& headers, const Hints& hints, Color color,
    std::optional<bool> is_signed) {
  const auto& components = headers.main.components;
  const Boxes& boxes = headers.boxes;
  // A container may know that there is YCbCr even after the MCT.
  if (color == Color::Auto ||
      (color == Color::Ycbcr && hints.color == Color::DecodesToYcbcr)) {
    color = hints.color;
  }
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
  if (color == Color::DecodesToYcbcr) ycbcr = true;
  if (color == Color::Auto) {
    ycbcr = boxes.sycc || (!mct && looks_like_ycbcr(headers));
  }
  ycbcr &= channels.size() >= 3;
  if (hints.values && !hints.values->table.empty()) {
    lookup = hints.values.get();
    if (channels.size() > 1 || channels[0].column ||
        channels[0].coded.depth > 30) {
      fail(
          Fault::Unsupported,
          "a table of values needs one plain channel of up to 30 bits");
    }
  }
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

} // namespace j2k
