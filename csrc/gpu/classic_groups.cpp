#include "gpu/classic_groups.h"

#include <numeric>

namespace j2k::gpu {
namespace {

// A key is a class of 8 bits above a cost of 10. A class has log2 of the cells
// down and of the Quads of cells across, and whether the style has segments.
constexpr u32 kCostBits = 10, kCostMask = (1 << kCostBits) - 1;

u32 ceil_log2(u32 x) {
  return u32(std::bit_width(x - 1));
}

// Decisions follow coded bytes. The cost is the top of their float, negated.
float bytes_of(u32 key) {
  return float_of((kCostMask - (key & kCostMask) + (127 << 5)) << 18);
}

u32 state_quads(u32 key) {
  u32 shape = key >> kCostBits;
  return (4u << (shape >> 4 & 7)) * ((1u << (shape & 15)) + 2);
}

// Two passes of a counting sort.
std::vector<u64> sorted(std::span<const u32> keys) {
  std::vector<u64> items(keys.size()), spare(keys.size());
  for (u32 i = 0; i < keys.size(); ++i) items[i] = u64(keys[i]) << 32 | i;
  for (u32 shift : {32u, 32 + kCostBits}) {
    std::array<u32, kCostMask + 1> starts{};
    for (u64 item : items) ++starts[item >> shift & kCostMask];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0u);
    for (u64 item : items) spare[starts[item >> shift & kCostMask]++] = item;
    items.swap(spare);
  }
  return items;
}

} // namespace

u32 classic_key(const Block& block) {
  u32 shape = ceil_log2((block.height + 3) / 4) |
              ceil_log2((block.width + 15) / 16) << 4 |
              (block.style & (BYPASS | TERMINATE) ? 128 : 0);
  u32 cost = (bits_of(float(block.bytes + 1)) >> 18) - (127 << 5);
  return shape << kCostBits | (kCostMask - cost);
}

u32 most_classic_groups(u64 blocks, u32 schedulers) {
  return u32(min(blocks, max<u64>(blocks / 32 + 256, schedulers)));
}

ClassicGroups group_classic(
    std::span<const u32> keys, u32 schedulers, u64 scratch, u32* order,
    ClassicGroup* out) {
  std::vector<u64> items = sorted(keys);
  u32 count = u32(items.size()), cheapest = kCostMask;
  for (u32 i = 0; i < count; ++i) {
    order[i] = u32(items[i]);
    cheapest = min(cheapest, keys[i] & kCostMask);
  }
  float longest = bytes_of(cheapest);
  auto key_at = [&](u32 i) { return u32(items[i] >> 32); };

  // A group takes as long as its slowest lane in every stripe, so the longest
  // blocks get only `lanes` to a group, and shorter ones more in proportion.
  std::vector<ClassicGroup> groups;
  auto cut = [&](u32 lanes, size_t most) {
    groups.clear();
    for (u32 first = 0, size; first < count; first += size) {
      if (groups.size() == most) return false;
      u32 key = key_at(first);
      size = u32(min(float(lanes) * longest / bytes_of(key), 32.f));
      size = min(size, count - first);
      while ((key_at(first + size - 1) ^ key) >> kCostBits) --size;
      groups.push_back({first, size, 0});
    }
    return true;
  };
  u32 lanes = count > 32 * schedulers ? 32 : 1;
  while (lanes <= 16 && !cut(lanes, schedulers)) ++lanes;
  if (lanes > 16) cut(32, count);

  std::ranges::sort(groups, {}, [&](const ClassicGroup& group) {
    return u64(key_at(group.first) & kCostMask) << 32 | group.first;
  });
  for (ClassicGroup& group : groups) {
    group.state = u32(scratch);
    scratch += u64(group.count) * state_quads(key_at(group.first));
  }
  std::ranges::copy(groups, out);
  return {u32(groups.size()), scratch};
}

} // namespace j2k::gpu
