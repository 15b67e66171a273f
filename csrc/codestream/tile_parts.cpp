#include "codestream/tile_parts.h"

#include <bitset>
#include <utility>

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

// Views a part's header, which puts it in the excerpt. Returns its size.
u64 skim_header(Reader& reader, const MainHeader& main, Extent part) {
  Extent body{part.offset + kSotSize, part.size - kSotSize};
  Parameters parameters;
  Numbered numbered;
  try {
    read_tile_part_header(reader, main, body, parameters, numbered);
  } catch (const Error& error) {
    // Damage is for those who need the tile to report.
    if (error.fault == Fault::Read) throw;
  }
  return body.offset - part.offset;
}

} // namespace

TileParts::TileParts(Reader& reader, const MainHeader& main, bool shortcuts)
    : shortcuts_(shortcuts && !reader.memory()) {
  Reader::Noting noting(reader);
  append(reader, main.numbered.packed, ppm_);
  restart(main);
  from_tlm_ = shortcuts_ && take_from_tlm(reader, main);
  if (!from_tlm_) restart(main);
}

void TileParts::restart(const MainHeader& main) {
  tiles_.clear();
  at_ = main.tile_parts.offset, ppm_at_ = count_ = 0;
}

// Adds the part at `at_`, and passes it.
void TileParts::add(u32 tile, u32 index, u64 size) {
  Extent packed;
  if (u64 left = ppm_.size() - ppm_at_; left >= 4) {
    u64 length = Fields(std::span(ppm_).subspan(ppm_at_), "PPM").take(4);
    packed = {ppm_at_ + 4, min(length, left - 4)};
    ppm_at_ = packed.end();
  }
  tiles_[tile].all.push_back({index, {at_, size}, packed});
  at_ += size, ++count_;
}

// False unless TLM fits the codestream, with room for EOC.
bool TileParts::take_from_tlm(Reader& reader, const MainHeader& main) {
  u64 end = main.tile_parts.end();
  for (Extent segment : main.numbered.lengths) {
    Fields in(reader.view(segment), "TLM");
    u32 sizes = in.left() ? in.take(1) : 0;
    u32 index_size = sizes >> 4 & 3, length_size = sizes & 64 ? 4 : 2;
    while (in.left() >= index_size + length_size) {
      u32 tile = index_size ? in.take(index_size) : u32(count_);
      u32 size = in.take(length_size);
      if (tile >= main.tiles() || size <= kSotSize || size > end - at_) {
        return false;
      }
      add(tile, 0, size);
    }
  }
  return count_ && end - at_ >= 2;
}

bool TileParts::locate(
    Reader& reader, const MainHeader& main, std::optional<u32> tile) {
  Reader::Noting noting(reader);
  auto is_found = [&] {
    auto found = tile && shortcuts_ ? tiles_.find(*tile) : tiles_.end();
    return found != tiles_.end() && found->second.has_last;
  };
  while (!from_tlm_ && !walked_ && !is_found()) {
    if (!step(reader, main)) return false;
  }
  return true;
}

// Takes one step of the walk. Nothing changes until all its bytes are at hand.
bool TileParts::step(Reader& reader, const MainHeader& main) {
  u64 end = main.tile_parts.end(), left = end - at_;
  if (!reader.want_header({at_, min<u64>(left, kSotSize + 2)}, ahead_)) {
    return false;
  }
  auto ends_with_eoc = [&] { return number_at(reader, end - 2, 2) == EOC; };
  u32 marker = left < 2 ? 0 : number_at(reader, at_, 2);
  if (marker == EOC || left < kSotSize) {
    finish(marker == EOC || ends_with_eoc());
    return true;
  }
  auto sot = sot_at(reader, at_);
  if (!sot || sot->tile >= main.tiles() ||
      (sot->size && sot->size < kSotSize)) {
    finish(ends_with_eoc());
    broken_ = marker != 0; // else it is padding
    return true;
  }
  u64 size = min<u64>(sot->size, left);
  if (!sot->size) size = max<u64>(left - (ends_with_eoc() ? 2 : 0), kSotSize);
  // Some writers leave the SOD of an empty part out of its length.
  if (size == kSotSize && left >= size + 2 &&
      number_at(reader, at_ + size, 2) == SOD) {
    size += 2;
  }
  if (reader.has_excerpt()) ahead_ = 2 * skim_header(reader, main, {at_, size});
  // Small parts are sooner read than stepped over.
  u64 small =
      reader.is_remote() ? reader.appetite().gap : reader.appetite().ahead;
  ahead_ = size < small ? 16 * small : min(ahead_, size / 4);
  add(sot->tile, sot->index, size);
  Parts& parts = tiles_[sot->tile];
  parts.has_last |= parts.all.size() == sot->parts;
  return true;
}

// T.800 A.4.2 has a tile's parts in the order of TPsot, but some files do not.
// Others have nonsense in TPsot, so it counts only if it numbers every part.
void TileParts::finish(bool has_eoc) {
  walked_ = true, has_eoc_ = has_eoc;
  for (auto& entry : tiles_) {
    std::vector<Part>& parts = entry.second.all;
    std::bitset<256> seen;
    for (const Part& part : parts) {
      if (part.index < parts.size()) seen.set(part.index);
    }
    if (seen.count() == parts.size())
      std::ranges::sort(parts, {}, &Part::index);
  }
}

std::optional<TileData> TileParts::read(
    Reader& reader, const MainHeader& main, u32 tile) {
  if (!locate(reader, main, tile)) return {};
  Reader::Noting noting(reader);
  std::span<const Part> parts;
  if (auto found = tiles_.find(tile); found != tiles_.end()) {
    parts = found->second.all;
  }
  bool ready = true;
  for (const Part& part : parts) { // PLT grows with the data
    ready &= reader.want_header(
        {part.extent.offset, kSotSize},
        min<u64>(part.extent.size / 256, 1 << 20));
  }
  if (!ready) return {};
  if (walked_ || is_as_promised(reader, tile, parts)) {
    TileData data = join(reader, main, parts);
    if (walked_ || !data.parts.empty()) return data;
  }
  if (std::exchange(from_tlm_, false)) restart(main);
  shortcuts_ = false;
  return read(reader, main, tile);
}

// Whether the parts' own headers bear out the shortcut that found them.
bool TileParts::is_as_promised(
    Reader& reader, u32 tile, std::span<const Part> parts) {
  for (const Part& part : parts) {
    auto sot = sot_at(reader, part.extent.offset);
    if (!sot || sot->tile != tile || sot->index != &part - parts.data() ||
        sot->parts > parts.size() ||
        (sot->size && sot->size != part.extent.size)) {
      return false;
    }
  }
  return !parts.empty();
}

TileData TileParts::join(
    Reader& reader, const MainHeader& main, std::span<const Part> parts) {
  TileData data;
  data.tentative = !walked_;
  data.complete = walked_;
  for (const Part& part : parts) {
    auto sot = sot_at(reader, part.extent.offset);
    if (!sot) break;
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
  return data;
}

} // namespace j2k
