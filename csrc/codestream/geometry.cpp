#include "codestream/geometry.h"

namespace j2k {

Geometry::Geometry(
    const MainHeader& main, const Parameters& own, u32 index, Limits& limits)
    : rect(main.tile(index)),
      layout(own.layout.value_or(*main.parameters.layout)) {
  const Parameters& defaults = main.parameters;
  u32 count = 0;
  components.reserve(main.components.size());
  for (u32 c = 0; c < main.components.size(); ++c) {
    const u8* roi = own.roi.find(c, defaults.roi);
    components.push_back(
        {own.coding.find(c, defaults.coding),
         own.quantisation.find(c, defaults.quantisation), count,
         roi ? *roi : u8(0)});
    count += components.back().coding->levels + 1u;
  }
  limits.resolutions.charge(count);
  resolutions.reserve(count);
  for (u32 c = 0; c < components.size(); ++c) {
    const Coding& coding = *components[c].coding;
    Rect whole = rect.sampled(main.components[c].dx, main.components[c].dy);
    for (u32 r = 0; r <= coding.levels; ++r) {
      u32 x = coding.precincts[r] & 15, y = coding.precincts[r] >> 4;
      Rect area = whole.reduced(coding.levels - r), cells = area.cells(x, y);
      limits.precincts.charge(cells.area());
      if (r) --x, --y;
      resolutions.push_back(
          {area, cells, precincts, u16(c), u8(r), u8(x), u8(y),
           min(coding.block_x, u8(x)), min(coding.block_y, u8(y))});
      precincts += u32(cells.area());
    }
  }
}

} // namespace j2k
