#include "codestream/tile.h"

namespace j2k {
namespace {

bool skip_marker(Reader& reader, Extent& rest, Marker marker, u32 size) {
  if (rest.size < size || number_at(reader, rest.offset, 2) != marker) {
    return false;
  }
  rest = {rest.offset + size, rest.size - size};
  return true;
}

// No packet ends in FF, or has FF91 in it.
bool is_cut_sop(Reader& reader, Extent rest) {
  if (rest.size == 1) return number_at(reader, rest.offset, 1) == 0xFF;
  return rest.size && rest.size < 6 && number_at(reader, rest.offset, 2) == SOP;
}

size_t bytes_of(const auto& vector) {
  return vector.capacity() * sizeof(vector[0]);
}

} // namespace

Tile::Tile(
    const MainHeader& main, u32 index, TileData data, Fault shortage,
    Limits& limits)
    : index_(index),
      data_(std::move(data)),
      shortage_(shortage),
      geometry_(main, data_.parameters, index, limits),
      order_(packet_order(main, data_.parameters, geometry_, limits)) {
  precincts_.reserve(geometry_.precincts);
  for (u32 r = 0; r < geometry_.resolutions.size(); ++r) {
    u64 count = geometry_.resolutions[r].precincts.area();
    precincts_.insert(precincts_.end(), count, Precinct{r});
  }
  for (u32 precinct : order_) ++precincts_[precinct].packets;
  if (data_.packet_headers) packed_.size = data_.packet_headers->size();
}

// Growing the tables step by step would be much of a parse. So this guesses
// their sizes from the areas. A header may lie, so the guess is capped at the
// number of blocks that the tile's bytes could hold.
void Tile::reserve(u64 precincts_wanted) {
  u64 blocks = 0;
  for (const Resolution& res : geometry_.resolutions) {
    u64 own = res.band(3).cells(res.block_x, res.block_y).area();
    blocks += (res.end_band() - res.first_band()) * min<u64>(own, 1 << 20);
  }
  blocks = min({blocks, u64(1) << 18, 64 * data_.bytes()});
  if (precincts_wanted < precincts_.size()) blocks = min<u64>(blocks, 128);
  blocks_.reserve(blocks + blocks / 8);
  nodes_.reserve(2 * blocks);
  contributions_.reserve(min(blocks, data_.bytes()));
}

size_t Tile::bytes() const {
  return sizeof(Tile) + bytes_of(geometry_.components) +
         bytes_of(geometry_.resolutions) + bytes_of(order_) +
         bytes_of(precincts_) + bytes_of(blocks_) + bytes_of(nodes_) +
         bytes_of(contributions_) + bytes_of(packets_) +
         bytes_of(first_packets_) + packed_.end();
}

std::optional<Error> Tile::parse(
    Reader& reader, const WantedPackets& wanted, Limits& limits) {
  u32 layers = min<u32>(wanted.layers, geometry_.layout.layers);
  auto is_parsed = [&](u32 i) {
    return precincts_[i].parsed >= min<u32>(layers, precincts_[i].packets);
  };
  bool fresh = !packets_parsed_ && !failure_ && packets_.empty();
  if (fresh) reserve(wanted.precincts.size());
  if (fresh && !data_.packet_headers &&
      (wanted.precincts.size() < precincts_.size() ||
       layers < geometry_.layout.layers ||
       (!reader.memory() && data_.bytes() > reader.appetite().tile))) {
    index_packets(reader);
  }
  if (!reader.memory() && !std::ranges::all_of(wanted.precincts, is_parsed) &&
      !(packets_.empty() ? want_in_order(reader, wanted)
                         : want_indexed(reader, wanted))) {
    return {};
  }
  bool whole = true, lacks = false;
  for (u32 index : wanted.precincts) {
    const Precinct& precinct = precincts_[index];
    while (!is_parsed(index) &&
           (packets_.empty() ? parse_next(reader, wanted, limits, lacks)
                             : parse_indexed(reader, index, limits))) {
    }
    if (lacks) return {};
    // A POC may leave packets out, but a lost tile-part may have had a POC.
    whole &= data_.complete ? is_parsed(index) : precinct.parsed >= layers;
  }
  // Encoders may leave a tile's last packets out, if all else says so.
  if (whole || (data_.closed && !failure_)) return {};
  Error error = failure_.value_or(Error{shortage_, "packets are missing"});
  return Error{error.fault, text("in tile ", index_, ", ", error.cause)};
}

// Most likely more than the header of this precinct's next packet takes.
u64 Tile::header_guess(u32 index, const WantedPackets& wanted) const {
  const Resolution& res = geometry_.resolutions[precincts_[index].resolution];
  u64 area = min(res.rect.area(), u64(4) << (res.precinct_x + res.precinct_y));
  return ((area >> (res.block_x + res.block_y)) + 64) * wanted.bytes_a_block;
}

// A packet is fetched whole, which saves a round. Of a huge one, the header.
bool Tile::want_indexed(Reader& reader, const WantedPackets& wanted) {
  bool ready = true;
  for (u32 index : wanted.precincts) {
    const Precinct& precinct = precincts_[index];
    u32 end = precinct.broken ? 0 : min<u32>(wanted.layers, precinct.packets);
    for (u32 layer = precinct.parsed; layer < end; ++layer) {
      Extent packet = packets_[first_packets_[index] + layer];
      if (packet.size > reader.appetite().codestream) {
        packet.size = min(packet.size, header_guess(index, wanted));
      }
      ready &= reader.want(packet);
    }
  }
  return ready;
}

// With no PLT, only a packet's header tells where the next packet is. That
// would take a round for each, so the rest of the tile is fetched if it may be.
bool Tile::want_in_order(Reader& reader, const WantedPackets& wanted) {
  const Appetite& appetite = reader.appetite();
  bool dense =
      wanted.every_resolution && wanted.layers >= geometry_.layout.layers;
  if (failure_ || data_.bytes() > (dense ? appetite.tile : appetite.small)) {
    return true;
  }
  bool ready = reader.want(body_);
  for (const TileData::Part& part :
       std::span(data_.parts).subspan(next_part_)) {
    ready &= reader.want(part.body);
  }
  return ready;
}

// Leaves packets_ empty unless PLT accounts for every tile-part.
void Tile::index_packets(Reader& reader) {
  Reader::Noting noting(reader);
  std::vector<Extent> in_order;
  for (const TileData::Part& part : data_.parts) {
    u64 at = part.body.offset, size = 0;
    for (Extent segment : part.lengths) {
      for (u8 byte : reader.view(segment)) {
        size = size << 7 | (byte & 127);
        if (size > part.body.end() - at) return;
        if (byte & 128) continue;
        if (!size || in_order.size() == order_.size()) return;
        in_order.push_back({at, size});
        at += size, size = 0;
      }
    }
    if (at != part.body.end()) return;
  }
  u32 count = 0;
  for (const Precinct& precinct : precincts_) {
    first_packets_.push_back(count);
    count += precinct.packets;
  }
  packets_.resize(count);
  std::vector<u32> next = first_packets_;
  for (size_t i = 0; i < in_order.size(); ++i) {
    packets_[next[order_[i]]++] = in_order[i];
  }
}

bool Tile::parse_indexed(Reader& reader, u32 index, Limits& limits) {
  Precinct& precinct = precincts_[index];
  Extent body = packets_[first_packets_[index] + precinct.parsed];
  if (precinct.broken || !body.size) return false;
  precinct.broken = !try_packet(reader, index, body, limits);
  return !precinct.broken;
}

bool Tile::parse_next(
    Reader& reader, const WantedPackets& wanted, Limits& limits, bool& lacks) {
  while (!body_.size && next_part_ < data_.parts.size()) {
    body_ = data_.parts[next_part_++].body;
  }
  if (failure_ || (!body_.size && !packed_.size)) return false;
  u32 index = order_[packets_parsed_];
  if (!reader.memory()) {
    u64 guess = min(body_.size, header_guess(index, wanted));
    // A round costs the planner some time for each precinct, and a store more.
    u64 ahead = max<u64>(guess, 16 * wanted.precincts.size());
    if (reader.is_remote()) {
      ahead += max(reader.appetite().small, (data_.bytes() - body_.size) / 4);
    }
    lacks = !reader.want_header(
        {body_.offset, guess}, min(ahead, body_.size - guess));
    if (lacks) return false;
  }
  return try_packet(reader, index, body_, limits);
}

bool Tile::try_packet(Reader& reader, u32 index, Extent& body, Limits& limits) {
  size_t first = contributions_.size();
  try {
    read_packet(reader, index, body, limits);
  } catch (Error& error) {
    // A limit is met before anything changes, so a larger one can go on.
    if (error.fault == Fault::Limit || error.fault == Fault::Read) throw;
    for (Contribution& c : std::span(contributions_).subspan(first)) {
      if (!c.offset) c.layer = Contribution::kLost;
    }
    failure_ = std::move(error);
    return false;
  }
  ++precincts_[index].parsed, ++packets_parsed_;
  return true;
}

void Tile::read_packet(
    Reader& reader, u32 index, Extent& body, Limits& limits) {
  const Layout& layout = geometry_.layout;
  bool packed = data_.packet_headers.has_value();

  // Data that stops short of the end of the file was not cut off with it.
  bool at_end = body.end() + 2 >= reader.size() || !data_.complete;
  Fault overrun = at_end ? shortage_ : Fault::Corrupt;
  if (layout.sop && is_cut_sop(reader, body)) {
    fail(overrun, "the data ends inside a packet");
  }
  if (layout.sop || !packed) skip_marker(reader, body, SOP, 6);
  size_t first = contributions_.size();
  auto state = [&] { return state_of(index, limits); };
  auto header = [&](Reader& from, Extent& rest) {
    u64 end = read_packet_header(
        from, rest, overrun, std::ref(state), contributions_);
    rest = {end, rest.end() - end};
    if (layout.eph && !skip_marker(from, rest, EPH, 2)) {
      fail(
          rest.size < 2 ? overrun : Fault::Corrupt,
          "a packet header does not end with EPH");
    }
  };
  if (packed) {
    Reader headers(*data_.packet_headers);
    header(headers, packed_);
  } else {
    header(reader, body);
  }

  for (Contribution& c : std::span(contributions_).subspan(first)) {
    if (c.size > body.size) fail(overrun, "the data ends inside a packet");
    c.offset = body.offset;
    body = {body.offset + c.size, body.size - c.size};
  }
}

// A precinct gets its blocks with its first packet that is not empty.
PrecinctState Tile::state_of(u32 index, Limits& limits) {
  Precinct& precinct = precincts_[index];
  const Resolution& res = geometry_.resolutions[precinct.resolution];
  u32 place = index - res.first_precinct, across = res.precincts.width();
  u32 x = res.precincts.x0 + place % across;
  u32 y = res.precincts.y0 + place / across;
  auto grids = std::span(grids_).first(res.end_band() - res.first_band());
  u32 blocks = 0, nodes[4] = {};
  for (u32 i = 0; i < grids.size(); ++i) {
    Rect cells = res.blocks(res.first_band() + i, x, y);
    grids[i].columns = cells.width(), grids[i].rows = cells.height();
    blocks += u32(cells.area());
    nodes[i + 1] = nodes[i] + tag_nodes(cells.width(), cells.height());
  }
  if (precinct.first_block == kNone) {
    limits.parsed_blocks.charge(blocks);
    precinct.first_block = u32(blocks_.size());
    precinct.first_node = u32(nodes_.size());
    blocks_.resize(blocks_.size() + blocks);
    nodes_.resize(nodes_.size() + nodes[grids.size()]);
  }
  CodedBlock* next = blocks_.data() + precinct.first_block;
  for (u32 i = 0; i < grids.size(); ++i) {
    grids[i].blocks = next;
    grids[i].nodes = nodes_.data() + precinct.first_node + nodes[i];
    next += grids[i].columns * grids[i].rows;
  }
  u32 style = geometry_.components[res.component].coding->style;
  return {grids, precinct.parsed, style};
}

} // namespace j2k
