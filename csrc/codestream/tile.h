// A tile whose packets are parsed as far as someone has needed them.
#pragma once

#include "codestream/geometry.h"
#include "codestream/packet_header.h"
#include "codestream/tile_parts.h"

namespace j2k {

// The first `layers` packets of some precincts of a tile.
struct WantedPackets {
  std::span<const u32> precincts;
  u32 layers;
  bool every_resolution; // of every component
  u64 bytes_a_block = 4; // a guess at the most that a block takes in a header
};

class Tile {
 public:
  // `shortage` is what it means if the data runs out.
  Tile(
      const MainHeader& main, u32 index, TileData data, Fault shortage,
      Limits& limits);
  Tile(const Tile&) = delete;

  u32 index() const { return index_; }
  const Geometry& geometry() const { return geometry_; }

  // Parses the packets, or as many as the attempt has the bytes for. Returns
  // why some can never be had. If it throws Lack or a Fault::Read, a header is
  // half parsed, and the tile must be made anew.
  std::optional<Error> parse(
      Reader& reader, const WantedPackets& wanted, Limits& limits);

  // A precinct's blocks, band after band; null if no packet had any.
  const CodedBlock* blocks(u32 precinct) const {
    u32 first = precincts_[precinct].first_block;
    return first == kNone ? nullptr : blocks_.data() + first;
  }
  const Contribution& contribution(u32 index) const {
    return contributions_[index];
  }
  size_t contributions() const { return contributions_.size(); }

  u64 packets_parsed() const { return packets_parsed_; }
  // If so, parse() changes nothing, and any number of threads may call it.
  bool is_all_parsed() const {
    return packets_parsed_ && packets_parsed_ == order_.size();
  }
  u64 data_bytes() const { return data_.bytes(); }
  bool is_tentative() const { return data_.tentative; }
  size_t bytes() const;

 private:
  struct Precinct {
    u32 resolution;
    u32 first_block = kNone, first_node = 0;
    u16 packets = 0, parsed = 0;
    bool broken = false;
  };

  void reserve(u64 precincts_wanted);
  void index_packets(Reader& reader);
  u64 header_guess(u32 precinct, const WantedPackets& wanted) const;
  bool want_indexed(Reader& reader, const WantedPackets& wanted);
  bool want_in_order(Reader& reader, const WantedPackets& wanted);
  bool parse_next(
      Reader& reader, const WantedPackets& wanted, Limits& limits, bool& lacks);
  bool parse_indexed(Reader& reader, u32 precinct, Limits& limits);
  bool try_packet(Reader& reader, u32 precinct, Extent& body, Limits& limits);
  void read_packet(Reader& reader, u32 precinct, Extent& body, Limits& limits);
  PrecinctState state_of(u32 precinct, Limits& limits);

  u32 index_;
  TileData data_;
  Fault shortage_;
  Geometry geometry_;
  std::vector<u32> order_;
  std::vector<Precinct> precincts_;
  Table<CodedBlock> blocks_;
  Table<TagNode> nodes_;
  Table<Contribution> contributions_;
  std::array<BlockGrid, 3> grids_; // of the packet that is being parsed
  u64 packets_parsed_ = 0;
  std::optional<Error> failure_;

  // With PLT: each packet, by precinct and layer. Its size is 0 if it is
  // absent.
  std::vector<Extent> packets_;
  std::vector<u32> first_packets_;
  // Without: what is left to parse.
  size_t next_part_ = 0;
  Extent body_, packed_;
};

} // namespace j2k
