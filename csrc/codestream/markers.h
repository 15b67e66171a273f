// The main and tile-part headers of a codestream (T.800 Annex A).
#pragma once

#include <array>
#include <map>

#include "codestream/boxes.h"
#include "common/rect.h"

namespace j2k {

enum Marker : u32 {
  SOC = 0xFF4F,
  SIZ = 0xFF51,
  COD = 0xFF52,
  COC = 0xFF53,
  TLM = 0xFF55,
  PLT = 0xFF58,
  QCD = 0xFF5C,
  QCC = 0xFF5D,
  RGN = 0xFF5E,
  POC = 0xFF5F,
  PPM = 0xFF60,
  PPT = 0xFF61,
  SOT = 0xFF90,
  SOP = 0xFF91,
  EPH = 0xFF92,
  SOD = 0xFF93,
  EOC = 0xFFD9,
};

enum class Order : u8 { LRCP, RLCP, RPCL, PCRL, CPRL };

struct Component {
  Precision precision;
  u8 dx, dy;
};

// The part of COD that COC cannot override.
struct Layout {
  Order order;
  u16 layers;
  bool sop, eph, mct;
};

struct Coding {
  u8 levels, block_x, block_y, style;
  bool reversible;
  std::array<u8, 33> precincts; // by resolution: PPy << 4 | PPx
};

struct Quantisation {
  bool derived;
  u8 guard_bits, count;
  std::array<u16, 97> steps; // exponent << 11 | mantissa
};

// The packets of one progression. Ends are exclusive, and may be too large.
struct Volume {
  u32 resolution0, resolution1, component0, component1, layers;
  Order order;
};

// A default, and the components that differ from it.
template <class T>
struct ByComponent {
  std::optional<T> all;
  std::map<u32, T> some;

  const T* find(u32 component) const {
    if (auto it = some.find(component); it != some.end()) return &it->second;
    return all ? &*all : nullptr;
  }
  // A tile's default outranks even the main header's exceptions.
  const T* find(u32 component, const ByComponent& main) const {
    const T* own = find(component);
    return own ? own : main.find(component);
  }
};

// What a tile's headers can override.
struct Parameters {
  std::optional<Layout> layout;
  ByComponent<Coding> coding;
  ByComponent<Quantisation> quantisation;
  ByComponent<u8> roi;
  std::vector<Volume> volumes;
};

// The payloads of the segments that a header numbers, in that order.
struct Numbered {
  std::vector<Extent> lengths; // TLM or PLT
  std::vector<Extent> packed;  // PPM or PPT
};

struct MainHeader {
  Rect image;
  u32 tile_x0, tile_y0, tile_width, tile_height, tile_columns, tile_rows;
  std::vector<Component> components;
  Parameters parameters; // with a layout, and defaults for all but `roi`
  Numbered numbered;
  Extent tile_parts;

  u32 tiles() const { return tile_columns * tile_rows; }
  Rect tile(u32 index) const;
};

MainHeader read_main_header(Reader& reader, Extent codestream);

// Reads from after SOT to after SOD, and takes that off `part`. False if `part`
// ends first.
bool read_tile_part_header(
    Reader& reader, const MainHeader& main, Extent& part,
    Parameters& parameters, Numbered& numbered);

} // namespace j2k
