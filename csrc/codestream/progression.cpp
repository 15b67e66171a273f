#include "codestream/geometry.h"

namespace j2k {
namespace {

// A precinct, and its place in a progression with the layers left out.
struct Entry {
  u32 major, y, x;
  u32 precinct; // which rises with component, resolution and position
  u8 resolution;
};

void list_precincts(
    const MainHeader& main, const Geometry& tile, const Resolution& res,
    Order order, std::vector<Entry>& entries) {
  const Component& component = main.components[res.component];
  u32 shift = tile.components[res.component].coding->levels - res.index;
  shift += res.index ? 1 : 0;
  u32 major = order == Order::CPRL   ? res.component
              : order == Order::PCRL ? 0
                                     : res.index;
  for (u32 y = res.precincts.y0; y < res.precincts.y1; ++y) {
    for (u32 x = res.precincts.x0; x < res.precincts.x1; ++x) {
      Entry entry{major, 0, 0, res.precinct(x, y), res.index};
      if (order >= Order::RPCL) {
        u64 top = u64(y) * component.dy << (res.precinct_y + shift);
        u64 left = u64(x) * component.dx << (res.precinct_x + shift);
        entry.y = u32(max<u64>(top, tile.rect.y0));
        entry.x = u32(max<u64>(left, tile.rect.x0));
      }
      entries.push_back(entry);
    }
  }
}

} // namespace

std::vector<u32> packet_order(
    const MainHeader& main, const Parameters& own, const Geometry& tile,
    Limits& limits) {
  const Volume everything{0, 33, 0, 16384, 65535, tile.layout.order};
  std::span<const Volume> volumes = own.volumes;
  if (volumes.empty()) volumes = main.parameters.volumes;
  if (volumes.empty()) volumes = {&everything, 1};

  std::vector<u32> packets;
  std::vector<u16> listed(tile.precincts);
  std::vector<Entry> entries;
  entries.reserve(tile.precincts);
  packets.reserve(tile.precincts);
  for (const Volume& v : volumes) {
    u32 layers = min<u32>(v.layers, tile.layout.layers);
    // Each further volume searches the tile again, whatever it then finds.
    if (&v != volumes.data()) limits.packets.charge(tile.resolutions.size());
    entries.clear();
    for (const Resolution& res : tile.resolutions) {
      if (layers && res.index >= v.resolution0 && res.index < v.resolution1 &&
          res.component >= v.component0 && res.component < v.component1) {
        limits.packets.charge(res.precincts.area() * layers);
        list_precincts(main, tile, res, v.order, entries);
      }
    }
    std::ranges::sort(entries, {}, [](const Entry& e) {
      return __uint128_t(u64(e.major) << 32 | e.y) << 64 | u64(e.x) << 32 |
             e.precinct;
    });

    // The orders differ in how long a run of precincts each layer visits.
    for (size_t first = 0, end; first < entries.size(); first = end) {
      end = v.order == Order::LRCP ? entries.size() : first + 1;
      while (v.order == Order::RLCP && end < entries.size() &&
             entries[end].resolution == entries[first].resolution) {
        ++end;
      }
      for (u32 layer = 0; layer < layers; ++layer) {
        for (size_t i = first; i < end; ++i) {
          u32 precinct = entries[i].precinct;
          if (listed[precinct] != layer) continue;
          ++listed[precinct];
          packets.push_back(precinct);
        }
      }
    }
  }
  return packets;
}

} // namespace j2k
