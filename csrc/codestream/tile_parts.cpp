#include "codestream/tile_parts.h"

#include <bitset>

namespace j2k {
namespace {

constexpr u32 kSotSize = 12;

struct Sot {
  u32 tile, size, index, parts;
};

std::optional<Sot> sot_at(Reader& reader, u64 offset) {
  Fields in(reader.view({offset, kSotSize}), "SOT");
  if (in.take(2) != SOT || in.take(2) != kSotSize - 2) return {};
  return Sot{in.take(2), in.take(4), in.take(1), in.take(1)};
}

void append(Reader& reader, std::span<const Extent> from, std::vector<u8>& to) {
  for (Extent extent : from) {
    auto bytes = reader.view(extent);
    to.insert(to.end(), bytes.begin(), bytes.end());
  }
}

} // namespace

TileParts::TileParts(Reader& reader, const MainHeader& main) {
  // In memory, a walk is as cheap as TLM.
  if (reader.memory() || !take_from_tlm(reader, main)) walk(reader, main);
  finish(reader, main);
}

// False unless TLM accounts for the whole codestream.
bool TileParts::take_from_tlm(Reader& reader, const MainHeader& main) {
  u64 at = main.tile_parts.offset, end = main.tile_parts.end();
  for (Extent segment : main.numbered.lengths) {
    Fields in(reader.view(segment), "TLM");
    u32 sizes = in.left() ? in.take(1) : 0;
    u32 index_size = sizes >> 4 & 3, length_size = sizes & 64 ? 4 : 2;
    while (in.left() >= index_size + length_size) {
      u32 tile = index_size ? in.take(index_size) : u32(parts_.size());
      u32 size = in.take(length_size);
      if (tile >= main.tiles() || size <= kSotSize || size > end - at) {
        return false;
      }
      parts_.push_back({tile, 0, {at, size}, {}});
      at += size;
    }
  }
  has_eoc_ = end - at >= 2 && number_at(reader, at, 2) == EOC;
  return has_eoc_;
}

void TileParts::walk(Reader& reader, const MainHeader& main) {
  parts_.clear();
  walked_ = true;
  u64 at = main.tile_parts.offset, end = main.tile_parts.end();
  has_eoc_ = number_at(reader, end - 2, 2) == EOC;
  while (end - at >= 2) {
    u32 marker = number_at(reader, at, 2);
    has_eoc_ |= marker == EOC;
    if (marker == EOC || end - at < kSotSize) break;
    auto sot = sot_at(reader, at);
    if (!sot || sot->tile >= main.tiles() ||
        (sot->size && sot->size < kSotSize)) {
      broken_ = marker != 0; // else it is padding
      break;
    }
    u64 size = min<u64>(sot->size, end - at);
    if (!sot->size) size = max<u64>(end - at - (has_eoc_ ? 2 : 0), kSotSize);
    // Some writers leave the SOD of an empty part out of its length.
    if (size == kSotSize && end - at >= size + 2 &&
        number_at(reader, at + size, 2) == SOD) {
      size += 2;
    }
    parts_.push_back({sot->tile, sot->index, {at, size}, {}});
    at += size;
  }
}

void TileParts::finish(Reader& reader, const MainHeader& main) {
  ppm_.clear();
  append(reader, main.numbered.packed, ppm_);
  u64 at = 0;
  for (Part& part : parts_) {
    if (ppm_.size() - at < 4) break;
    u64 size = Fields(std::span(ppm_).subspan(at), "PPM").take(4);
    part.packet_headers = {at + 4, min<u64>(size, ppm_.size() - at - 4)};
    at = part.packet_headers.end();
  }
  std::ranges::sort(parts_, {}, [](const Part& part) {
    return std::pair(part.tile, part.extent.offset);
  });
  for (auto first = parts_.begin(); first != parts_.end();) {
    auto last = first + parts_of(first->tile).size();
    order_by_index({first, last});
    first = last;
  }
}

// T.800 A.4.2 has a tile's parts in the order of TPsot, but some files do not.
// Others have nonsense in TPsot, so it counts only if it numbers every part.
void TileParts::order_by_index(std::span<Part> parts) {
  std::bitset<256> seen;
  for (const Part& part : parts) {
    if (part.index < parts.size()) seen.set(part.index);
  }
  if (seen.count() == parts.size()) std::ranges::sort(parts, {}, &Part::index);
}

std::span<const TileParts::Part> TileParts::parts_of(u32 tile) const {
  auto found = std::ranges::equal_range(parts_, tile, {}, &Part::tile);
  return {found.begin(), found.end()};
}

TileData TileParts::read(Reader& reader, const MainHeader& main, u32 tile) {
  TileData data;
  auto parts = parts_of(tile);
  bool as_promised = !parts.empty();
  u32 count = 0; // by TNsot, which alone can tell that TLM has lost a part
  for (const Part& part : parts) {
    auto sot = sot_at(reader, part.extent.offset);
    as_promised = sot && sot->tile == tile &&
                  sot->index == u8(&part - parts.data()) &&
                  (!sot->size || sot->size == part.extent.size);
    if (!sot || (!as_promised && !walked_)) break;
    count = max(count, sot->parts);
    if (!has_eoc_ || broken_ || sot->parts > parts.size() ||
        sot->size > part.extent.size) {
      data.closed = false;
    }
    if (!has_eoc_ && (!sot->parts || sot->parts > parts.size())) {
      data.complete = false;
    }
    Extent body{part.extent.offset + kSotSize, part.extent.size - kSotSize};
    if (!body.size) continue;
    Numbered numbered;
    if (!read_tile_part_header(reader, main, body, data.parameters, numbered)) {
      data.complete = data.closed = false;
      break;
    }
    data.parts.push_back({body, std::move(numbered.lengths)});
    if (main.numbered.packed.empty() && numbered.packed.empty()) continue;
    if (!data.packet_headers) data.packet_headers.emplace();
    auto packed = std::span(ppm_).subspan(
        part.packet_headers.offset, part.packet_headers.size);
    data.packet_headers->insert(
        data.packet_headers->end(), packed.begin(), packed.end());
    append(reader, numbered.packed, *data.packet_headers);
  }
  if (walked_ || (as_promised && count == parts.size())) return data;
  // TLM is only an index. This one may be wrong, or the parts out of order.
  walk(reader, main);
  finish(reader, main);
  return read(reader, main, tile);
}

} // namespace j2k
