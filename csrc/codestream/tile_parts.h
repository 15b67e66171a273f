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
  // Found by a shortcut. It is right if all the packets that are wanted parse.
  bool tentative = false;

  u64 bytes() const {
    u64 sum = 0;
    for (const Part& part : parts) sum += part.body.size;
    return sum;
  }
};

// The sure way to find the parts is to walk from each to the next, up to EOC,
// which takes a round for each. There are two shortcuts: to believe TLM, and to
// stop at the part that says it is its tile's last.
class TileParts {
 public:
  TileParts(Reader& reader, const MainHeader& main, bool shortcuts);

  // Finds the parts of a tile, or of all. False while bytes are lacking.
  bool locate(Reader& reader, const MainHeader& main, std::optional<u32> tile);
  // Nothing while bytes are lacking; no parts if the codestream lacks the tile.
  std::optional<TileData> read(
      Reader& reader, const MainHeader& main, u32 tile);

  // Why data that should be here is not.
  Fault fault() const { return broken_ ? Fault::Corrupt : Fault::Truncated; }
  size_t bytes() const { return count_ * 2 * sizeof(Part) + ppm_.size(); }

 private:
  struct Part {
    u32 index;             // TPsot, which only a walk finds
    Extent extent;         // from SOT
    Extent packet_headers; // in ppm_
  };
  struct Parts {
    std::vector<Part> all;
    bool has_last = false;
  };

  void restart(const MainHeader& main);
  void add(u32 tile, u32 index, u64 size);
  bool take_from_tlm(Reader& reader, const MainHeader& main);
  bool step(Reader& reader, const MainHeader& main);
  void finish(bool has_eoc);
  bool is_as_promised(Reader& reader, u32 tile, std::span<const Part> parts);
  TileData join(
      Reader& reader, const MainHeader& main, std::span<const Part> parts);

  std::map<u32, Parts> tiles_;
  std::vector<u8> ppm_;
  u64 at_ = 0, ppm_at_ = 0, count_ = 0; // how far the parts are known
  u64 ahead_ = 0;                       // how much to read at the next step
  bool shortcuts_, from_tlm_ = false;
  bool walked_ = false, broken_ = false, has_eoc_ = false;
};

} // namespace j2k
