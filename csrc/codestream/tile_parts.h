// Where each tile's parts lie in the codestream, and what their headers say.
#pragma once

#include "codestream/markers.h"

namespace j2k {

// A tile's parts, joined.
struct TileData {
  struct Part {
    Extent body;
    std::vector<Extent> lengths; // PLT
  };
  Parameters parameters;
  std::vector<Part> parts;
  std::optional<std::vector<u8>> packet_headers; // from PPM or PPT
  bool complete = true; // no part can have been cut off with the file's end
  bool closed = true;   // every length, every count and EOC agree with the data

  u64 bytes() const {
    u64 sum = 0;
    for (const Part& part : parts) sum += part.body.size;
    return sum;
  }
};

class TileParts {
 public:
  TileParts(Reader& reader, const MainHeader& main);

  // No parts if the codestream lacks this tile.
  TileData read(Reader& reader, const MainHeader& main, u32 tile);

  // Why data that should be here is not.
  Fault fault() const { return broken_ ? Fault::Corrupt : Fault::Truncated; }
  size_t bytes() const { return parts_.size() * sizeof(Part) + ppm_.size(); }

 private:
  struct Part {
    u32 tile;
    u32 index;             // TPsot, which only a walk finds
    Extent extent;         // from SOT
    Extent packet_headers; // in ppm_
  };

  bool take_from_tlm(Reader& reader, const MainHeader& main);
  void walk(Reader& reader, const MainHeader& main);
  void finish(Reader& reader, const MainHeader& main);
  static void order_by_index(std::span<Part> parts);
  std::span<const Part> parts_of(u32 tile) const;

  std::vector<Part> parts_; // by tile, then in the order of their packets
  std::vector<u8> ppm_;
  bool walked_ = false, broken_ = false, has_eoc_ = false;
};

} // namespace j2k
