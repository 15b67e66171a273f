// How a tile divides into resolutions, precincts and code-blocks (T.800 B.5 to
// B.7). Every partition is anchored at the canvas's origin.
#pragma once

#include "codestream/limits.h"
#include "codestream/markers.h"

namespace j2k {

struct Resolution {
  Rect rect;
  Rect precincts;     // their absolute indices
  u32 first_precinct; // in the tile
  u16 component;
  u8 index;
  u8 precinct_x, precinct_y; // exponents of two, in band coordinates
  u8 block_x, block_y;

  // The orientations of its bands are [first_band, end_band).
  u32 first_band() const { return index ? 1 : 0; }
  u32 end_band() const { return index ? 4 : 1; }
  Rect band(u32 orientation) const {
    return index ? rect.band(orientation) : rect;
  }

  u32 precinct(u32 x, u32 y) const {
    return first_precinct + (y - precincts.y0) * precincts.width() +
           (x - precincts.x0);
  }

  // The absolute indices of a precinct's code-blocks in one band.
  Rect blocks(u32 orientation, u32 x, u32 y) const {
    return Rect{x, y, x + 1, y + 1}
        .covered(precinct_x, precinct_y, band(orientation))
        .cells(block_x, block_y);
  }
};

struct TileComponent {
  const Coding* coding;
  const Quantisation* quantisation;
  u32 first_resolution;
  u8 roi;
};

// It points into the parameters that it is made from.
struct Geometry {
  Geometry(
      const MainHeader& main, const Parameters& own, u32 index, Limits& limits);

  const Resolution& resolution(u32 component, u32 r) const {
    return resolutions[components[component].first_resolution + r];
  }

  Rect rect;
  Layout layout;
  std::vector<TileComponent> components;
  std::vector<Resolution> resolutions;
  u32 precincts = 0;
};

// The precinct of each packet, in the order of the codestream (B.12). A
// precinct's packets are always its layers from 0 up.
std::vector<u32> packet_order(
    const MainHeader& main, const Parameters& own, const Geometry& geometry,
    Limits& limits);

} // namespace j2k
